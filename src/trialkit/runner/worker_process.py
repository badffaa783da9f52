"""The main module of a worker's process. Messages are lines of JSON on its standard input and output."""

import atexit
import os
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import msgspec

from trialkit.errors import UsageError
from trialkit.evals.loading import load_evals
from trialkit.evals.resolved import ResolvedEval
from trialkit.instrument.install import install_instrumentation
from trialkit.models.project_context import activate_project
from trialkit.runner.executor import WorkerSetup
from trialkit.runner.messages import Broken, FromWorker, Heartbeat, JobDone, RunJob, StepStarted, Stopped, ToWorker
from trialkit.runner.standard_streams import take_over_standard_streams
from trialkit.runner.worker import Worker
from trialkit.system.processes import kill_process_tree


class PoolConnection:
    """The worker's end of the pipes to its pool.

    It starts reading at once, because importing the evals may already need a cached file from the store.
    """

    def __init__(self) -> None:
        self._incoming, self._outgoing = take_over_standard_streams()
        self.setup = msgspec.json.decode(self._incoming.readline(), type=WorkerSetup)
        self._write_lock = threading.Lock()
        self._delivery_lock = threading.Lock()
        self._early_messages: list[ToWorker] = []
        """Messages that arrive before the worker exists are kept here."""
        self._deliver: Callable[[ToWorker], None] = self._early_messages.append

        # These two are needed only on a node of a cluster.
        self._batching = None
        self._file_transfer = None
        if self.setup.on_cluster_node:
            from trialkit.runner.ray.file_transfer import WorkerFileTransfer

            self._batching = _BatchingPolicy()
            self._file_transfer = WorkerFileTransfer(Path(self.setup.folder), self._write)
        threading.Thread(target=self._read_messages, name="trialkit-listener", daemon=True).start()

    def send(self, message: FromWorker) -> None:
        if isinstance(message, Stopped):
            _run_exit_handlers()
        keeps_sandboxes = self.setup.settings.keep_sandboxes != "none"
        if self._file_transfer and keeps_sandboxes and isinstance(message, JobDone):
            self._file_transfer.send_kept_sandbox(message.outcome.result.trial.id)

        line = msgspec.json.encode(message) + b"\n"
        if self._batching and self._batching.can_wait(message):
            line = b" " + line  # A leading space tells the node that it may hold the line back for its next batch.
        self._write(line)

    def serve(self, worker: Worker) -> None:
        """Deliver all messages to the worker, and run it on this thread until it stops."""

        def start_delivering() -> None:
            with self._delivery_lock:  # The lock keeps newer messages from overtaking the early ones.
                self._deliver = worker.deliver
                while self._early_messages:
                    worker.deliver(self._early_messages.pop(0))

        # `deliver` blocks until the worker's loop is running, so it needs another thread.
        threading.Thread(target=start_delivering, daemon=True).start()
        worker.serve()

    def _write(self, line: bytes) -> None:
        with self._write_lock:
            try:
                self._outgoing.write(line)
                self._outgoing.flush()
            except OSError:  # The pipe has closed. Windows does not report that as a BrokenPipeError.
                _kill_process_group()

    def _read_messages(self) -> None:
        decoder = msgspec.json.Decoder(ToWorker)
        for line in self._incoming:
            if not line.endswith(b"\n"):
                break
            if self._file_transfer and self._file_transfer.handle_line(line):
                continue
            message = decoder.decode(line)
            if self._batching and isinstance(message, RunJob):
                self._batching.on_job_received()
            with self._delivery_lock:
                self._deliver(message)
        _kill_process_group()  # The pipe has closed, so the coordinator is gone.


class _BatchingPolicy:
    """Decides which messages a node may hold back and send together, since each call through Ray costs milliseconds."""

    def __init__(self) -> None:
        self._lock = threading.Lock()
        self._running_jobs = 0
        self._held_results = 0

    def on_job_received(self) -> None:
        with self._lock:
            self._running_jobs += 1
            self._held_results = 0

    def can_wait(self, message: FromWorker) -> bool:
        if not isinstance(message, JobDone):
            return isinstance(message, StepStarted | Heartbeat)
        # The coordinator sends a new job only when it gets a result. So results may wait only while most of the jobs
        # that it has sent are still running, or the worker would run out of work.
        with self._lock:
            self._running_jobs -= 1
            self._held_results += 1
            if message.has_abandoned_thread or self._held_results >= self._running_jobs:
                self._held_results = 0
                return False
            return True


def main() -> None:
    connection = PoolConnection()
    setup = connection.setup
    if setup.on_cluster_node:
        sys.path[:] = [*setup.path, *sys.path]  # A node has its own installed packages.
    else:
        sys.path[:] = setup.path

    with activate_project(setup.settings, Path(setup.store)):
        try:
            evals = _import_evals(setup)
        except UsageError as error:
            connection.send(Broken(f"a worker could not load the evals: {error}"))
            _run_exit_handlers()
            _kill_process_group()
        worker = Worker(setup, evals, connection.send, in_own_process=True)
        with install_instrumentation(setup.settings):
            connection.serve(worker)
    _kill_process_group()


def _import_evals(setup: WorkerSetup) -> dict[str, ResolvedEval]:
    """Load the run's evals from their files. Functions are never sent between processes."""
    loaded = {}
    for file in dict.fromkeys(setup.files.values()):
        for eval in load_evals(Path(file)):
            loaded[eval.name] = eval
    for name, file in setup.files.items():
        if name not in loaded:
            raise UsageError(f'importing {file} does not define the eval "{name}"')
    return {name: ResolvedEval(loaded[name], setup.settings, setup.selection) for name in setup.files}


def _run_exit_handlers() -> None:
    """Flush the app's exporters and logs now, because the pool kills a worker as soon as it reports having stopped."""
    atexit._run_exitfuncs()  # There is no public way to do this. A test guards the private function.
    sys.stdout.flush()


def _kill_process_group() -> NoReturn:
    """End this process, with every process that its trials have started."""
    kill_process_tree(os.getpid())
    os._exit(1)


if __name__ == "__main__":
    main()
