"""Runs jobs and stores their results. A job passes through these layers:

1. The `Coordinator` draws jobs, gives each to an `Executor`, and commits the results. It is the store's only writer.
2. The built-in executor is a `Pool` of workers. A `SupervisedWorker` watches each one, and talks to it over a `Link`.
3. A `Worker` is an event loop on a thread, in a process, or on a node of a Ray cluster (`ray/`).
4. In the worker, `run_trial` sets up fixtures, calls the eval's function, runs the scorers and cleans up.
5. The `StepScheduler` makes each of those calls on the right thread, and enforces its timeout.

Whatever trials must share across workers, such as the cache, rate limits and the budget, is in the `LocalHost`.
"""
