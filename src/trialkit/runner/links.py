"""The pool's line to a worker, on a thread of this process or in another."""

import asyncio
import os
import signal
import sys
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Protocol

import msgspec

from trialkit.runner.executor import Stage
from trialkit.runner.mailbox import Mailbox
from trialkit.runner.messages import FromWorker, Stepped, ToWorker
from trialkit.runner.worker import Worker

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


class ThreadLink:
    """The user's async code gets a loop of its own, so that it cannot hold up the store, the clock or Ctrl+C."""

    remote = cut_off = False

    def __init__(self, stage: Stage, receive: Callable[[FromWorker], None]) -> None:
        self._outbox = Mailbox(receive)
        self._worker = Worker(stage.setup, stage.evals, self._post, encoded=False)
        self._thread = threading.Thread(target=self._worker.serve, name="trialkit-worker", daemon=True)
        self._thread.start()
        self.send = self._worker.deliver

    def _post(self, message: FromWorker) -> None:
        """Waking the pool's thread for each step would cost more than a quick step does. `death` collects them."""
        (self._outbox.leave if isinstance(message, Stepped) else self._outbox.put)(message)

    def death(self) -> str | None:
        self._outbox.drain()
        return None if self._thread.is_alive() else "its event loop was stopped"

    def kill(self) -> None:
        self._worker.killed = True

    async def gone(self) -> None:
        pass


class ProcessLink:
    remote, cut_off = True, False

    def __init__(self, stage: Stage, receive: Callable[[FromWorker], None]) -> None:
        self._unsent: list[bytes] = []
        self._process: asyncio.subprocess.Process | None = None
        self._killed = False
        self._queue(stage.setup)
        self._reading = asyncio.create_task(self._read(stage, receive))

    async def _read(self, stage: Stage, receive: Callable[[FromWorker], None]) -> None:
        # In a session of its own, it is out of reach of the terminal's Ctrl+C, and its children can be killed with it.
        self._process = process = await asyncio.create_subprocess_exec(
            *(sys.executable, "-P", "-m", "trialkit.runner.worker_process"),
            stdin=asyncio.subprocess.PIPE,
            stdout=asyncio.subprocess.PIPE,
            cwd=stage.setup.cwd,
            env=stage.setup.env,
            start_new_session=True,
            limit=_LONGEST_MESSAGE,
        )
        self.kill() if self._killed else self._flush()
        assert process.stdout
        decode = msgspec.json.Decoder(FromWorker).decode
        while (line := await process.stdout.readline()).endswith(b"\n"):
            receive(decode(line))
        await process.wait()

    def send(self, message: ToWorker) -> None:
        if not self._unsent:
            asyncio.get_running_loop().call_soon(self._flush)
        self._queue(message)

    def _queue(self, message: object) -> None:
        self._unsent.append(msgspec.json.encode(message) + b"\n")

    def _flush(self) -> None:
        if self._process and self._process.stdin and not self._process.stdin.is_closing():
            self._process.stdin.write(b"".join(self._unsent))
            self._unsent.clear()

    def death(self) -> str | None:
        if self._reading.done() and (error := self._reading.exception()):
            return f"{type(error).__name__}: {error}"
        if (code := self._process.returncode if self._process else None) is None:
            return None
        return f"{signal.strsignal(-code)} (signal {-code})" if code < 0 else f"exit code {code}"

    def kill(self) -> None:
        self._killed = True
        if self._process:
            with suppress(ProcessLookupError, PermissionError):
                os.killpg(self._process.pid, signal.SIGKILL) if hasattr(os, "killpg") else self._process.kill()

    async def gone(self) -> None:
        await asyncio.wait([self._reading], timeout=0.5)
