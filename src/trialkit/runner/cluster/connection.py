"""A run's hold on a cluster."""

import os
import signal
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from queue import SimpleQueue
from typing import IO

from trialkit.core.errors import UsageError
from trialkit.evals.wiring import Wired
from trialkit.runner.cluster import frames
from trialkit.runner.cluster.contents import Needs, needs_of
from trialkit.runner.cluster.frames import Frame, Kind
from trialkit.runner.cluster.parcel import Packed, pack
from trialkit.runner.cluster.variables import of_the_machine
from trialkit.runner.executor import Setup

_JOIN_WITHIN = {"auto": 90, "local": 90}
_OTHERS_WITHIN = 45
_LEAVE_WITHIN = 15


@contextmanager
def joined(setup: Setup, root: Path, evals: Iterable[Wired]) -> Iterator["Cluster"]:
    """Whatever can be known to be wrong before a trial raises UsageError."""
    if not find_spec("ray"):
        raise UsageError("--ray needs Ray, which is an extra: pip install 'trialkit[ray]'")
    needs = needs_of(evals)
    packed = pack(setup, root, needs)
    with tempfile.TemporaryFile() as log:
        cluster = Cluster(setup, root, needs, packed, log)
        try:
            cluster.wait_until_ready()
            yield cluster
        finally:
            cluster.leave()


class Cluster:
    """The driver's process. Threads carry its frames, so that a large parcel never holds up the coordinator."""

    def __init__(self, setup: Setup, root: Path, needs: Needs, packed: Packed, log: IO[bytes]) -> None:
        self.workers = 0
        self.gone = ""
        self.listeners: dict[int, Callable[[Kind, bytes], None]] = {}
        """By a worker's number. They are called on the thread that reads."""
        self.numbers = count(1)
        self._setup, self._root, self._needs, self._packed, self._log = setup, root, needs, packed, log
        self._ready: Future[int] = Future()
        self._unsent: SimpleQueue[Frame | None] = SimpleQueue()
        self.send = self._unsent.put
        self._driver = subprocess.Popen(
            [sys.executable, "-P", "-m", "trialkit.runner.cluster.driver", setup.settings.cluster],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=log,
            cwd="/",  # Ray puts this folder on its workers' import path.
            env=of_the_machine(os.environ),  # Ray gets no keys: they travel inside the parcel.
            start_new_session=True,
        )
        for work in (self._write, self._read):
            threading.Thread(target=work, name="trialkit-cluster", daemon=True).start()

    def wait_until_ready(self) -> None:
        settings = self._setup.settings
        try:
            cpus = self._ready.result(limit := _JOIN_WITHIN.get(settings.cluster, _OTHERS_WITHIN))
        except TimeoutError:
            raise UsageError(
                f"Ray gave no answer at {settings.cluster} within {limit} s. Give the address of a cluster's head: "
                f"HOST:6379 on one of its nodes, or ray://HOST:10001 from elsewhere.{self._last_words()}"
            ) from None
        self.workers = settings.workers or (
            min(cpus, settings.concurrency) if "concurrency" in settings.given else cpus
        )

    def ship(self, setup: Setup) -> tuple[int, Packed]:
        """Send a side's files ahead of its workers. Gives the parcel's number."""
        packed = self._packed if setup == self._setup else pack(setup, self._root, self._needs)
        self.send(("parcel", number := next(self.numbers), packed.data))
        return number, packed

    def leave(self) -> None:
        """The driver also leaves, and takes the workers along, if this process is killed: its input ends."""
        self.send(None)
        try:
            with suppress(subprocess.TimeoutExpired):
                self._driver.wait(_LEAVE_WITHIN if self._ready.done() else 0)
        finally:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._driver.pid, signal.SIGKILL)
            self._driver.wait()

    def _write(self) -> None:
        assert self._driver.stdin
        with suppress(BrokenPipeError), self._driver.stdin as stream:
            for frame in iter(self._unsent.get, None):
                frames.write(stream, [frame])

    def _read(self) -> None:
        assert self._driver.stdout
        with self._driver.stdout as stream:
            for kind, number, data in frames.read(stream):
                if not self._ready.done():
                    refusal = UsageError(data.decode())
                    self._ready.set_result(number) if kind == "ready" else self._ready.set_exception(refusal)
                elif listener := self.listeners.get(number):
                    listener(kind, data)
        self.gone = "the Ray cluster has gone"
        if not self._ready.done():
            self._ready.set_exception(UsageError(f"Ray could not start.{self._last_words()}"))

    def _last_words(self) -> str:
        with suppress(ValueError):  # The run is over.
            self._log.seek(0)
            return "".join(f"\n  {line}" for line in self._log.read().decode(errors="replace").splitlines()[-5:])
        return ""
