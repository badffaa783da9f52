"""Calls the user's code, sync or async, within a time limit, and survives whatever it does."""

import asyncio
import inspect
import threading
import types
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextvars import Context
from queue import SimpleQueue
from time import monotonic
from typing import Any, NamedTuple

from trialkit.runner.mailbox import Mailbox
from trialkit.tracing.running import Step

_UNWIND = 0.5  # Seconds that a cancelled coroutine gets to clean up.
_NOTICEABLE = 0.005


class TimedOut(BaseException):
    def __init__(self, limit: float) -> None:
        super().__init__(f"no answer within {limit:g} s")


class Ended(NamedTuple):
    value: Any = None
    error: BaseException | None = None
    elapsed: float = 0.0


class StepThread:
    """Runs one trial's sync steps, so that what a fixture opens is used and closed on the thread that opened it."""

    def __init__(self) -> None:
        self.work: SimpleQueue[Callable[[], None] | None] = SimpleQueue()
        self.thread = threading.Thread(target=self._serve, name="trialkit-step", daemon=True)
        self.thread.start()

    def _serve(self) -> None:
        while work := self.work.get():
            work()


class Steps:
    """Belongs to one event loop. Async steps run on it, and sync steps on daemon threads."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._idle: list[StepThread] = []
        self._finished: Mailbox[tuple[asyncio.Future[Ended], Ended]] = Mailbox(lambda done: done[0].set_result(done[1]))
        self._blocked = 0.0
        """Seconds for which async steps have held the loop."""

    def take_thread(self) -> StepThread:
        return self._idle.pop() if self._idle else StepThread()

    def give_back(self, thread: StepThread) -> None:
        self._idle.append(thread)

    def close(self) -> None:
        for idle in self._idle:
            idle.work.put(None)
        for idle in self._idle:
            idle.thread.join()

    async def call(
        self, function: Callable[[], Any], thread: StepThread | None, context: Context, step: Step | None, limit: float
    ) -> Ended:
        """Call `function` on `thread`, or on the loop where there is none, and await what it returns if need be."""
        if thread:
            done: asyncio.Future[Ended] = self._loop.create_future()
            thread.work.put(lambda: self._finished.put((done, context.run(_guarded, function, step))))
            ended = await self._within(done, step, limit, lambda: 0.0)
            if not done.done():
                thread.work.put(None)
            if not inspect.isawaitable(ended.value):
                return ended
            return await self._awaited(lambda: ended.value, context, step, limit, fresh=False)
        return await self._awaited(function, context, step, limit, fresh=True)

    async def _awaited(
        self, function: Callable[[], Any], context: Context, step: Step | None, limit: float, fresh: bool
    ) -> Ended:
        own = [self._blocked]  # What had been blocked before it began, and what it has blocked itself.

        async def guarded() -> Ended:
            if fresh and step:
                step.restart()
                own[0] = self._blocked
            try:
                value = await self._metered(function(), own)
                while isinstance(value, Coroutine):
                    value = await self._metered(value, own)
            except BaseException as error:
                return Ended(None, error, step.elapsed() if step else 0)
            return Ended(value, None, step.elapsed() if step else 0)

        task = self._loop.create_task(guarded(), context=context)
        # One async step that blocks the loop must not time the others out.
        ended = await self._within(task, step, limit, lambda: self._blocked - own[0])
        if not task.done():
            task.cancel()
            await asyncio.wait([task], timeout=_UNWIND)
        return ended

    async def _within(
        self, done: "asyncio.Future[Ended]", step: Step | None, limit: float, excused: Callable[[], float]
    ) -> Ended:
        if not (limit and step):
            return await done
        while not done.done() and (left := limit + excused() - step.elapsed()) > 0:
            await asyncio.wait([done], timeout=max(left, 0.01))
        if done.done() and done.result().elapsed - excused() <= limit:
            return done.result()
        step.closed = step.abandoned = True
        return Ended(None, TimedOut(limit), limit)

    @types.coroutine
    def _metered(self, awaitable: Awaitable[Any], own: list[float]) -> Generator[Any, Any, Any]:
        """Await, noting for how long each stretch between two awaits holds the loop."""
        inner = awaitable.__await__()
        advance: Callable[[Any], Any] = inner.send
        given = None
        while True:
            began = monotonic()
            try:
                waiting_for = advance(given)
            except StopIteration as stop:
                return stop.value
            finally:
                if (held := monotonic() - began) > _NOTICEABLE:
                    self._blocked += held
                    own[0] += held
            try:
                advance, given = inner.send, (yield waiting_for)
            except BaseException as error:
                advance, given = inner.throw, error


def _guarded(function: Callable[[], Any], step: Step | None) -> Ended:
    if step:
        step.restart()
    try:
        value = function()
    except BaseException as error:
        return Ended(None, error, step.elapsed() if step else 0)
    return Ended(value, None, step.elapsed() if step else 0)
