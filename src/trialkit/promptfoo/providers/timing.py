"""Times a call to a provider that is an app."""

from time import monotonic

from trialkit.tracing.state import current_step


class Stopwatch:
    """Measures latency as a user of the app would meet it.

    Waits that trialkit imposes, as for a rate limit, do not count. A model call that the cache replays counts for as
    long as it first took, so a replay cannot pass a latency assertion that the real call failed.
    """

    def __init__(self) -> None:
        self._step = current_step()
        self._earlier_spans = set(self._step.trial_state.spans) if self._step else set()
        self._started = self._now()

    def read_milliseconds(self) -> int:
        seconds = self._now() - self._started
        if self._step:
            for span_id, span in self._step.trial_state.spans.copy().items():
                if span_id not in self._earlier_spans and span.call and span.call.cached:
                    seconds += span.call.seconds or 0
        return round(seconds * 1000)

    def _now(self) -> float:
        return self._step.elapsed() if self._step else monotonic()
