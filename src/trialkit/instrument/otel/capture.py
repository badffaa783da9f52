"""Patches OpenTelemetry so that the app's spans are mirrored in the running trial's trace.

trialkit never imports OpenTelemetry first: each patch is applied when the app imports the module. The app's own span
processors and exporters are left as they are.
"""

import functools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from trialkit.tracing.patching import patched, when_imported
from trialkit.tracing.state import current_step


@contextmanager
def capture_opentelemetry() -> Iterator[None]:
    """Mirror the OpenTelemetry spans that trials make inside the block, whichever tracer provider they use."""
    with ExitStack() as patches:
        patches.enter_context(when_imported("opentelemetry.trace", functools.partial(_patch_api, patches)))
        patches.enter_context(when_imported("opentelemetry.sdk.trace", functools.partial(_patch_sdk, patches)))
        yield


def _patch_sdk(patches: ExitStack, sdk: Any) -> None:
    """Mirror each span of the SDK from its start to its end."""
    from trialkit.instrument.otel.mirrored_spans import start_mirror

    original_start = sdk.Span.start
    original_end = sdk.Span.end

    def start(span: Any, start_time: int | None = None, parent_context: Any = None) -> None:
        original_start(span, start_time, parent_context)
        span._trialkit = start_mirror(span, parent_context)

    def end(span: Any, end_time: int | None = None) -> None:
        original_end(span, end_time)
        mirror = vars(span).pop("_trialkit", None)
        if mirror is not None:
            mirror.end(span)

    patches.enter_context(patched(sdk.Span, "start", start))
    patches.enter_context(patched(sdk.Span, "end", end))


def _patch_api(patches: ExitStack, api: Any) -> None:
    """Record the spans of an app that has set no tracer provider.

    The global provider can be set only once, and that must be left to the app. Until it does, its tracers are proxies
    that delegate to a no-op tracer. During a trial, they delegate to ours instead.
    """
    from trialkit.instrument.otel.fallback_tracer import FallbackTracer
    from trialkit.instrument.otel.mirrored_spans import find_current_mirror_id
    from trialkit.tracing.spans import other_tracers

    get_original_tracer = api.ProxyTracer._tracer.fget
    fallback_tracer = FallbackTracer()

    def get_tracer(proxy: Any) -> Any:
        tracer = get_original_tracer(proxy)
        if tracer is proxy._noop_tracer and current_step():
            return fallback_tracer
        return tracer

    patches.enter_context(patched(api.ProxyTracer, "_tracer", property(get_tracer)))

    # This lets trialkit's own spans nest under the current OpenTelemetry span.
    other_tracers.append(find_current_mirror_id)
    patches.callback(other_tracers.remove, find_current_mirror_id)
