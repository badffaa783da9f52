"""What watches the user's code in a process that runs trials."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from trialkit.config.settings import Settings
from trialkit.instrument.http import capturing
from trialkit.instrument.otel import joining_opentelemetry
from trialkit.instrument.threads import carrying_into_threads
from trialkit.tracing.awaiting import noticing_dropped_coroutines
from trialkit.tracing.background import taking_background_calls
from trialkit.tracing.logs import printing_to_trials


@contextmanager
def instruments(settings: Settings) -> Iterator[None]:
    """Entered once in each such process, after its eval files are imported, and undone when the run ends."""
    with ExitStack() as stack:
        stack.enter_context(carrying_into_threads())
        stack.enter_context(taking_background_calls(settings))
        stack.enter_context(noticing_dropped_coroutines())
        stack.enter_context(joining_opentelemetry())
        if settings.capture:
            stack.enter_context(capturing())
        if not settings.pdb:
            stack.enter_context(printing_to_trials())
        yield
