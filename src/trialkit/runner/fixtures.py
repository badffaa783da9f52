"""Makes fixtures' values, and cleans them up."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextvars import Context
from typing import Any, NamedTuple

from trialkit.core.values import plain
from trialkit.evals.fixtures import Fixture
from trialkit.runner.calls import Call, Ended
from trialkit.runner.lasting import Lasting
from trialkit.runner.steps import Steps
from trialkit.tracing.running import PURPOSE, STEP, Running

Caller = Callable[[Callable[[], Any], bool], Awaitable[Ended]]
"""Calls a piece of a fixture, which is async if the flag is set."""


class FixtureFailed(Exception):
    """Carries a fixture's exception past the code that asked for the fixture."""

    def __init__(self, error: BaseException) -> None:
        self.error = error


class Made(NamedTuple):
    value: Any
    generator: Generator[Any, None, None] | AsyncGenerator[Any, None] | None = None


async def set_up(fixture: Fixture, arguments: dict[str, Any], call: Caller) -> Made:
    inner = fixture.call.inner
    generator = None
    if inspect.isgeneratorfunction(inner) or inspect.isasyncgenfunction(inner):
        generator = fixture.call.function(**arguments)
        ended = await _advance(generator, call)
    else:
        ended = await call(lambda: fixture.call.function(**arguments), fixture.call.is_async)
    if ended.error or ended.value is _EXHAUSTED:
        raise FixtureFailed(ended.error or ValueError(f"{fixture.call} ended without yielding"))
    return Made(ended.value, generator)


async def clean_up(fixture: Fixture, made: Made, call: Caller) -> BaseException | None:
    if made.generator is None:
        return None
    ended = await _advance(made.generator, call)
    return ended.error or (None if ended.value is _EXHAUSTED else ValueError(f"{fixture.call} yields twice"))


_EXHAUSTED = object()


def _advance(generator: Any, call: Caller) -> Awaitable[Ended]:
    if inspect.isasyncgen(generator):
        return call(lambda: anext(generator, _EXHAUSTED), True)
    return call(lambda: next(generator, _EXHAUSTED), False)


class Shared:
    """A fixture that serves many trials. It has no time limit."""

    def __init__(self, steps: Steps, fixture: Fixture, arguments: dict[str, Any], first: Running) -> None:
        self.lasting = Lasting(f"fixture {fixture.call.name}", first)
        self._context = Context()
        self._context.run(STEP.set, self.lasting.step)
        self._context.run(PURPOSE.set, "setup")
        self._steps = steps
        self._fixture = fixture
        self._thread = steps.take_thread()
        self._making = steps.spawn(set_up(fixture, arguments, self._call))

    def _call(self, function: Callable[[], Any], is_async: bool) -> Awaitable[Ended]:
        return Call(function, None if is_async else self._thread, self._context)

    async def value(self, trial: Running) -> Any:
        """One that failed is not tried again: each trial that needs it gets the same error."""
        while not self._making.done():
            await Call(lambda: asyncio.wrap_future(self._making), None, Context())
        self.lasting.pass_on(trial)
        return self._making.result().value

    async def close(self) -> list[str]:
        if not self._making.done():
            return []
        checks, made_earlier = self.lasting.step.checks, len(self.lasting.step.checks)
        error = None if self._making.exception() else await clean_up(self._fixture, self._making.result(), self._call)
        self.lasting.step.closed = True
        self._steps.give_back(self._thread)
        problems = [f'the check "{check.name}" failed' for check in checks[made_earlier:] if not check.passed]
        problems += [f"{type(error).__name__}: {error}"] if error else []
        return [plain(f"{self._fixture.call} failed to clean up: {problem}") for problem in problems]
