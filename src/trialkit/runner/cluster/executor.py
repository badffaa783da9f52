"""The executor of `--ray`: a pool whose workers are on a cluster's nodes."""

import asyncio
import os
import sys
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from time import monotonic

import msgspec

from trialkit.core.errors import UsageError
from trialkit.core.trials import Job, Result
from trialkit.runner.cluster.absences import absence
from trialkit.runner.cluster.connection import Cluster
from trialkit.runner.cluster.errands import MARK, Home
from trialkit.runner.cluster.frames import Kind
from trialkit.runner.executor import Outcome, Stage
from trialkit.runner.mailbox import Mailbox
from trialkit.runner.messages import Broken, FromWorker, ToWorker
from trialkit.runner.pool import Pool

_IN_TOUCH = 1.0  # Seconds since a node's last answer. It is less than a worker's grace, so a lost node shows first.
_GIVEN_UP = 180.0  # The driver tells of a lost node sooner than this, unless it hangs itself.

_decode = msgspec.json.Decoder(FromWorker).decode


class OnCluster:
    def __init__(self, stage: Stage, cluster: Cluster) -> None:
        self._setup = stage.setup
        self._refusal = ""
        try:
            parcel, self._packed = cluster.ship(stage.setup)
        except UsageError as error:  # Base's files: head's were checked before the run.
            self._refusal = str(error)

        def connect(stage: Stage, receive: Callable[[FromWorker], None]) -> NodeLink:
            return NodeLink(cluster, parcel, Path(stage.setup.folder), self._packed.leaks, receive)

        self._pool = Pool(stage, connect, cluster.workers)

    async def run(self, job: Job) -> Outcome:
        """A trial that missed a file or a module only because it ran on a node is no result: the run halts."""
        if self._refusal:
            return Outcome(Result(job.blank()), halted=self._refusal, refused=True)
        outcome = await self._pool.run(job)
        trial, grades = outcome.result.trial, outcome.result.grades
        stored = job.earlier and not job.again
        errors = filter(None, [outcome.halted, None if stored else trial.error, *(grade.error for grade in grades)])
        if why := next(filter(None, (absence(str(error), self._setup, self._packed) for error in errors)), None):
            cancelled = Result(msgspec.structs.replace(trial, ended="cancelled"))
            return Outcome(cancelled, outcome.blobs, why, refused=True)
        return outcome

    async def close(self, force: bool) -> list[str]:
        return await self._pool.close(force)


class NodeLink:
    remote = True

    def __init__(
        self, cluster: Cluster, parcel: int, folder: Path, leaks: str, receive: Callable[[FromWorker], None]
    ) -> None:
        self._cluster = cluster
        self._number = next(cluster.numbers)
        self._leaks = leaks
        self._receive = receive
        self._inbox: Mailbox[tuple[Kind, bytes]] = Mailbox(self._handle)
        self._home = Home(folder, self._write)
        self._unsent: list[bytes] = []
        self._touched = monotonic()
        self._death: str | None = None
        self._lost = False
        self._ended = asyncio.Event()
        cluster.listeners[self._number] = self._hear
        cluster.send(("open", self._number, b"%d" % parcel))

    @property
    def cut_off(self) -> bool:
        return self._lost or (not self._death and monotonic() - self._touched > _IN_TOUCH)

    def send(self, message: ToWorker) -> None:
        if not self._unsent:
            asyncio.get_running_loop().call_soon(self._flush)
        self._unsent.append(msgspec.json.encode(message) + b"\n")

    def _flush(self) -> None:
        self._write(b"".join(self._unsent))
        self._unsent.clear()

    def _write(self, lines: bytes) -> None:
        self._cluster.send(("lines", self._number, lines))

    def _hear(self, kind: Kind, data: bytes) -> None:
        """On the connection's thread, where writing files holds up no commit, and comes before the trial's result."""
        try:
            if kind == "stderr":
                with suppress(OSError):
                    os.write(sys.__stderr__.fileno() if sys.__stderr__ else 2, data)
            elif kind == "leaks":
                Path(self._leaks).write_bytes(data)
            elif kind != "lines":
                self._inbox.put((kind, data))
            for line in data.split(b"\n") if kind == "lines" else ():
                self._home.take(line) if line.startswith(MARK) else self._inbox.put((kind, line))
        except OSError as error:
            self._inbox.put(("broken", f"what a node sent cannot be written: {error}".encode()))

    def _handle(self, item: tuple[Kind, bytes]) -> None:
        kind, data = item
        self._touched = monotonic()
        if kind == "lines":
            try:
                self._receive(_decode(data))
            except msgspec.DecodeError as error:
                self._receive(Broken(f"a node's trialkit is not the same as this one: {error}"))
        elif kind != "touch":
            self._death, self._lost = data.decode(), kind != "died"
            self._cluster.listeners.pop(self._number, None)
            self._home.close()
            self._ended.set()
            if kind == "broken":
                self._receive(Broken(self._death))

    def death(self) -> str | None:
        if not self._death and (self._cluster.gone or monotonic() - self._touched > _GIVEN_UP):
            self._inbox.put(("broken", (self._cluster.gone or "the Ray cluster does not answer").encode()))
        return self._death

    def kill(self) -> None:
        self._cluster.send(("kill", self._number, b""))
        self._home.close()

    async def gone(self) -> None:
        with suppress(TimeoutError):
            await asyncio.wait_for(self._ended.wait(), 0.5)
