"""Drives trials from one call of the user's code to the next, enforces timeouts, and survives whatever that code does.

A trial is a coroutine that awaits `StepCall`s. The scheduler makes each call, and resumes the trial with the result.

Switching threads costs more than a quick step does. So a trial resumes wherever its last call ended, and moves only if
its next call belongs elsewhere: sync steps follow each other on one thread, and async steps on the event loop.
"""

import asyncio
import operator
import types
from collections.abc import Awaitable, Callable, Coroutine, Generator
from concurrent.futures import Future
from contextvars import Context
from functools import partial
from inspect import isawaitable
from time import monotonic
from typing import Any, TypeVar

from trialkit.records.scores import Score
from trialkit.runner.mailbox import Mailbox
from trialkit.runner.step_calls import StepCall, StepResult, TrialCoroutine
from trialkit.runner.threads import DedicatedThread, ElasticThreadPool, StepThreads
from trialkit.tracing.state import Step

T = TypeVar("T")
OnStep = Callable[[str, str, float], None]
"""Called with a trial's id, the name of the step that it begins, and that step's timeout."""

_CANCELLATION_GRACE_SECONDS = 0.5  # How long a cancelled coroutine has to clean up.
_BLOCKING_THRESHOLD_SECONDS = 0.005  # A coroutine that runs for longer without awaiting is blocking the loop.
_CHECK_INTERVAL_SECONDS = 0.025

# Steps usually return one of these, and the lookup is much quicker than `isawaitable`.
_NEVER_AWAITABLE = {str, bool, int, float, dict, list, type(None), Score}


class StepScheduler:
    """Runs async steps on the event loop where it was created, and sync steps on threads."""

    def __init__(self, on_step: OnStep) -> None:
        self.killed = False
        """The pool has given up on this worker and is running its jobs elsewhere, so no trial may begin a step."""
        self.thread_pool = ElasticThreadPool()
        self._on_step = on_step
        self._loop = asyncio.get_running_loop()
        self._idle_threads: list[DedicatedThread] = []
        self._loop_mailbox: Mailbox[Callable[[], None]] = Mailbox(operator.call)
        self._pending: dict[StepCall, TrialCoroutine] = {}
        """The calls in progress, each with the trial that waits for it.

        A call's completion and its timeout race to pop it, which is atomic. Only the winner resumes the trial, so a
        trial is resumed exactly once for each call, without a lock.
        """
        self._between_calls: set[TrialCoroutine] = set()
        self._between_calls_at_last_check: set[TrialCoroutine] = set()
        self._total_blocking = 0.0
        """The seconds for which async steps have blocked the loop."""
        self._timer = self._loop.call_later(_CHECK_INTERVAL_SECONDS, self._check_pending_calls, context=Context())

    def start(self, trial: TrialCoroutine, on_loop: bool) -> None:
        """Start a trial, from any thread. `on_loop` is a guess at where its first call will run, to save a switch."""
        if on_loop:
            self._loop_mailbox.put(partial(self._resume, trial, None, None))
        else:
            self.thread_pool.put(partial(self._resume, trial, None, self.thread_pool))

    def spawn(self, work: Awaitable[T]) -> Future[T]:
        """Start a coroutine that awaits `StepCall`s, such as a shared fixture's setup, and return its future."""
        future: Future[T] = Future()
        future.set_running_or_notify_cancel()  # Several trials may wait for it, so none may cancel it.

        async def run_work() -> None:
            try:
                future.set_result(await work)
            except BaseException as error:
                future.set_exception(error)

        self.start(run_work(), on_loop=True)
        return future

    def has_stuck_trial(self) -> bool:
        """Whether a trial is between calls now, and also was the last time that this was asked.

        No timeout applies between calls, yet the user's code can run there: a `__repr__` or a validator may hang.
        """
        previous = self._between_calls_at_last_check
        current = self._between_calls.copy()
        self._between_calls_at_last_check = current
        return not previous.isdisjoint(current)

    def running_steps(self) -> list[Step]:
        return [call.step for call in self._pending.copy() if call.step and call.started]

    def acquire_thread(self) -> DedicatedThread:
        try:
            return self._idle_threads.pop()
        except IndexError:
            return DedicatedThread()

    def release_thread(self, thread: DedicatedThread) -> None:
        self._idle_threads.append(thread)

    def cancel_all(self) -> None:
        """End the trials that are waiting for a call. They produce no result."""
        for call in self._pending.copy():
            trial = self._pending.pop(call, None)
            if trial is None:
                continue
            trial.close()
            if call.task:
                call.task.cancel()

    def close(self) -> None:
        self._timer.cancel()
        self.thread_pool.close()
        for thread in self._idle_threads:
            thread.stop()
        for thread in self._idle_threads:
            thread.join()

    def _resume(self, trial: TrialCoroutine, result: StepResult | None, current_thread: StepThreads | None) -> None:
        """Send a result into a trial, and make its next calls for as long as they belong on the current thread.

        `result` is None for a trial that has not begun. `current_thread` is None on the event loop.
        """
        while True:
            self._between_calls.add(trial)
            try:
                call: StepCall = trial.send(result)
            except StopIteration:
                return
            finally:
                self._between_calls.discard(trial)
            if self.killed and call.step:
                trial.close()
                return

            self._pending[call] = trial
            if call.thread is None:
                if current_thread is None:
                    self._start_async_call(call)
                else:
                    self._loop_mailbox.put(partial(self._start_async_call, call))
                return
            if call.thread is not current_thread:
                self._move_to_thread(call, call.thread)
                return
            result = self._run_sync_call(call)
            if result is None:
                return

    def _move_to_thread(self, call: StepCall, thread: StepThreads) -> None:
        trial = self._pending[call]

        def call_and_resume() -> None:
            result = self._run_sync_call(call)
            if result is not None:
                self._resume(trial, result, thread)

        thread.put(call_and_resume)

    def _mark_started(self, call: StepCall) -> None:
        step = call.step
        if step:
            self._on_step(step.trial_state.job.id, step.name, call.timeout)
            step.clock_started = monotonic()
        call.started = True  # This comes last, because the timer reads the step's clock as soon as it is set.

    def _run_sync_call(self, call: StepCall) -> StepResult | None:
        """Make a call on this thread. Returns None if the trial will be resumed elsewhere."""
        self._mark_started(call)
        try:
            value = call.context.run(call.function)
        except BaseException as error:
            return self._claim(call, call.make_result(None, error))
        if type(value) in _NEVER_AWAITABLE or not isawaitable(value):
            return self._claim(call, call.make_result(value, None))

        # A sync function has returned an awaitable, so the same call continues on the loop.
        call.function = lambda: value
        call.blocking_not_credited = self._total_blocking
        call.thread = None
        self._loop_mailbox.put(partial(self._start_async_call, call))
        return None

    def _start_async_call(self, call: StepCall) -> None:
        trial = self._pending.get(call)
        if trial is None:  # It timed out, or was cancelled, on its way to the loop.
            return
        generator_task = call.generator_task
        if generator_task and generator_task.teardown and not generator_task.teardown.done():
            call.task = generator_task.task
            generator_task.teardown.set_result((call, trial))
        else:
            call.task = self._loop.create_task(self._run_async_call(call, trial), context=call.context)

    async def _run_async_call(self, call: StepCall, trial: TrialCoroutine) -> None:
        if not call.started:
            call.blocking_not_credited = self._total_blocking
            self._mark_started(call)
        try:
            value = await self._measure_blocking(call.function(), call)
            # An async function may return another coroutine without awaiting it.
            while type(value) not in _NEVER_AWAITABLE and isinstance(value, Coroutine):
                value = await self._measure_blocking(value, call)
        except BaseException as error:
            result = self._claim(call, call.make_result(None, error))
        else:
            result = self._claim(call, call.make_result(value, None))
        if result is None:
            return

        generator_task = call.generator_task
        if generator_task is None or generator_task.teardown or result.error:
            self._resume(trial, result, None)
            return

        # An async generator fixture has reached its `yield`. This task stays alive, to run the teardown as well.
        generator_task.task = call.task
        generator_task.teardown = self._loop.create_future()
        self._resume(trial, result, None)
        teardown_call, teardown_trial = await generator_task.teardown
        await self._run_async_call(teardown_call, teardown_trial)

    def _claim(self, call: StepCall, result: StepResult) -> StepResult | None:
        """Claim the right to resume a finished call's trial. Returns the result, or None if the timeout came first."""
        if self._pending.pop(call, None) is None:
            return None
        # A call can overrun between two checks of the timer, or while it blocks the timer's loop.
        if 0 < call.timeout < result.elapsed and self._is_overdue(call, result.elapsed):
            return call.abandon()
        return result

    def _is_overdue(self, call: StepCall, elapsed: float) -> bool:
        if call.thread is None:
            # One async step that blocks the loop must not make the others time out.
            blocked_by_others = self._total_blocking - call.blocking_not_credited
            elapsed -= blocked_by_others
        return elapsed > call.timeout

    def _check_pending_calls(self) -> None:
        """Enforce every call's timeout. A timer for each call would cost more than a quick step does."""
        self._timer = self._loop.call_later(_CHECK_INTERVAL_SECONDS, self._check_pending_calls)
        for call in self._pending.copy():
            if call.task and call.task.done():
                # The user's code can cancel any task. One that is cancelled before it begins never claims its call.
                trial = self._pending.pop(call, None)
                if trial is not None:
                    self._resume(trial, StepResult(None, asyncio.CancelledError()), None)
            elif call.started and call.timeout and call.step:
                elapsed = call.step.elapsed()
                if self._is_overdue(call, elapsed):
                    self._time_out(call)

    def _time_out(self, call: StepCall) -> None:
        trial = self._pending.pop(call, None)
        if trial is None:
            return
        result = call.abandon()
        resumed = False

        def resume_once(*_: object) -> None:
            nonlocal resumed
            if not resumed:
                resumed = True
                self._resume(trial, result, None)

        if isinstance(call.thread, DedicatedThread):
            call.thread.stop()  # A thread cannot be interrupted. It exits if the call ever returns.
        if call.task:
            # The trial resumes when the task has cleaned up, or after a grace period if it ignores the cancellation.
            call.task.cancel()
            call.task.add_done_callback(resume_once)
            self._loop.call_later(_CANCELLATION_GRACE_SECONDS, resume_once)
        else:
            self._loop.call_later(0, resume_once)

    @types.coroutine
    def _measure_blocking(self, awaitable: Awaitable[Any], call: StepCall) -> Generator[Any, Any, Any]:
        """Await something, and count the time for which it blocks the loop.

        This is `await` written out, so that each stretch between two suspensions can be timed.
        """
        iterator = awaitable.__await__()
        advance: Callable[[Any], Any] = iterator.send
        received = None
        while True:
            started = monotonic()
            try:
                future = advance(received)
            except StopIteration as stop:
                return stop.value
            finally:
                seconds = monotonic() - started
                if seconds > _BLOCKING_THRESHOLD_SECONDS:
                    self._total_blocking += seconds
                    call.blocking_not_credited += seconds
            try:
                received = yield future
                advance = iterator.send
            except BaseException as error:
                received = error
                advance = iterator.throw
