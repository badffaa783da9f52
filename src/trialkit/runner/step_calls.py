"""One call of the user's code, as a trial asks for it."""

import asyncio
from collections.abc import Callable, Coroutine, Generator
from contextvars import Context
from typing import Any

from trialkit.runner.threads import AnyThread, StepThread
from trialkit.tracing.state import Step
from trialkit.values.record import Record


class TimedOut(BaseException):
    def __init__(self, limit: float) -> None:
        super().__init__(f"no answer within {limit:g} s")


class StepResult(Record):
    value: Any = None
    error: BaseException | None = None
    elapsed: float = 0.0


class GeneratorTask:
    """Keeps an async generator's two halves in one task, as a task group or a cancel scope around its `yield` needs."""

    task: "asyncio.Task[None] | None" = None
    second: "asyncio.Future[tuple[StepCall, TrialCoroutine]] | None" = None


class StepCall:
    """Runs `function` on `thread`, or on the loop where there is none, and awaits what it returns if need be."""

    begun = False
    """Until then it waits for its turn, which is not its own time."""
    task: "asyncio.Task[None] | None" = None
    blocked = 0.0
    """Of the time for which async steps have held the loop: that before this one began, and its own."""

    def __init__(
        self,
        function: Callable[[], Any],
        thread: StepThread | AnyThread | None,
        context: Context,
        step: Step | None = None,
        limit: float = 0,
        seat: GeneratorTask | None = None,
    ) -> None:
        self.function = function
        self.thread = thread
        self.context = context
        self.step = step
        self.limit = limit
        self.seat = seat

    def __await__(self) -> Generator["StepCall", StepResult, StepResult]:
        return (yield self)

    def ended(self, value: Any, error: BaseException | None) -> StepResult:
        return StepResult(value, error, self.step.elapsed() if self.step else 0.0)

    def given_up(self) -> StepResult:
        assert self.step
        self.step.closed = self.step.abandoned = True
        return StepResult(None, TimedOut(self.limit), self.limit)


TrialCoroutine = Coroutine[Any, Any, None]
"""A trial, or a shared fixture's set-up or clean-up. It awaits nothing but calls, so it needs no event loop."""
