"""Makes fixtures' values, and cleans them up."""

import asyncio
import inspect
from collections.abc import AsyncGenerator, Awaitable, Callable, Generator
from contextvars import Context
from typing import Any, NamedTuple

from msgspec.structs import replace

from trialkit.core.outputs import Check
from trialkit.evals.fixtures import Fixture
from trialkit.runner.steps import Ended, Steps
from trialkit.tracing.running import PURPOSE, STEP, Running, Step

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
    """A fixture that serves many trials. Its step stays open for the whole run, and has no time limit.

    So its model calls, and those of threads that it starts, are cached and budgeted like any trial's.
    """

    def __init__(self, steps: Steps, fixture: Fixture, arguments: dict[str, Any], first: Running) -> None:
        job = replace(first.job, id=f"fixture {fixture.call.name}", repeat=0, purpose="system", earlier=None)
        self._step = Step(Running(job, first.settings, first.host, first.loop), job.id)
        self._context = Context()
        self._context.run(STEP.set, self._step)
        self._context.run(PURPOSE.set, "setup")
        self._steps = steps
        self._fixture = fixture
        self._thread = steps.take_thread()
        self._making = asyncio.create_task(set_up(fixture, arguments, self._call))

    def _call(self, function: Callable[[], Any], is_async: bool) -> Awaitable[Ended]:
        return self._steps.call(function, None if is_async else self._thread, self._context, None, 0)

    async def value(self, trial: Running) -> Any:
        """One that failed is not tried again: each trial that needs it gets the same error."""
        own = self._step.running
        try:
            return (await asyncio.shield(self._making)).value
        finally:
            trial.spoilt = trial.spoilt or own.spoilt
            if own.halted:
                trial.halted, trial.refused = own.halted, own.refused

    def hand_over(self, trial: Running) -> list[Check]:
        """Move what it has recorded to a trial that used it, to be stored once. Returns its checks, which bind all."""
        own = self._step.running
        ended = [span for span in list(own.spans.values()) if span.duration is not None]
        ids: dict[int | None, int] = {span.id: next(trial.span_ids) for span in ended}
        for span in ended:
            del own.spans[span.id]
            trial.spans[ids[span.id]] = replace(span, id=ids[span.id], parent=ids.get(span.parent))
        logs, own.logs = own.logs, []
        trial.logs += logs
        return self._step.checks

    async def close(self) -> list[str]:
        if not self._making.done():
            self._making.cancel()
            return []
        error = None if self._making.exception() else await clean_up(self._fixture, self._making.result(), self._call)
        self._step.closed = True
        self._steps.give_back(self._thread)
        return [f"{self._fixture.call} failed to clean up: {type(error).__name__}: {error}"] if error else []
