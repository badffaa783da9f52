"""The main module of a worker's process. Messages are lines of JSON on its standard input and output."""

import os
import signal
import sys
import threading
from collections.abc import Callable
from pathlib import Path
from typing import NoReturn

import msgspec

from trialkit.errors import UsageError
from trialkit.instrument.install import instruments
from trialkit.models.project_context import surroundings
from trialkit.runner.executor import WorkerSetup
from trialkit.runner.messages import Beat, Broken, Done, FromWorker, Start, Stepped, Stopped, ToWorker
from trialkit.runner.runtime import wire_from_files
from trialkit.runner.worker import Worker


class Pipes:
    """They move to descriptors that the user's code neither knows nor hands to its children."""

    def __init__(self) -> None:
        self._incoming, self._outgoing = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        os.dup2(2, 1)
        self.setup = msgspec.json.decode(self._incoming.readline(), type=WorkerSetup)
        self._writing = threading.Lock()
        self._delivering = threading.Lock()
        self._early: list[ToWorker] = []
        self._deliver: Callable[[ToWorker], None] = self._early.append
        self._counting = threading.Lock()
        self._running = self._waiting = 0
        self._file_transfer = None
        if self.setup.away:
            from trialkit.runner.ray.file_transfer import WorkerFileTransfer

            self._file_transfer = WorkerFileTransfer(Path(self.setup.folder), self._write)
        threading.Thread(target=self._listen, name="trialkit-listener", daemon=True).start()

    def send(self, message: FromWorker) -> None:
        if isinstance(message, Stopped):
            _run_exit_handlers()
        elif self._file_transfer and isinstance(message, Done) and self.setup.settings.keep_sandboxes != "none":
            self._file_transfer.send_kept_sandbox(message.outcome.result.trial.id)
        self._write(b"%b%b\n" % (b" " * (self.setup.away and self._can_wait(message)), msgspec.json.encode(message)))

    def _can_wait(self, message: FromWorker) -> bool:
        """Each call through Ray costs milliseconds, so a node lets a line that starts with a space wait for company.

        A result can, while most of the jobs that the coordinator knows to be here are still running.
        """
        if not isinstance(message, Done):
            return isinstance(message, Stepped | Beat)
        with self._counting:
            self._running, self._waiting = self._running - 1, self._waiting + 1
            if message.abandoned or self._waiting >= self._running:
                self._waiting = 0
            return bool(self._waiting)

    def _write(self, line: bytes) -> None:
        with self._writing:
            try:
                self._outgoing.write(line)
                self._outgoing.flush()
            except BrokenPipeError:
                _die()

    def serve(self, worker: Worker) -> None:
        def hand_over() -> None:
            with self._delivering:
                self._deliver = worker.deliver
                while self._early:
                    worker.deliver(self._early.pop(0))

        threading.Thread(target=hand_over, daemon=True).start()  # Delivery waits for the loop that this thread runs.
        worker.serve()

    def _listen(self) -> None:
        """From before the evals are imported, which may ask the store for a cached file."""
        decode = msgspec.json.Decoder(ToWorker).decode
        while (line := self._incoming.readline()).endswith(b"\n"):
            if not (self._file_transfer and self._file_transfer.handle_line(line)):
                if isinstance(message := decode(line), Start) and self._file_transfer:
                    with self._counting:
                        self._running, self._waiting = self._running + 1, 0
                with self._delivering:
                    self._deliver(message)
        _die()


def main() -> None:
    pipes = Pipes()
    setup = pipes.setup
    sys.path[:] = [*setup.path, *sys.path] if setup.away else setup.path
    with surroundings(setup.settings, Path(setup.store)):
        try:
            worker = Worker(setup, wire_from_files(setup), pipes.send, encoded=True)
        except UsageError as error:
            pipes.send(Broken(f"a worker could not load the evals: {error}"))
            _run_exit_handlers()
            _die()
        with instruments(setup.settings):
            pipes.serve(worker)
    _die()


def _run_exit_handlers() -> None:
    """The pool kills a worker that has stopped, so the app's exporters and logs must be flushed first."""
    import atexit

    atexit._run_exitfuncs()
    sys.stdout.flush()


def _die() -> NoReturn:
    """End with all that the trials started: the run is over, or its coordinator is dead."""
    if hasattr(os, "killpg"):
        os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(1)


if __name__ == "__main__":
    main()
