"""The main module of a `--workers` process. Messages are lines of JSON on its standard input and output."""

import os
import signal
import sys
import threading
from pathlib import Path
from typing import BinaryIO

import msgspec

from trialkit.core.errors import UsageError
from trialkit.models.surroundings import surroundings
from trialkit.runner.executor import Setup
from trialkit.runner.instruments import instruments
from trialkit.runner.messages import Broken, FromWorker, Stopped, ToWorker
from trialkit.runner.runtime import wire_from_files
from trialkit.runner.worker import Worker


def main() -> None:
    # The pipes move to descriptors that the user's code neither knows nor hands to its children.
    incoming, outgoing, lock = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb"), threading.Lock()
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)

    def send(message: FromWorker) -> None:
        if isinstance(message, Stopped):
            _run_exit_handlers()
        line = msgspec.json.encode(message) + b"\n"
        with lock:
            try:
                outgoing.write(line)
                outgoing.flush()
            except BrokenPipeError:
                _die()

    setup = msgspec.json.decode(incoming.readline(), type=Setup)
    sys.path[:] = setup.path
    with surroundings(setup.settings, Path(setup.store)):
        try:
            worker = Worker(setup, wire_from_files(setup), send, encoded=True)
        except UsageError as error:
            send(Broken(f"a worker could not load the evals: {error}"))
            return
        threading.Thread(target=_listen, args=(incoming, worker), name="trialkit-listener", daemon=True).start()
        with instruments(setup.settings):
            worker.serve()
    _die()


def _run_exit_handlers() -> None:
    """The pool kills a worker that has stopped, so the app's exporters and logs must be flushed first."""
    import atexit

    atexit._run_exitfuncs()
    sys.stdout.flush()


def _listen(incoming: BinaryIO, worker: Worker) -> None:
    decode = msgspec.json.Decoder(ToWorker).decode
    while (line := incoming.readline()).endswith(b"\n"):
        worker.deliver(decode(line))
    _die()


def _die() -> None:
    """End with all that the trials started: the run is over, or its coordinator is dead."""
    if hasattr(os, "killpg"):
        os.killpg(os.getpid(), signal.SIGKILL)
    os._exit(1)


if __name__ == "__main__":
    main()
