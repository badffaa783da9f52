"""Takes trials from one call of the user's code to the next, within time limits, and survives whatever that code does.

Handing over between threads costs more than a quick step. So a trial goes on wherever its last call ended, and moves
only when the next one belongs elsewhere: sync steps follow each other on one thread, and async steps on the loop.
"""

import asyncio
import operator
import types
from collections.abc import Awaitable, Callable, Coroutine, Generator
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context
from functools import partial
from inspect import isawaitable
from time import monotonic
from typing import Any, TypeVar

from trialkit.records.scores import Score
from trialkit.runner.mailbox import Mailbox
from trialkit.runner.step_calls import StepCall, StepResult, TrialCoroutine
from trialkit.runner.threads import AnyThread, StepThread

T = TypeVar("T")
OnStep = Callable[[str, str, float], None]
"""Takes a trial's id, the name of the step that it begins, and that step's time limit."""

_UNWIND = 0.5  # Seconds that a cancelled coroutine gets to clean up.
_NOTICEABLE = 0.005
_TICK = 0.025
_DATA = {str, bool, int, float, dict, list, type(None), Score}


class StepScheduler:
    """Made on the event loop that async steps run on. Sync steps run on daemon threads."""

    def __init__(self, on_step: OnStep) -> None:
        self._on_step = on_step
        self.given_up = False
        """The pool has given this worker up, so no trial may begin another step."""
        self._loop = asyncio.get_running_loop()
        self._idle: list[StepThread] = []
        self.any_thread = AnyThread()
        self._to_loop: Mailbox[Callable[[], None]] = Mailbox(operator.call)
        self._calls: dict[StepCall, TrialCoroutine] = {}
        """Those under way. The call's end and its time limit race to take it out, and the winner goes on."""
        self._between: set[TrialCoroutine] = set()
        self._lingering: set[TrialCoroutine] = set()
        self._blocked = 0.0
        """Seconds for which async steps have held the loop."""
        self._timer = self._loop.call_later(_TICK, self._watch, context=Context())

    def start(self, course: TrialCoroutine, on_loop: bool) -> None:
        """From any thread. `on_loop` says where its first call is likely to run."""
        if on_loop:
            self._to_loop.put(partial(self._go_on, course, None, None))
        else:
            self.any_thread.put(partial(self._go_on, course, None, self.any_thread))

    def spawn(self, work: Awaitable[T]) -> Future[T]:
        """Start a course for the sake of its result."""
        result: Future[T] = Future()
        result.set_running_or_notify_cancel()

        async def course() -> None:
            try:
                result.set_result(await work)
            except BaseException as error:
                result.set_exception(error)

        self.start(course(), on_loop=True)
        return result

    def stuck(self) -> bool:
        """Whether a course has been between calls since the last look: the user's `__repr__` or validator may hang."""
        before, self._lingering = self._lingering, self._between.copy()
        return not before.isdisjoint(self._lingering)

    def take_thread(self) -> StepThread:
        with suppress(IndexError):
            return self._idle.pop()
        return StepThread()

    def give_back(self, thread: StepThread) -> None:
        self._idle.append(thread)

    def drop_all(self) -> None:
        """End the courses that are under way."""
        for call in self._calls.copy():
            if course := self._calls.pop(call, None):
                course.close()
                if call.task:
                    call.task.cancel()

    def close(self) -> None:
        self._timer.cancel()
        self.any_thread.close()
        for idle in self._idle:
            idle.work.put(None)
        for idle in self._idle:
            idle.thread.join()

    def _go_on(self, course: TrialCoroutine, ended: StepResult | None, here: StepThread | AnyThread | None) -> None:
        """`here` is the caller's thread, or None for the loop's."""
        while True:
            self._between.add(course)
            try:
                call: StepCall = course.send(ended)
            except StopIteration:
                return None
            finally:
                self._between.discard(course)
            if self.given_up and call.step:
                return course.close()
            self._calls[call] = course
            if not call.thread:
                return self._to_loop.put(partial(self._as_task, call)) if here else self._as_task(call)
            if call.thread is not here:
                return self._hand_over(call, call.thread)
            if not (ended := self._called(call)):
                return None

    def _hand_over(self, call: StepCall, thread: StepThread | AnyThread) -> None:
        course = self._calls[call]

        def work() -> None:
            if ended := self._called(call):
                self._go_on(course, ended, thread)

        thread.put(work)

    def _begin(self, call: StepCall) -> None:
        if step := call.step:
            self._on_step(step.running.job.id, step.name, call.limit)
            step.clock_started = monotonic()
        call.begun = True

    def _called(self, call: StepCall) -> StepResult | None:
        """Make a sync call. None if the course goes on elsewhere."""
        self._begin(call)
        try:
            value = call.context.run(call.function)
        except BaseException as error:
            return self._claimed(call, call.ended(None, error))
        if type(value) in _DATA or not isawaitable(value):
            return self._claimed(call, call.ended(value, None))
        call.function, call.blocked, call.thread = lambda: value, self._blocked, None
        self._to_loop.put(partial(self._as_task, call))
        return None

    def _as_task(self, call: StepCall) -> None:
        if not (course := self._calls.get(call)):
            return
        if (seat := call.seat) and seat.second and not seat.second.done():
            call.task = seat.task
            seat.second.set_result((call, course))
        else:
            call.task = self._loop.create_task(self._awaited(call, course), context=call.context)

    async def _awaited(self, call: StepCall, course: TrialCoroutine) -> None:
        if not call.begun:
            call.blocked = self._blocked
            self._begin(call)
        try:
            value = await self._metered(call.function(), call)
            while type(value) not in _DATA and isinstance(value, Coroutine):
                value = await self._metered(value, call)
        except BaseException as error:
            ended = call.ended(None, error)
        else:
            ended = call.ended(value, None)
        if not (claimed := self._claimed(call, ended)):
            return None
        if not (seat := call.seat) or seat.second or claimed.error:
            return self._go_on(course, claimed, None)
        seat.task, seat.second = call.task, self._loop.create_future()
        self._go_on(course, claimed, None)
        return await self._awaited(*await seat.second)

    def _claimed(self, call: StepCall, ended: StepResult) -> StepResult | None:
        if not self._calls.pop(call, None):
            return None
        return call.given_up() if 0 < call.limit < ended.elapsed and self._is_late(call, ended.elapsed) else ended

    def _is_late(self, call: StepCall, elapsed: float) -> bool:
        """One async step that blocks the loop must not time the others out."""
        return elapsed - (0 if call.thread else self._blocked - call.blocked) > call.limit

    def _watch(self) -> None:
        """One timer for all calls. Nearly every one ends in time, and a timer for each costs more than a quick step."""
        self._timer = self._loop.call_later(_TICK, self._watch)
        for call in self._calls.copy():
            if call.task and call.task.done():  # The user's code can cancel any task, even before it begins.
                if course := self._calls.pop(call, None):
                    self._go_on(course, StepResult(None, asyncio.CancelledError()), None)
            elif call.begun and call.limit and call.step and self._is_late(call, call.step.elapsed()):
                self._give_up(call)

    def _give_up(self, call: StepCall) -> None:
        if not (course := self._calls.pop(call, None)):
            return
        ended, going = call.given_up(), [course]

        def go_on(*_: object) -> None:
            if going:
                self._go_on(going.pop(), ended, None)

        if isinstance(call.thread, StepThread):
            call.thread.work.put(None)
        if call.task:
            call.task.cancel()
            call.task.add_done_callback(go_on)
        self._loop.call_later(_UNWIND if call.task else 0, go_on)

    @types.coroutine
    def _metered(self, awaitable: Awaitable[Any], call: StepCall) -> Generator[Any, Any, Any]:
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
                    call.blocked += held
            try:
                advance, given = inner.send, (yield waiting_for)
            except BaseException as error:
                advance, given = inner.throw, error
