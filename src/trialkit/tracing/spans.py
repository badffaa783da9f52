"""`tk.span`."""

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from types import TracebackType
from typing import Any, Self, TypeVar, cast, overload

from msgspec.structs import replace

from trialkit.errors import Skip
from trialkit.records.spans import Span
from trialkit.tracing.logs import add_log
from trialkit.tracing.state import CURRENT_PURPOSE, PARENT_SPAN, Step, TrialState, current_step
from trialkit.values.jsonable import to_jsonable, to_text

F = TypeVar("F", bound=Callable[..., Any])

MAX_SPANS = 50_000
MAX_YIELDED = 10_000
_ALWAYS_KEPT = ("model", "tool", "scorer", "conversation", "message")
"""Costs and grades rest on these, so the limit never drops one."""
_OWNERS = ("self", "cls")

other_tracers: list[Callable[[TrialState], int | None]] = []
"""Each gives our id for the span that is current in another tracing library."""


def current_parent(running: TrialState) -> int | None:
    """The innermost span around the caller. Ids rise, so that is the highest of those that are current."""
    parent = PARENT_SPAN.get()
    for current in other_tracers:
        parent = max(parent or 0, current(running) or 0) or None
    return parent


class OpenSpan:
    """A span that has not ended. Outside a trial it records nothing."""

    def __init__(self, name: str, kind: str = "step", input: Any = None, attributes: dict[str, Any] | None = None):
        self._begin = (name, kind, input, attributes or {})
        self._step: Step | None = None
        self.id = 0

    def start(self) -> Self:
        """Begin without becoming the parent of later spans, as a `with` block would."""
        self._step, self.id = None, 0
        if not (step := current_step()):
            return self
        name, kind, input, attributes = self._begin
        running, number = step.running, next(step.running.span_ids)
        if number == MAX_SPANS + 1:
            kept = "only model and tool calls, turns and scorers are kept"
            add_log(running, "log", f"[after {MAX_SPANS:,} spans, {kept}]")
        if number <= MAX_SPANS or kind in _ALWAYS_KEPT:
            # The start is read first, so that a span never seems to end after the next one began.
            start = running.now()
            self._step, self.id, self._started = step, number, monotonic()
            running.spans[number] = Span(
                number,
                to_text(to_jsonable(name)),
                to_text(to_jsonable(kind)),
                parent=current_parent(running),
                purpose=CURRENT_PURPOSE.get(),
                attempt=running.attempt,
                start=start,
                input=to_jsonable(input),
                attributes=to_jsonable(attributes),
            )
        return self

    def update(self, **fields: Any) -> None:
        """Replace fields of the record with values that are already plain."""
        if self._step and not self._step.closed:
            spans = self._step.running.spans
            spans[self.id] = replace(spans[self.id], **fields)

    def set(self, output: Any = None, **attributes: Any) -> None:
        """Note what the step gave, and any attributes."""
        if self._step and not self._step.closed:
            old = self._step.running.spans[self.id]
            self.update(
                output=old.output if output is None else to_jsonable(output),
                attributes=old.attributes | to_jsonable(attributes),
            )

    def end(self, error: BaseException | None = None) -> None:
        if self._step:
            self.update(duration=monotonic() - self._started)
            if error is not None and not isinstance(error, GeneratorExit | Skip):
                self.update(error=_error_text(error))

    def __enter__(self) -> Self:
        self._outer = PARENT_SPAN.get()
        if self.start()._step:
            PARENT_SPAN.set(self.id)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if self._step:
            PARENT_SPAN.set(self._outer)  # Not a token: a generator may end in another context than it began in.
            self.end(error)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.__exit__(kind, error, traceback)

    def __call__(self, function: F) -> F:
        return _decorated(function, self._begin[0], self._begin[1], self._begin[3])


def _error_text(error: BaseException) -> str:
    with suppress(Exception):
        return str(to_jsonable(f"{type(error).__name__}: {error}"))
    return type(error).__name__


class _Yielding:
    """The span of a generator, which is the parent of what the generator does but not of what its consumer does."""

    def __init__(self, opened: OpenSpan) -> None:
        self._span = opened.start()
        self._inside = opened.id
        self._items: list[Any] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        text = self._items and all(isinstance(item, str) for item in self._items)
        self._span.update(output="".join(self._items) if text else self._items)
        self._span.end(error)

    @contextmanager
    def resumed(self) -> Iterator[None]:
        step, outer = current_step(), PARENT_SPAN.get()
        if step is None or step is not self._span._step:  # An id means nothing in another trial.
            yield
            return
        PARENT_SPAN.set(self._inside)
        try:
            yield
        finally:
            self._inside = PARENT_SPAN.get() or self._inside
            PARENT_SPAN.set(outer)

    def noted(self, item: Any) -> Any:
        if self._span.id and len(self._items) < MAX_YIELDED:
            self._items.append(to_jsonable(item))
        return item


def _decorated(function: F, name: str, kind: str, attributes: dict[str, Any]) -> F:
    signature = functools.cache(lambda: inspect.signature(function))

    def each_call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> OpenSpan:
        arguments: dict[str, Any] = {}
        if current_step():
            with suppress(TypeError, ValueError):  # A wrong call is the function's to refuse.
                arguments = {k: v for k, v in signature().bind(*args, **kwargs).arguments.items() if k not in _OWNERS}
        return OpenSpan(name, kind, arguments, attributes)

    def traced(*args: Any, **kwargs: Any) -> Any:
        if not current_step():
            return function(*args, **kwargs)
        with each_call(args, kwargs) as opened:
            opened.set(result := function(*args, **kwargs))
            return result

    async def traced_async(*args: Any, **kwargs: Any) -> Any:
        with each_call(args, kwargs) as opened:
            opened.set(result := await function(*args, **kwargs))
            return result

    def traced_generator(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        inner = function(*args, **kwargs)
        if not current_step():
            return (yield from inner)
        resume, value = inner.send, None
        with _Yielding(each_call(args, kwargs)) as trace:
            while True:
                with trace.resumed():
                    try:
                        item = resume(value)
                    except StopIteration as stop:
                        return stop.value
                try:
                    resume, value = inner.send, (yield trace.noted(item))
                except BaseException as error:
                    resume, value = inner.throw, error

    async def traced_async_generator(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        inner = function(*args, **kwargs)
        resume, value = inner.asend, None
        with _Yielding(each_call(args, kwargs)) as trace:
            while True:
                with trace.resumed():
                    try:
                        item = await resume(value)
                    except StopAsyncIteration:
                        return
                try:
                    resume, value = inner.asend, (yield trace.noted(item))
                except BaseException as error:
                    resume, value = inner.athrow, error

    wrapper: Callable[..., Any] = traced
    if inspect.iscoroutinefunction(function):
        wrapper = traced_async
    elif inspect.isgeneratorfunction(function):
        wrapper = traced_generator
    elif inspect.isasyncgenfunction(function):
        wrapper = traced_async_generator
    return cast(F, functools.wraps(function)(wrapper))


@overload
def span(name: str, *, kind: str = "step", input: Any = None, **attributes: Any) -> OpenSpan: ...
@overload
def span(name: F, /) -> F: ...
def span(name: Any, *, kind: str = "step", input: Any = None, **attributes: Any) -> Any:
    """Time a step of the running trial, as a `with` block or as a decorator, which notes arguments and result.

    Spans nest. Give tool calls `kind="tool"`. A bare `@tk.span` takes the function's name. A generator's span lasts
    until it is exhausted or closed. Outside a trial it does nothing.
    """
    if callable(name):
        return _decorated(name, getattr(name, "__name__", type(name).__name__), kind, attributes)
    return OpenSpan(name, kind, input, attributes)
