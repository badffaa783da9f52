"""`--ray`: the pool's workers, on the nodes of a Ray cluster.

    executor (a link for each worker) - connection - pipe - driver - Ray - node (an actor on each) - pipe - worker

Only `driver` imports Ray. It is a process of its own, since Ray takes over signals and standard output, and ends the
process that it is in when its cluster goes.
"""
