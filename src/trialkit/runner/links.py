"""`Link`, the pool's connection to a worker, and its implementation for a worker process on this machine."""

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
from trialkit.system.processes import HAS_PROCESS_GROUPS, OWN_PROCESS_GROUP, kill_process_tree

_MAX_MESSAGE_BYTES = 4 * 1024**3
_EXIT_TIMEOUT_SECONDS = 0.5


class Link(Protocol):
    """Carries messages to and from one worker, wherever it runs."""

    is_process: bool
    """The worker has a process of its own, so messages travel as JSON, and `kill` really ends its code."""

    @property
    def is_unreachable(self) -> bool:
        """The worker's machine is out of reach, so neither its silence nor its death is a trial's fault."""

    def send(self, message: ToWorker) -> None: ...

    def cause_of_death(self) -> str | None:
        """Say how the worker died, or return None if it is alive."""

    def kill(self) -> None: ...

    async def wait_closed(self) -> None:
        """Wait briefly for a worker that was killed to be gone."""


LinkFactory = Callable[[ExecutorContext, Callable[[FromWorker], None]], Link]
"""Starts a worker. The link calls the given function with each of the worker's messages, on the current event loop."""


class ProcessLink:
    """The link to a worker process on this machine."""

    is_process = True
    is_unreachable = False

    def __init__(self, context: ExecutorContext, receive: Callable[[FromWorker], None]) -> None:
        self._process = WorkerProcess()
        self._reader = asyncio.create_task(self._start_and_read(context.setup, receive))

    def send(self, message: ToWorker) -> None:
        self._process.write(msgspec.json.encode(message) + b"\n")

    def cause_of_death(self) -> str | None:
        if self._reader.done():
            error = self._reader.exception()
            if error:
                return f"{type(error).__name__}: {error}"
        return self._process.cause_of_death()

    def kill(self) -> None:
        self._process.kill()

    async def wait_closed(self) -> None:
        await asyncio.wait([self._reader], timeout=_EXIT_TIMEOUT_SECONDS)

    async def _start_and_read(self, setup: WorkerSetup, receive: Callable[[FromWorker], None]) -> None:
        process = await self._process.start(setup)
        assert process.stdout
        decoder = msgspec.json.Decoder(FromWorker)
        while True:
            line = await process.stdout.readline()
            if not line.endswith(b"\n"):  # The worker has exited, perhaps in the middle of a message.
                break
            receive(decoder.decode(line))
        await process.wait()


class WorkerProcess:
    """A child process that runs `worker_process.py`. It can be written to, and killed, before it has started."""

    def __init__(self) -> None:
        self._process: asyncio.subprocess.Process | None = None
        self._unsent: list[bytes] = []
        self._killed = False
        self._lifeline: list[int] = []
        """Both ends of a pipe that carries no data. If this process dies they close, which kills the worker."""

    async def start(self, setup: WorkerSetup, stderr: int | None = None) -> asyncio.subprocess.Process:
        command = [sys.executable, "-P", "-m", "trialkit.runner.worker_process"]
        worker_end, parent_end = os.pipe()
        try:
            process = await asyncio.create_subprocess_exec(
                *command,
                stdin=asyncio.subprocess.PIPE,
                stdout=asyncio.subprocess.PIPE,
                stderr=stderr,
                cwd=setup.cwd,
                env=setup.env,
                pass_fds=[worker_end] if sys.platform == "linux" else [],
                limit=_MAX_MESSAGE_BYTES,
                **OWN_PROCESS_GROUP,
            )
            self._process = process
            # The signal is set up on both ends, so that the worker's children are killed even if it has already died.
            self._lifeline = [os.dup(worker_end), os.dup(parent_end)]
            for pipe_end in self._lifeline:
                _kill_group_on_hangup(pipe_end, process.pid)
        finally:
            os.close(worker_end)
            os.close(parent_end)

        self._unsent.insert(0, msgspec.json.encode(setup) + b"\n")  # The setup is always the first line.
        if self._killed:
            self.kill()
        else:
            self._flush()
        return process

    def write(self, lines: bytes) -> None:
        # All the messages of one iteration of the event loop are sent in a single write.
        if not self._unsent:
            asyncio.get_running_loop().call_soon(self._flush)
        self._unsent.append(lines)

    def cause_of_death(self) -> str | None:
        if self._process is None or self._process.returncode is None:
            return None
        exit_code = self._process.returncode
        if exit_code < 0:
            return f"{signal.strsignal(-exit_code)} (signal {-exit_code})"
        return f"exit code {exit_code}"

    def kill(self) -> None:
        """Kill the worker and everything that it has started."""
        self._killed = True
        # An empty lifeline means that it has been killed already, and its id may now be another process's.
        if self._process is None or not self._lifeline:
            return
        kill_process_tree(self._process.pid)
        while self._lifeline:
            os.close(self._lifeline.pop())

    def _flush(self) -> None:
        stdin = self._process.stdin if self._process else None
        if stdin and not stdin.is_closing():
            stdin.write(b"".join(self._unsent))
            self._unsent.clear()


def _kill_group_on_hangup(pipe_end: int, process_group: int) -> None:
    """Have Linux send SIGKILL to a process group when the other end of a pipe closes.

    A worker normally notices that its parent has died, but not while it is stuck in C code.
    """
    if sys.platform == "linux" and HAS_PROCESS_GROUPS:
        import fcntl

        with suppress(ProcessLookupError):
            fcntl.fcntl(pipe_end, fcntl.F_SETOWN, -process_group)  # A negative id means a group.
            fcntl.fcntl(pipe_end, fcntl.F_SETSIG, signal.SIGKILL)
            fcntl.fcntl(pipe_end, fcntl.F_SETFL, os.O_ASYNC)
