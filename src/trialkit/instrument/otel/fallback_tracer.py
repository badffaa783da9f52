"""A tracer for an app that makes OpenTelemetry spans but has no provider, and perhaps no SDK, to record them."""

from collections.abc import Iterator, Mapping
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

from trialkit.instrument.otel.mirrored_spans import start_mirror

_USE_SPAN_OPTIONS = ("end_on_exit", "record_exception", "set_status_on_exception")
"""The options of `start_as_current_span` that belong to `use_span`. Each is True by default."""


class FallbackSpan(NonRecordingSpan):
    """A span that is recorded only in the trial's trace. It has the fields of an SDK span that `MirroredSpan` reads."""

    def __init__(self, name: str, context: Any, attributes: Any, start_time: int | None) -> None:
        parent_trace_id = get_current_span(context).get_span_context().trace_id
        trace_id = parent_trace_id or _generate_id(16)
        super().__init__(SpanContext(trace_id, span_id=_generate_id(8), is_remote=False))
        self.name = name
        self.attributes = dict(attributes or {})
        self.status = Status()
        self.start_time = start_time or time_ns()
        self.end_time = 0
        self._mirror = start_mirror(self, context)

    def is_recording(self) -> bool:
        return not self.end_time

    def set_attribute(self, key: str, value: Any) -> None:
        self.attributes[key] = value

    def set_attributes(self, attributes: Mapping[str, Any]) -> None:
        self.attributes.update(attributes)

    def update_name(self, name: str) -> None:
        self.name = name

    def set_status(self, status: Status | StatusCode, description: str | None = None) -> None:
        if isinstance(status, Status):
            self.status = status
        else:
            self.status = Status(status, description)

    def end(self, end_time: int | None = None) -> None:
        if self.end_time:
            return
        self.end_time = end_time or time_ns()
        mirror = self._mirror
        self._mirror = None  # The app may keep this span, which must not keep the trial in memory.
        if mirror is not None:
            mirror.end(self)

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> None:
        if isinstance(error, Exception):
            self.set_status(StatusCode.ERROR, f"{type(error).__name__}: {error}")
        self.end()


class FallbackTracer(Tracer):
    """Implements OpenTelemetry's `Tracer` with `FallbackSpan`s. Span kinds and links are ignored."""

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
        return FallbackSpan(name, context, attributes, start_time)

    @contextmanager
    def start_as_current_span(self, *args: Any, **options: Any) -> Iterator[Span]:  # type: ignore[override]
        use_span_options = {name: options.pop(name, True) for name in _USE_SPAN_OPTIONS}
        span = self.start_span(*args, **options)
        with use_span(span, **use_span_options):
            yield span


def _generate_id(size: int) -> int:
    """Return a random id of `size` bytes. Using `random` would disturb a sequence that the app may have seeded."""
    return int.from_bytes(urandom(size))
