"""What a trial and the scheduler exchange: a request to call the user's code, and the result of that call."""

import asyncio
from collections.abc import Callable, Coroutine, Generator
from contextvars import Context
from typing import Any

from trialkit.runner.threads import StepThreads
from trialkit.tracing.state import Step
from trialkit.values.record import Record

TrialCoroutine = Coroutine[Any, Any, None]
"""A trial, or a shared fixture's setup or cleanup.

The scheduler drives it, and asyncio does not. It may await only `StepCall`s, and may resume on any thread.
"""


class TimedOut(BaseException):
    """The error of a step that exceeded its timeout."""

    def __init__(self, timeout: float) -> None:
        super().__init__(f"no answer within {timeout:g} s")


class StepResult(Record):
    """What a call returned or raised, and the seconds that it took."""

    value: Any = None
    error: BaseException | None = None
    elapsed: float = 0.0


class GeneratorTask:
    """Keeps the setup and the teardown of an async generator fixture in one asyncio task.

    A task group or a cancel scope around the fixture's `yield` must be exited by the task that entered it.
    """

    task: "asyncio.Task[None] | None" = None
    teardown: "asyncio.Future[tuple[StepCall, TrialCoroutine]] | None" = None
    """After the setup, the task waits for this future to bring it the teardown call, and the trial to resume."""


class StepCall:
    """A request to call `function`. A trial awaits it, and gets a `StepResult`.

    The function runs on `thread`, or on the event loop if that is None. If it returns an awaitable, that is awaited.
    """

    started = False
    """Until the call starts it is waiting for its turn, which does not count toward its timeout."""
    task: "asyncio.Task[None] | None" = None
    blocking_not_credited = 0.0
    """Seconds for which the event loop was blocked before this call started, or by this call itself.

    The scheduler counts all the seconds for which its loop is blocked. That count minus this value is how long other
    calls have held this one up, and its timeout is extended by as much.
    """

    def __init__(
        self,
        function: Callable[[], Any],
        thread: StepThreads | None,
        context: Context,
        step: Step | None = None,
        timeout: float = 0,
        generator_task: GeneratorTask | None = None,
    ) -> None:
        self.function = function
        self.thread = thread
        self.context = context
        self.step = step
        self.timeout = timeout
        """In seconds, or 0 for none."""
        self.generator_task = generator_task

    def __await__(self) -> Generator["StepCall", StepResult, StepResult]:
        # The scheduler receives this call from the trial's coroutine, and later sends the result back in.
        return (yield self)

    def make_result(self, value: Any, error: BaseException | None) -> StepResult:
        elapsed = self.step.elapsed() if self.step else 0.0
        return StepResult(value, error, elapsed)

    def abandon(self) -> StepResult:
        """Close the step, so that its code can record nothing more, and return the result of a timeout."""
        assert self.step
        self.step.abandoned = True
        self.step.closed = True
        return StepResult(None, TimedOut(self.timeout), self.timeout)
