"""Makes fixtures' values, and cleans them up."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator, Hashable
from contextvars import Context
from typing import Any, NamedTuple

from trialkit.evals.fixtures import Fixture
from trialkit.runner.steps import Ended, Steps
from trialkit.tracing.running import SHARED_SETUP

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


class SharedFixtures:
    """The run's and the variants' fixtures in one process. They belong to no trial, and have no time limit."""

    def __init__(self, steps: Steps) -> None:
        self._steps = steps
        self._making: dict[Hashable, asyncio.Task[Any]] = {}
        self._made: list[tuple[Fixture, Made, Caller]] = []
        self._threads: list[Any] = []

    async def value(self, fixture: Fixture, key: Hashable, arguments: dict[str, Any]) -> Any:
        """One that failed is not tried again: each trial that needs it gets the same error."""
        if key not in self._making:
            self._making[key] = asyncio.create_task(self._make(fixture, arguments))
        return await asyncio.shield(self._making[key])

    async def _make(self, fixture: Fixture, arguments: dict[str, Any]) -> Any:
        context, thread = Context(), self._steps.take_thread()
        context.run(SHARED_SETUP.set, True)
        self._threads.append(thread)

        def call(function: Callable[[], Any], is_async: bool) -> Awaitable[Ended]:
            return self._steps.call(function, None if is_async else thread, context, None, 0)

        made = await set_up(fixture, arguments, call)
        self._made.append((fixture, made, call))
        return made.value

    async def close(self) -> list[str]:
        warnings = []
        for fixture, made, call in reversed(self._made):
            if error := await clean_up(fixture, made, call):
                warnings.append(f"{fixture.call} failed to clean up: {type(error).__name__}: {error}")
        for thread in self._threads:
            self._steps.give_back(thread)
        return warnings
