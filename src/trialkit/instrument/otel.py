"""Joins the app's OpenTelemetry spans to the running trial's trace. It imports OpenTelemetry only after the app has."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from trialkit.tracing.patching import patched, when_imported
from trialkit.tracing.state import current_step


@contextmanager
def joining_opentelemetry() -> Iterator[None]:
    """Watch every provider's spans, and leave their processors and exporters as they are."""

    def watch_sdk(sdk: Any) -> None:
        from trialkit.instrument.otel_spans import join

        start, end = sdk.Span.start, sdk.Span.end

        def starting(span: Any, start_time: int | None = None, parent_context: Any = None) -> None:
            start(span, start_time, parent_context)
            span._trialkit = join(span, parent_context)

        def ending(span: Any, end_time: int | None = None) -> None:
            end(span, end_time)
            if joined := vars(span).pop("_trialkit", None):
                joined.end(span)

        stack.enter_context(patched(sdk.Span, "start", starting))
        stack.enter_context(patched(sdk.Span, "end", ending))

    def watch_api(api: Any) -> None:
        """Setting a provider would take the app's one chance to set its own, so its idle tracers borrow ours."""
        from trialkit.instrument.otel_fallback_tracer import StandInTracer
        from trialkit.instrument.otel_spans import join, our_id
        from trialkit.tracing.spans import other_tracers

        chosen, ours = api.ProxyTracer._tracer.fget, StandInTracer(join)

        def tracer(proxy: Any) -> Any:
            theirs = chosen(proxy)
            return ours if theirs is proxy._noop_tracer and current_step() else theirs

        stack.enter_context(patched(api.ProxyTracer, "_tracer", property(tracer)))
        other_tracers.append(our_id)
        stack.callback(other_tracers.remove, our_id)

    with ExitStack() as stack:
        stack.enter_context(when_imported("opentelemetry.trace", watch_api))
        stack.enter_context(when_imported("opentelemetry.sdk.trace", watch_sdk))
        yield
