"""Runs the worker pool on the nodes of a Ray cluster, for `--ray`.

A message to a worker passes through these modules in turn, and the worker's replies come back the same way:

    executor    has a link to each worker (in the run's process)
    connection  writes frames to the driver's standard input (in the run's process)
    driver      assigns workers to nodes, and calls each node's Ray actor (in a process of its own)
    node        starts worker processes, and writes to their standard input (in the actor on each node)

Only `driver` imports Ray. It has its own process because Ray takes over signals and standard output, and ends the
process that it runs in when the cluster goes away.

The project's files reach the nodes in an archive: see `file_selection`, `packing` and `unpacking`.
"""
