"""Installs all of the patches that watch the app's code, in a process that runs trials."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from trialkit.config.settings import Settings
from trialkit.instrument.http.capture import capture_http
from trialkit.instrument.otel.capture import capture_opentelemetry
from trialkit.instrument.threads import propagate_to_threads
from trialkit.tracing.awaiting import detect_dropped_coroutines
from trialkit.tracing.background import capture_background_calls
from trialkit.tracing.logs import capture_printed_output


@contextmanager
def install_instrumentation(settings: Settings) -> Iterator[None]:
    """Install the patches for the length of a run. Enter this once in a process, after importing its eval files."""
    with ExitStack() as stack:
        stack.enter_context(propagate_to_threads())
        stack.enter_context(capture_background_calls(settings))
        stack.enter_context(detect_dropped_coroutines())
        stack.enter_context(capture_opentelemetry())
        if settings.capture:
            stack.enter_context(capture_http())
        if not settings.pdb:
            stack.enter_context(capture_printed_output())
        yield
