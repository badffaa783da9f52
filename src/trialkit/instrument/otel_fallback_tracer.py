"""A tracer for an app that makes OpenTelemetry spans but has no provider, and perhaps no SDK, to record them."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from os import urandom
from time import time_ns
from typing import Any

from opentelemetry.trace import (
    NonRecordingSpan,
    Span,
    SpanContext,
    Status,
    StatusCode,
    Tracer,
    get_current_span,
    use_span,
)

Join = Callable[[Any, Any], Any]

_ON_LEAVING = ("end_on_exit", "record_exception", "set_status_on_exception")


class StandInSpan(NonRecordingSpan):
    def __init__(self, name: str, context: Any, attributes: Any, start_time: int | None, join: Join) -> None:
        # Not from `random`, whose sequence the app may have seeded.
        trace_id = get_current_span(context).get_span_context().trace_id or int.from_bytes(urandom(16))
        super().__init__(SpanContext(trace_id, int.from_bytes(urandom(8)), is_remote=False))
        self.name, self.attributes, self.status = name, dict(attributes or {}), Status()
        self.start_time, self.end_time = start_time or time_ns(), 0
        self._joined = join(self, context)

    def is_recording(self) -> bool:
        return not self.end_time

    def set_attribute(self, key: str, value: Any) -> None:
        self.attributes[key] = value

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        self.attributes.update(attributes)

    def update_name(self, name: str) -> None:
        self.name = name

    def set_status(self, status: Status | StatusCode, description: str | None = None) -> None:
        self.status = status if isinstance(status, Status) else Status(status, description)

    def end(self, end_time: int | None = None) -> None:
        self.end_time = self.end_time or end_time or time_ns()
        joined, self._joined = self._joined, None
        if joined:
            joined.end(self)

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if isinstance(error, Exception):
            self.set_status(StatusCode.ERROR, f"{type(error).__name__}: {error}")
        self.end()


class StandInTracer(Tracer):
    def __init__(self, join: Join) -> None:
        self._join = join

    def start_span(
        self,
        name: str,
        context: Any = None,
        kind: Any = None,
        attributes: Any = None,
        links: Any = None,
        start_time: int | None = None,
        *_: Any,
        **__: Any,
    ) -> Span:
        return StandInSpan(name, context, attributes, start_time, self._join)

    @contextmanager
    def start_as_current_span(self, *args: Any, **options: Any) -> Iterator[Span]:  # type: ignore[override]
        leaving = {name: options.pop(name, True) for name in _ON_LEAVING}
        with use_span(self.start_span(*args, **options), **leaving) as span:
            yield span
