"""`tk.span`."""

import functools
import inspect
from collections.abc import Callable
from time import monotonic
from types import TracebackType
from typing import Any, Self, TypeVar, cast

from msgspec.structs import replace

from trialkit.core.spans import Span
from trialkit.core.values import plain
from trialkit.tracing.running import PARENT, PURPOSE, Step, open_step

F = TypeVar("F", bound=Callable[..., Any])


class OpenSpan:
    """A span that has not ended. Outside a trial it records nothing."""

    def __init__(self, name: str, kind: str = "step", input: Any = None, attributes: dict[str, Any] | None = None):
        self._begin = (name, kind, input, attributes or {})
        self._step: Step | None = None
        self.id = 0

    def start(self) -> Self:
        """Begin without becoming the parent of later spans, as a `with` block would."""
        self._step = step = open_step()
        if step:
            name, kind, input, attributes = self._begin
            running = step.running
            self.id, self._started = next(running.span_ids), monotonic()
            running.spans[self.id] = Span(
                self.id,
                plain(str(name)),
                plain(str(kind)),
                parent=PARENT.get(),
                purpose=PURPOSE.get(),
                attempt=running.attempt,
                start=running.now(),
                input=plain(input),
                attributes=plain(attributes),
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
                output=old.output if output is None else plain(output), attributes=old.attributes | plain(attributes)
            )

    def end(self, error: BaseException | None = None) -> None:
        if self._step:
            self.update(duration=monotonic() - self._started)
            if error:
                self.update(error=plain(f"{type(error).__name__}: {error}"))

    def __enter__(self) -> Self:
        self._outer = PARENT.get()
        if self.start()._step:
            PARENT.set(self.id)
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        if self._step:
            PARENT.set(self._outer)  # Not a token: a generator may end in another context than it began in.
            self.end(error)

    async def __aenter__(self) -> Self:
        return self.__enter__()

    async def __aexit__(self, kind: object, error: BaseException | None, traceback: TracebackType | None) -> None:
        self.__exit__(kind, error, traceback)

    def __call__(self, function: F) -> F:
        name, kind, _, attributes = self._begin
        signature = inspect.signature(function)

        def each_call(args: tuple[Any, ...], kwargs: dict[str, Any]) -> OpenSpan:
            arguments = dict(signature.bind(*args, **kwargs).arguments) if open_step() else {}
            arguments.pop("self", None)
            return OpenSpan(name, kind, arguments, attributes)

        def traced(*args: Any, **kwargs: Any) -> Any:
            with each_call(args, kwargs) as opened:
                opened.set(result := function(*args, **kwargs))
                return result

        async def traced_async(*args: Any, **kwargs: Any) -> Any:
            with each_call(args, kwargs) as opened:
                opened.set(result := await function(*args, **kwargs))
                return result

        return cast(F, functools.wraps(function)(traced_async if inspect.iscoroutinefunction(function) else traced))


def span(name: str, *, kind: str = "step", input: Any = None, **attributes: Any) -> OpenSpan:
    """Time a step of the running trial, as a `with` block or as a decorator, which notes arguments and result.

    Spans nest. Give tool calls `kind="tool"`. Outside a trial it does nothing.
    """
    return OpenSpan(name, kind, input, attributes)
