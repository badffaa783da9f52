"""Makes fixtures' values, and cleans them up."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from contextvars import Context, ContextVar
from functools import partial
from typing import Any, NamedTuple

from trialkit.evals.fixtures import Fixture
from trialkit.runner.run_scoped_step import RunScopedStep
from trialkit.runner.step_calls import GeneratorTask, StepCall, StepResult
from trialkit.runner.steps import StepScheduler
from trialkit.tracing.failed_calls import unrecovered_failure
from trialkit.tracing.state import CURRENT_PURPOSE, CURRENT_STEP, Step, TrialState
from trialkit.values.jsonable import to_jsonable

Caller = Callable[[Callable[[], Any], bool, GeneratorTask | None], Awaitable[StepResult]]
"""Calls a piece of a fixture, which is async if the flag is set. All of one fixture's pieces run in one context."""

Variables = dict[ContextVar[Any], Any]


def context_of(step: Step, variables: Variables) -> Context:
    context = Context()
    context.run(CURRENT_STEP.set, step)
    for variable, value in variables.items():
        context.run(variable.set, value)
    return context


def set_in(context: Context) -> Variables:
    """The app's own context variables. What a fixture sets, as `with agent.override(...)` does, its users must see."""
    return {variable: value for variable, value in context.items() if not variable.name.startswith("trialkit_")}


class FixtureFailed(Exception):
    """Carries a fixture's exception past the code that asked for the fixture."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


class Made(NamedTuple):
    value: Any
    finish: Callable[[], Awaitable[StepResult]] | None = None
    """Runs what follows its `yield`."""


async def set_up(fixture: Fixture, arguments: dict[str, Any], call: Caller) -> Made:
    inner, make, advance = fixture.call.inner, partial(fixture.call.function, **arguments), None
    if inspect.isasyncgenfunction(inner):
        advance = partial(call, partial(anext, make(), _EXHAUSTED), True, GeneratorTask())
    elif inspect.isgeneratorfunction(inner):
        advance = partial(call, partial(next, make(), _EXHAUSTED), False, None)
    ended = await (advance() if advance else call(make, fixture.call.is_async, None))
    if ended.error or ended.value is _EXHAUSTED:
        raise FixtureFailed(ended.error or ValueError(f"{fixture.call} ended without yielding"))
    return Made(ended.value, advance)


async def clean_up(fixture: Fixture, made: Made) -> BaseException | None:
    if not made.finish:
        return None
    ended = await made.finish()
    return ended.error or (None if ended.value is _EXHAUSTED else ValueError(f"{fixture.call} yields twice"))


_EXHAUSTED = object()


class Shared:
    """A fixture that serves many trials. It has no time limit."""

    def __init__(
        self, steps: StepScheduler, fixture: Fixture, arguments: dict[str, Any], first: TrialState, variables: Variables
    ) -> None:
        self.lasting = RunScopedStep(f"fixture {fixture.call.name}", first)
        self.name = fixture.call.name
        self.context = context_of(self.lasting.step, {**variables, CURRENT_PURPOSE: "setup"})
        self._steps = steps
        self._fixture = fixture
        self._thread = steps.take_thread()
        self._making = steps.spawn(self._set_up(arguments))

    async def _set_up(self, arguments: dict[str, Any]) -> Made:
        made = await set_up(self._fixture, arguments, self._call)
        spans = self.lasting.step.running.spans.copy().values()
        self.lasting.setup_failure = unrecovered_failure(span for span in spans if span.duration is not None)
        return made

    def _call(self, function: Callable[[], Any], is_async: bool, seat: GeneratorTask | None) -> Awaitable[StepResult]:
        return StepCall(function, None if is_async else self._thread, self.context, seat=seat)

    async def value(self, trial: TrialState) -> Any:
        """One that failed is not tried again: each trial that needs it gets the same error."""
        while not self._making.done():
            await StepCall(lambda: asyncio.wrap_future(self._making), None, Context())
        self.lasting.pass_on(trial)
        return self._making.result().value

    async def close(self) -> list[str]:
        if not self._making.done():
            return []
        checks, made_earlier = self.lasting.step.checks, len(self.lasting.step.checks)
        error = None if self._making.exception() else await clean_up(self._fixture, self._making.result())
        self.lasting.step.closed = True
        self._steps.give_back(self._thread)
        problems = [f'the check "{check.name}" failed' for check in checks[made_earlier:] if not check.passed]
        problems += [f"{type(error).__name__}: {error}"] if error else []
        return [to_jsonable(f"{self._fixture.call} failed to clean up: {problem}") for problem in problems]
