"""A worker: an event loop that runs the jobs that it is sent, on a thread or in a process of its own."""

import asyncio
import threading
import traceback
from collections.abc import Awaitable, Callable, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from itertools import count
from typing import Any, cast, get_type_hints

import msgspec

from trialkit.core.trials import Job
from trialkit.evals.wiring import Wired
from trialkit.runner.executor import Setup
from trialkit.runner.mailbox import Mailbox
from trialkit.runner.messages import (
    Answer,
    Ask,
    Beat,
    Broken,
    Cleaning,
    Done,
    FromWorker,
    Start,
    Stepped,
    Stop,
    Stopped,
    ToWorker,
)
from trialkit.runner.runtime import Runtime
from trialkit.tracing.host import Host

BEAT = 0.25


@cache
def host_types(method: str) -> tuple[Any, Any]:
    """The types of a host method's arguments, as a tuple, and of its result."""
    hints = get_type_hints(getattr(Host, method))
    returned = hints.pop("return")
    return list(hints.values()), returned


class HostProxy:
    """Answers come by way of whichever thread delivers messages, so a trial that blocks the loop still gets them."""

    def __init__(self, send: Callable[[FromWorker], None], encoded: bool) -> None:
        self._send = send
        self._encoded = encoded
        self._ids = count()
        self._waiting: dict[int, Future[Answer]] = {}

    def __getattr__(self, method: str) -> Callable[..., Awaitable[Any]]:
        async def ask(*arguments: Any) -> Any:
            id = next(self._ids)
            waiting = self._waiting[id] = Future()
            waiting.set_running_or_notify_cancel()
            self._send(Ask(id, method, arguments))
            answer = await asyncio.wrap_future(waiting)
            if answer.error:
                raise RuntimeError(answer.error)
            return msgspec.convert(answer.value, host_types(method)[1]) if self._encoded else answer.value

        return ask

    def deliver(self, answer: Answer) -> None:
        self._waiting.pop(answer.id).set_result(answer)


class Worker:
    """`send` and `deliver` may be called from any thread. `encoded` says that messages travel as JSON."""

    def __init__(self, setup: Setup, evals: Mapping[str, Wired], send: Callable[[FromWorker], None], encoded: bool):
        self._setup = setup
        self._evals = evals
        self._send = send
        self._host = HostProxy(send, encoded)
        self._ready = threading.Event()
        self._tasks: set[asyncio.Task[None]] = set()
        self.killed = False

    def deliver(self, message: ToWorker) -> None:
        if isinstance(message, Answer):
            self._host.deliver(message)
        else:
            self._ready.wait()
            self._inbox.put(message)

    def serve(self) -> None:
        """Run until told to stop."""
        loop = asyncio.new_event_loop()
        asyncio.set_event_loop(loop)
        main = loop.create_task(self._serve())
        while not main.done():
            with suppress(SystemExit, KeyboardInterrupt):  # A trial's own task may raise these through the loop.
                loop.run_until_complete(main)
        loop.close()
        self._send(Stopped(main.result()))

    async def _serve(self) -> list[str]:
        self._runtime = Runtime(self._setup, self._evals, cast(Host, self._host), self._stepped)
        self._stop = asyncio.Event()
        self._inbox: Mailbox[Start | Stop] = Mailbox(self._handle)
        self._ready.set()
        while not (self._stop.is_set() or self.killed):
            self._send(Beat())
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stop.wait(), BEAT)
        for task in self._tasks:
            task.cancel()
        self._send(Cleaning(True))
        warnings = await self._runtime.close()
        self._send(Cleaning(False))
        if stray := [task for task in asyncio.all_tasks() if task is not asyncio.current_task() and task.cancel()]:
            await asyncio.wait(stray, timeout=BEAT)
        await asyncio.get_running_loop().shutdown_asyncgens()
        return warnings

    def _handle(self, message: Start | Stop) -> None:
        if isinstance(message, Stop):
            self._stop.set()
        elif not self.killed:
            self._tasks.add(task := asyncio.create_task(self._run(message.job)))
            task.add_done_callback(self._tasks.discard)

    def _stepped(self, trial: str, name: str, limit: float) -> None:
        if self.killed:
            raise asyncio.CancelledError
        self._send(Stepped(trial, name, limit))

    async def _run(self, job: Job) -> None:
        try:
            self._send(Done(await self._runtime.run(job), self._runtime.abandoned))
        except Exception:
            self._send(Broken(f"trialkit failed while running a trial:\n{traceback.format_exc()}"))
