"""The object that an eval or a scorer receives for its `trial` parameter."""

from typing import Any

from msgspec.structs import astuple

from trialkit.records.cases import Variant
from trialkit.records.spans import UNATTRIBUTED_CALL, UNATTRIBUTED_CALL_ADVICE, spend_by_purpose
from trialkit.records.transcripts import Transcript
from trialkit.records.usage import Cost, IncompleteUsage, Spend, Usage
from trialkit.tracing.manual_calls import count_manual_calls
from trialkit.tracing.queries import Spans
from trialkit.tracing.state import TrialState
from trialkit.tracing.traceparent import issue_traceparent
from trialkit.values.jsonable import copy_jsonable


class TrialView:
    """The running trial. It shows a scorer the same things in a run and in a rescore."""

    def __init__(self, state: TrialState) -> None:
        self._state = state
        self.id: str = state.job.id
        self.case_id: str = state.job.case.id
        self.repeat: int = state.job.repeat
        """Counted from 0."""
        self.duration: float | None = None
        """Seconds that the function took, once it has returned."""
        self.scores: dict[str, float] = {}
        """What the scorers before this one gave. A score that was skipped, or whose scorer failed, is absent."""

    @property
    def variant(self) -> Variant:
        """The label of each axis."""
        return dict(copy_jsonable(self._state.job.variant))

    @property
    def traceparent(self) -> str:
        """A `traceparent` header for a service behind a shared gateway, whose model calls then belong to this trial."""
        return issue_traceparent()

    @property
    def spans(self) -> Spans:
        """The system's own trace, in its last attempt."""
        state = self._state
        spans = list(state.spans.values())
        return Spans(span for span in spans if span.attempt == state.attempt and span.purpose == "system")

    @property
    def calls(self) -> Spans:
        """The system's model calls."""
        return self.spans.where(kind="model")

    @property
    def transcript(self) -> Transcript:
        """The trial's conversation or, if it held none, one that is built from its model calls and tool spans."""
        from trialkit.records.span_transcripts import build_transcript

        count_manual_calls(self._state, ended_only=True)
        return build_transcript(self.spans)

    @property
    def usage(self) -> Usage:
        """If any call has no token counts, reading a count of tokens raises ValueError."""
        spend = self._spend()
        if spend.uncounted_calls:
            return IncompleteUsage(*astuple(spend.usage))
        return spend.usage

    @property
    def cost(self) -> Cost:
        """What the system's calls cost when they were first made, even if this run replayed them from the cache."""
        return self._spend().first_cost

    def _spend(self) -> Spend:
        if any(span.kind == UNATTRIBUTED_CALL for span in self.spans):
            raise ValueError(f"this trial's usage and cost are unknown: {UNATTRIBUTED_CALL_ADVICE}")
        count_manual_calls(self._state, ended_only=True)
        return spend_by_purpose(self.spans).get("system", Spend())

    @property
    def outputs(self) -> dict[str, Any]:
        """What `tk.record` has recorded."""
        return {name: copy_jsonable(output.value) for name, output in self._state.outputs.items()}

    @property
    def metrics(self) -> dict[str, float]:
        return {name: metric.value for name, metric in self._state.metrics.items()}
