"""The pool's line to a worker, and the one that leads to a process on this machine."""

import asyncio
import os
import signal
import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

import msgspec

from trialkit.runner.executor import ExecutorContext, WorkerSetup
from trialkit.runner.messages import FromWorker, ToWorker

_LONGEST_MESSAGE = 4 * 1024**3


class Link(Protocol):
    remote: bool
    """Messages are encoded, and `kill` really ends what the worker was running."""

    @property
    def cut_off(self) -> bool:
        """Its machine is out of reach, so neither its silence nor its death is a trial's doing."""

    def send(self, message: ToWorker) -> None: ...

    def death(self) -> str | None:
        """How the worker died, if it has."""

    def kill(self) -> None: ...

    async def gone(self) -> None:
        """Wait until a worker that was killed has left nothing behind."""


class WorkerProcess:
    """It can be written to, and killed, before it has started."""

    def __init__(self) -> None:
        self._process: asyncio.subprocess.Process | None = None
        self._unsent: list[bytes] = []
        self._killed = False
        self._lifeline: list[int] = []

    async def start(self, setup: WorkerSetup, stderr: int | None = None) -> asyncio.subprocess.Process:
        theirs, ours = os.pipe()
        try:
            # In a session of its own, it is out of reach of the terminal's Ctrl+C, and its children die with it.
            process = await asyncio.create_subprocess_exec(
                *(sys.executable, "-P", "-m", "trialkit.runner.worker_process"),
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=stderr,
                cwd=setup.cwd,
                env=setup.env,
                start_new_session=True,
                pass_fds=[theirs] if sys.platform == "linux" else [],
                limit=_LONGEST_MESSAGE,
            )
            # Both ends are held and armed here, so that it works even if the worker has died a moment earlier.
            self._process, self._lifeline = process, [os.dup(theirs), os.dup(ours)]
            for end in self._lifeline:
                _kill_on_hangup(end, process.pid)
        finally:
            os.close(theirs)
            os.close(ours)
        self._unsent.insert(0, msgspec.json.encode(setup) + b"\n")
        self.kill() if self._killed else self._flush()
        return process

    def write(self, lines: bytes) -> None:
        if not self._unsent:
            asyncio.get_running_loop().call_soon(self._flush)
        self._unsent.append(lines)

    def _flush(self) -> None:
        if self._process and self._process.stdin and not self._process.stdin.is_closing():
            self._process.stdin.write(b"".join(self._unsent))
            self._unsent.clear()

    def death(self) -> str | None:
        if (code := self._process.returncode if self._process else None) is None:
            return None
        return f"{signal.strsignal(-code)} (signal {-code})" if code < 0 else f"exit code {code}"

    def kill(self) -> None:
        self._killed = True
        if self._process and self._lifeline:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL) if hasattr(os, "killpg") else self._process.kill()
            while self._lifeline:
                os.close(self._lifeline.pop())


def _kill_on_hangup(pipe: int, group: int) -> None:
    """Have the kernel kill a group when this process dies. A worker that is stuck in C code cannot see to it itself."""
    if sys.platform == "linux":
        import fcntl

        with suppress(ProcessLookupError):
            fcntl.fcntl(pipe, fcntl.F_SETOWN, -group)
            fcntl.fcntl(pipe, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(pipe, fcntl.F_SETFL, os.O_ASYNC)


class ProcessLink:
    remote, cut_off = True, False

    def __init__(self, stage: ExecutorContext, receive: Callable[[FromWorker], None]) -> None:
        self._worker = WorkerProcess()
        self.kill = self._worker.kill
        self._reading = asyncio.create_task(self._read(stage, receive))

    async def _read(self, stage: ExecutorContext, receive: Callable[[FromWorker], None]) -> None:
        process = await self._worker.start(stage.setup)
        assert process.stdout
        decode = msgspec.json.Decoder(FromWorker).decode
        while (line := await process.stdout.readline()).endswith(b"\n"):
            receive(decode(line))
        await process.wait()

    def send(self, message: ToWorker) -> None:
        self._worker.write(msgspec.json.encode(message) + b"\n")

    def death(self) -> str | None:
        if self._reading.done() and (error := self._reading.exception()):
            return f"{type(error).__name__}: {error}"
        return self._worker.death()

    async def gone(self) -> None:
        await asyncio.wait([self._reading], timeout=0.5)
