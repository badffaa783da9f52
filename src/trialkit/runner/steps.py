"""Calls the user's code, sync or async, within a time limit, and survives whatever it does."""

import asyncio
import inspect
import math
import types
from collections.abc import Awaitable, Callable, Coroutine, Generator
from contextvars import Context
from time import monotonic
from typing import Any, NamedTuple

from trialkit.runner.mailbox import Mailbox
from trialkit.runner.threads import AnyThread, StepThread
from trialkit.tracing.running import Step

_UNWIND = 0.5  # Seconds that a cancelled coroutine gets to clean up.
_NOTICEABLE = 0.005
_TICK = 0.01


class TimedOut(BaseException):
    def __init__(self, limit: float) -> None:
        super().__init__(f"no answer within {limit:g} s")


class Ended(NamedTuple):
    value: Any = None
    error: BaseException | None = None
    elapsed: float = 0.0


class _Alarms:
    """One timer for all waiters. Nearly every step ends in time, and a timer for each costs more than a quick step."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._due: dict[asyncio.Future[None], float] = {}
        self._timer: asyncio.TimerHandle | None = None
        self._next = math.inf

    def set(self, waiter: "asyncio.Future[None]", seconds: float) -> None:
        due = self._due[waiter] = self._loop.time() + seconds
        if due < self._next:
            self._arm(due)

    def clear(self, waiter: "asyncio.Future[None]") -> None:
        self._due.pop(waiter, None)

    def _arm(self, due: float) -> None:
        if self._timer:
            self._timer.cancel()
        self._next, self._timer = due, self._loop.call_at(due, self._ring, context=Context())

    def _ring(self) -> None:
        now, self._next = self._loop.time(), math.inf
        for waiter in [waiter for waiter, due in self._due.items() if due <= now]:
            del self._due[waiter]
            if not waiter.done():
                waiter.set_result(None)
        if self._due:
            self._arm(max(min(self._due.values()), now + _TICK))


class _Pending:
    """A step that is under way."""

    queued = False
    """It waits for a thread, which is not its own time."""
    ended: Ended | None = None
    waiter: "asyncio.Future[None] | None" = None

    def end(self, ended: Ended) -> None:
        self.ended = ended
        if self.waiter and not self.waiter.done():
            self.waiter.set_result(None)


class Steps:
    """Belongs to one event loop. Async steps run on it, and sync steps on daemon threads."""

    def __init__(self) -> None:
        self._loop = asyncio.get_running_loop()
        self._idle: list[StepThread] = []
        self.any_thread = AnyThread()
        self._finished: Mailbox[tuple[_Pending, Ended]] = Mailbox(lambda done: done[0].end(done[1]))
        self._alarms = _Alarms()
        self._blocked = 0.0
        """Seconds for which async steps have held the loop."""

    def take_thread(self) -> StepThread:
        return self._idle.pop() if self._idle else StepThread()

    def give_back(self, thread: StepThread) -> None:
        self._idle.append(thread)

    def close(self) -> None:
        self.any_thread.close()
        for idle in self._idle:
            idle.work.put(None)
        for idle in self._idle:
            idle.thread.join()

    async def call(
        self,
        function: Callable[[], Any],
        thread: StepThread | AnyThread | None,
        context: Context,
        step: Step | None,
        limit: float,
    ) -> Ended:
        """Call `function` on `thread`, or on the loop where there is none, and await what it returns if need be."""
        if thread:
            pending = _Pending()
            pending.queued = True
            thread.put(lambda: self._finished.put((pending, context.run(_guarded, function, step, pending))))
            ended = await self._within(pending, step, limit, lambda: 0.0)
            if not pending.ended and isinstance(thread, StepThread):
                thread.work.put(None)
            if not inspect.isawaitable(ended.value):
                return ended
            return await self._awaited(lambda: ended.value, context, step, limit, fresh=False)
        return await self._awaited(function, context, step, limit, fresh=True)

    async def _awaited(
        self, function: Callable[[], Any], context: Context, step: Step | None, limit: float, fresh: bool
    ) -> Ended:
        own = [self._blocked]  # What had been blocked before it began, and what it has blocked itself.

        pending = _Pending()

        async def guarded() -> None:
            task.remove_done_callback(unbegun)
            if fresh and step:
                step.restart()
                own[0] = self._blocked
            try:
                value = await self._metered(function(), own)
                while isinstance(value, Coroutine):
                    value = await self._metered(value, own)
            except BaseException as error:
                return pending.end(Ended(None, error, step.elapsed() if step else 0))
            return pending.end(Ended(value, None, step.elapsed() if step else 0))

        task = self._loop.create_task(guarded(), context=context)
        # The user's code can cancel any task, even before it begins.
        task.add_done_callback(unbegun := lambda _: pending.end(Ended(None, asyncio.CancelledError())))
        try:
            # One async step that blocks the loop must not time the others out.
            ended = await self._within(pending, step, limit, lambda: self._blocked - own[0])
        except asyncio.CancelledError:
            task.cancel()
            raise
        if not task.done():
            task.cancel()
            await asyncio.wait([task], timeout=_UNWIND)
        return ended

    async def _within(self, pending: _Pending, step: Step | None, limit: float, excused: Callable[[], float]) -> Ended:
        left = limit - step.elapsed() if limit and step else math.inf
        while not pending.ended and left + excused() > 0:
            waiter = pending.waiter = self._loop.create_future()
            if left < math.inf:
                self._alarms.set(waiter, max(left + excused(), _TICK))
            try:
                await waiter
            finally:
                self._alarms.clear(waiter)
            if step and limit and not (pending.ended or pending.queued):
                left = limit - step.elapsed()
        if pending.ended and (left == math.inf or pending.ended.elapsed - excused() <= limit):
            return pending.ended
        assert step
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


def _guarded(function: Callable[[], Any], step: Step | None, pending: _Pending) -> Ended:
    if step:
        step.restart()
    pending.queued = False
    try:
        value = function()
    except BaseException as error:
        return Ended(None, error, step.elapsed() if step else 0)
    return Ended(value, None, step.elapsed() if step else 0)
