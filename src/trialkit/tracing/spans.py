"""`tk.span`: records a part of a trial as a span, either as a `with` block or as a decorator."""

import functools
import inspect
from collections.abc import AsyncGenerator, Callable, Generator, Iterator
from contextlib import contextmanager, suppress
from time import monotonic
from types import TracebackType
from typing import Any, Self, TypeVar, cast, overload

from msgspec.structs import replace

from trialkit.errors import Skip
from trialkit.records.spans import UNATTRIBUTED_CALL, Span
from trialkit.tracing.logs import add_log
from trialkit.tracing.state import CURRENT_PURPOSE, PARENT_SPAN, Step, TrialState, current_step
from trialkit.values.jsonable import to_jsonable, to_text
from trialkit.values.signatures import read_signature

F = TypeVar("F", bound=Callable[..., Any])

MAX_SPANS = 50_000
MAX_YIELDED = 10_000
_ALWAYS_KEPT_KINDS = ("model", "tool", "scorer", "conversation", "message", UNATTRIBUTED_CALL)
"""Costs and grades depend on these spans, so they are recorded even past `MAX_SPANS`."""
_UNRECORDED_PARAMETERS = ("self", "cls")

other_tracers: list[Callable[[TrialState], int | None]] = []
"""One function for each other tracing library in use. It returns our id for that library's current span."""


def current_parent(state: TrialState) -> int | None:
    """Return the id of the innermost span around the caller, whichever tracing library opened it."""
    parent_id = PARENT_SPAN.get()
    for get_current_id in other_tracers:
        other_id = get_current_id(state)
        # Ids increase, so the innermost span has the highest.
        if other_id and (not parent_id or other_id > parent_id):
            parent_id = other_id
    return parent_id


class OpenSpan:
    """A span that has not ended. Outside a trial it records nothing."""

    def __init__(self, name: str, kind: str = "step", input: Any = None, attributes: dict[str, Any] | None = None):
        self._name = name
        self._kind = kind
        self._input = input
        self._attributes = attributes or {}
        self._step: Step | None = None
        """The fixture, eval function or scorer that the span is in. It is None unless the span is being recorded."""
        self.id = 0
        """0 unless the span is being recorded."""

    def start(self) -> Self:
        """Start the span. Unlike a `with` block, this does not make it the parent of later spans."""
        self._step = None
        self.id = 0
        step = current_step()
        if step is None:
            return self

        state = step.trial_state
        span_id = next(state.span_ids)
        if span_id == MAX_SPANS + 1:
            notice = f"[after {MAX_SPANS:,} spans, only model and tool calls, turns and scorers are kept]"
            add_log(state, "log", notice)
        if span_id > MAX_SPANS and self._kind not in _ALWAYS_KEPT_KINDS:
            return self

        # The wall clock is read before the monotonic one, so that a span never seems to end after the next one began.
        start = state.now()
        self._started = monotonic()
        self._step = step
        self.id = span_id
        state.spans[span_id] = Span(
            span_id,
            to_text(to_jsonable(self._name)),
            to_text(to_jsonable(self._kind)),
            parent=current_parent(state),
            purpose=CURRENT_PURPOSE.get(),  # Whom the work is for, such as the app or a judge.
            attempt=state.attempt,
            start=start,
            input=state.messages.deduplicate(to_jsonable(self._input)),
            attributes=state.messages.deduplicate(to_jsonable(self._attributes)),
        )
        return self

    def update(self, **fields: Any) -> None:
        """Replace fields of the recorded span. The values must already be JSON-compatible."""
        if self._step and not self._step.closed:
            state = self._step.trial_state
            state.spans[self.id] = replace(state.spans[self.id], **state.messages.deduplicate(fields))

    def set(self, output: Any = None, **attributes: Any) -> None:
        """Record the span's output, and add attributes to it."""
        if self._step and not self._step.closed:
            recorded = self._step.trial_state.spans[self.id]
            self.update(
                output=recorded.output if output is None else to_jsonable(output),
                attributes=recorded.attributes | to_jsonable(attributes),
            )

    def end(self, error: BaseException | None = None) -> None:
        if self._step:
            self.update(duration=monotonic() - self._started)
            if error is not None and not isinstance(error, GeneratorExit | Skip):
                self.update(error=_error_text(error))

    def __enter__(self) -> Self:
        self._outer_id = PARENT_SPAN.get()
        self.start()
        if self._step:
            PARENT_SPAN.set(self.id)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if self._step:
            # `reset(token)` would fail in a generator that ends in another context than the one it began in.
            PARENT_SPAN.set(self._outer_id)
            self.end(error)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.__exit__(kind, error, traceback)

    def __call__(self, function: F) -> F:
        return _decorate(function, self._name, self._kind, self._attributes)


def _error_text(error: BaseException) -> str:
    with suppress(Exception):  # The exception's `__str__` may itself raise.
        return str(to_jsonable(f"{type(error).__name__}: {error}"))
    return type(error).__name__


class _GeneratorSpan:
    """The span of a generator. It is the parent of what the generator does, but not of what its consumer does."""

    def __init__(self, span: OpenSpan) -> None:
        self._span = span.start()
        self._innermost_id = span.id
        """The innermost span that was open inside the generator when it last yielded."""
        self._items: list[Any] = []

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        is_streamed_text = self._items and all(isinstance(item, str) for item in self._items)
        self._span.update(output="".join(self._items) if is_streamed_text else self._items)
        self._span.end(error)

    @contextmanager
    def resumed(self) -> Iterator[None]:
        """Make the generator's span the current parent while the generator runs."""
        step = current_step()
        if step is None or step is not self._span._step:  # The span's id would mean nothing in another trial.
            yield
            return
        consumer_id = PARENT_SPAN.get()
        PARENT_SPAN.set(self._innermost_id)
        try:
            yield
        finally:
            self._innermost_id = PARENT_SPAN.get() or self._innermost_id
            PARENT_SPAN.set(consumer_id)

    def record_item(self, item: Any) -> None:
        if self._span.id and len(self._items) < MAX_YIELDED:
            self._items.append(to_jsonable(item))


_SpanFactory = Callable[[tuple[Any, ...], dict[str, Any]], OpenSpan]
"""Creates the span for one call of a decorated function, from the call's positional and keyword arguments."""


def _decorate(function: F, name: str, kind: str, attributes: dict[str, Any]) -> F:
    """Wrap a function so that each call is a span. The wrapper is the same kind of function as the original."""
    get_signature = functools.cache(lambda: read_signature(function))

    def create_span(args: tuple[Any, ...], kwargs: dict[str, Any]) -> OpenSpan:
        arguments: dict[str, Any] = {}
        if current_step():
            with suppress(TypeError, ValueError):  # If the arguments are wrong, the function itself will say so.
                bound = get_signature().bind(*args, **kwargs).arguments
                arguments = {key: value for key, value in bound.items() if key not in _UNRECORDED_PARAMETERS}
        return OpenSpan(name, kind, arguments, attributes)

    if inspect.iscoroutinefunction(function):
        wrapper = _wrap_async_function(function, create_span)
    elif inspect.isgeneratorfunction(function):
        wrapper = _wrap_generator(function, create_span)
    elif inspect.isasyncgenfunction(function):
        wrapper = _wrap_async_generator(function, create_span)
    else:
        wrapper = _wrap_function(function, create_span)
    return cast(F, functools.wraps(function)(wrapper))


def _wrap_function(function: Callable[..., Any], create_span: _SpanFactory) -> Callable[..., Any]:
    def traced(*args: Any, **kwargs: Any) -> Any:
        if not current_step():
            return function(*args, **kwargs)
        with create_span(args, kwargs) as call_span:
            result = function(*args, **kwargs)
            call_span.set(result)
            return result

    return traced


def _wrap_async_function(function: Callable[..., Any], create_span: _SpanFactory) -> Callable[..., Any]:
    async def traced(*args: Any, **kwargs: Any) -> Any:
        with create_span(args, kwargs) as call_span:
            result = await function(*args, **kwargs)
            call_span.set(result)
            return result

    return traced


def _wrap_generator(function: Callable[..., Any], create_span: _SpanFactory) -> Callable[..., Any]:
    def traced(*args: Any, **kwargs: Any) -> Generator[Any, Any, Any]:
        generator = function(*args, **kwargs)
        if not current_step():
            return (yield from generator)
        # This is `yield from` written out: what the consumer sends or throws is passed on to the generator.
        resume = generator.send
        received = None
        with _GeneratorSpan(create_span(args, kwargs)) as generator_span:
            while True:
                with generator_span.resumed():
                    try:
                        item = resume(received)
                    except StopIteration as stop:
                        return stop.value
                try:
                    generator_span.record_item(item)
                    received = yield item
                    resume = generator.send
                except BaseException as error:
                    received = error
                    resume = generator.throw

    return traced


def _wrap_async_generator(function: Callable[..., Any], create_span: _SpanFactory) -> Callable[..., Any]:
    async def traced(*args: Any, **kwargs: Any) -> AsyncGenerator[Any, Any]:
        generator = function(*args, **kwargs)
        resume = generator.asend
        received = None
        with _GeneratorSpan(create_span(args, kwargs)) as generator_span:
            while True:
                with generator_span.resumed():
                    try:
                        item = await resume(received)
                    except StopAsyncIteration:
                        return
                try:
                    generator_span.record_item(item)
                    received = yield item
                    resume = generator.asend
                except BaseException as error:
                    received = error
                    resume = generator.athrow

    return traced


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
        return _decorate(name, getattr(name, "__name__", type(name).__name__), kind, attributes)
    return OpenSpan(name, kind, input, attributes)
