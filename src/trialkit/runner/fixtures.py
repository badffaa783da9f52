"""Sets fixtures up and tears them down."""

import asyncio
import inspect
from collections.abc import Awaitable, Callable
from contextvars import Context, ContextVar
from functools import partial
from typing import Any, NamedTuple

from trialkit.evals.fixtures import Fixture
from trialkit.runner.run_scoped_step import RunScopedStep
from trialkit.runner.scheduler import StepScheduler
from trialkit.runner.step_calls import GeneratorTask, StepCall, StepResult
from trialkit.tracing.failed_calls import find_unrecovered_failure
from trialkit.tracing.state import CURRENT_PURPOSE, CURRENT_STEP, Step, TrialState
from trialkit.values.jsonable import to_jsonable

FixtureCaller = Callable[[Callable[[], Any], bool, GeneratorTask | None], Awaitable[StepResult]]
"""Runs a fixture's setup or teardown, given `(function, is_async, generator_task)`. Both run in one context."""

ContextValues = dict[ContextVar[Any], Any]

_EXHAUSTED = object()
"""What advancing a fixture's generator returns once the generator has ended."""


def create_context(step: Step, values: ContextValues) -> Context:
    """Create the context for a step's code. It starts empty, so that nothing leaks from one trial to another."""
    context = Context()
    context.run(CURRENT_STEP.set, step)
    for variable, value in values.items():
        context.run(variable.set, value)
    return context


def app_context_values(context: Context) -> ContextValues:
    """Return the context variables that are not trialkit's own.

    A fixture may set some, as `with agent.override(...)` does, and the steps that use the fixture must see them.
    """
    return {variable: value for variable, value in context.items() if not variable.name.startswith("trialkit_")}


class FixtureFailed(Exception):
    """Wraps a fixture's exception, so that it is not mistaken for an error of the step that needs the fixture."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


class ActiveFixture(NamedTuple):
    """A fixture that has been set up."""

    value: Any
    teardown: Callable[[], Awaitable[StepResult]] | None = None
    """For a generator, runs the code after its `yield`."""


async def set_up_fixture(fixture: Fixture, arguments: dict[str, Any], call: FixtureCaller) -> ActiveFixture:
    """Call a fixture, or run it up to its `yield`. Raises `FixtureFailed`."""
    function = partial(fixture.call.function, **arguments)
    # A generator is advanced twice: once to set it up, and once to tear it down.
    advance = None
    if inspect.isasyncgenfunction(fixture.call.unwrapped):
        next_item = partial(anext, function(), _EXHAUSTED)
        advance = partial(call, next_item, True, GeneratorTask())
    elif inspect.isgeneratorfunction(fixture.call.unwrapped):
        next_item = partial(next, function(), _EXHAUSTED)
        advance = partial(call, next_item, False, None)

    if advance:
        result = await advance()
    else:
        result = await call(function, fixture.call.is_async, None)
    if result.error:
        raise FixtureFailed(result.error)
    if result.value is _EXHAUSTED:
        raise FixtureFailed(ValueError(f"{fixture.call} ended without yielding"))
    return ActiveFixture(result.value, teardown=advance)


async def tear_down_fixture(fixture: Fixture, active: ActiveFixture) -> BaseException | None:
    """Run the code after a fixture's `yield`, and return its error if it has one."""
    if active.teardown is None:
        return None
    result = await active.teardown()
    if result.error:
        return result.error
    if result.value is not _EXHAUSTED:
        return ValueError(f"{fixture.call} yields twice")
    return None


class SharedFixture:
    """A fixture that serves many trials. Its setup starts when it is created, and has no timeout."""

    def __init__(
        self,
        scheduler: StepScheduler,
        fixture: Fixture,
        arguments: dict[str, Any],
        first_trial: TrialState,
        context_values: ContextValues,
    ) -> None:
        self.name = fixture.call.name
        self.run_step = RunScopedStep(f"fixture {self.name}", first_trial)
        self.context = create_context(self.run_step.step, {**context_values, CURRENT_PURPOSE: "setup"})
        self._scheduler = scheduler
        self._fixture = fixture
        self._thread = scheduler.acquire_thread()
        self._setup = scheduler.spawn(self._set_up(arguments))

    async def get_value(self, trial: TrialState) -> Any:
        """Wait for the setup. If it failed it is not retried, and each trial that needs it gets the same error."""
        while not self._setup.done():  # The user's code may cancel the task that waits, and then this waits again.
            await StepCall(lambda: asyncio.wrap_future(self._setup), None, Context())
        self.run_step.propagate_errors(trial)
        return self._setup.result().value

    async def close(self) -> list[str]:
        """Tear the fixture down, and return a message for each thing that failed."""
        if not self._setup.done():
            return []
        step = self.run_step.step
        checks_before_teardown = len(step.checks)  # The trials have already counted these.
        error = None
        if not self._setup.exception():
            error = await tear_down_fixture(self._fixture, self._setup.result())
        step.closed = True
        self._scheduler.release_thread(self._thread)

        teardown_checks = step.checks[checks_before_teardown:]
        problems = [f'the check "{check.name}" failed' for check in teardown_checks if not check.passed]
        if error:
            problems.append(f"{type(error).__name__}: {error}")
        return [to_jsonable(f"{self._fixture.call} failed to clean up: {problem}") for problem in problems]

    async def _set_up(self, arguments: dict[str, Any]) -> ActiveFixture:
        active = await set_up_fixture(self._fixture, arguments, self._call)
        spans = self.run_step.state.spans.copy().values()
        self.run_step.setup_failure = find_unrecovered_failure(span for span in spans if span.duration is not None)
        return active

    def _call(self, function: Callable[[], Any], is_async: bool, generator_task: GeneratorTask | None) -> StepCall:
        thread = None if is_async else self._thread
        return StepCall(function, thread, self.context, generator_task=generator_task)
