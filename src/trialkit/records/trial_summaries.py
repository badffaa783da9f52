"""The part of a trial that statistics need. It is stored apart, so that summaries never read outputs or spans."""

from msgspec import field

from trialkit.errors import ErrorSource
from trialkit.records.outputs import Metric
from trialkit.records.spans import Purpose, spend_by_purpose
from trialkit.records.trials import GradedTrial, TrialStatus
from trialkit.records.usage import Spend
from trialkit.values.jsonable import digest
from trialkit.values.record import Record
from trialkit.values.text import truncate


class TrialSummary(Record, gc=False):
    id: str
    repeat: int = 0
    status: TrialStatus = "cancelled"
    scores: dict[str, float] = {}
    output: str | None = None
    """A digest of the output, where the function returned."""
    duration: float | None = None
    optional: tuple[str, ...] = ()
    """The scores that do not count toward the status."""
    skipped: tuple[str, ...] = ()
    """The scores that were left out on purpose."""
    scorer_errors: dict[str, str] = field(default_factory=dict, name="broken")
    """The scores whose scorers failed, with the error."""
    error: ErrorSource | None = None
    failure_causes: tuple[tuple[str, str], ...] = field(default=(), name="faults")
    metrics: dict[str, Metric] = {}
    spend: dict[Purpose, Spend] = {}


def summarize_trial(result: GradedTrial) -> TrialSummary:
    trial, status = result.trial, result.status
    scores, optional, skipped, broken = {}, [], [], {}
    for measure, grade in result.effective_grades.items():
        if grade.value is not None:
            scores[measure] = grade.value
        elif grade.error:
            broken[measure] = grade.error.type
        elif grade.source != "manual":
            skipped.append(measure)
        if not grade.required:
            optional.append(measure)
    error = result.error if status == "errored" else None
    timed = trial.ended in ("returned", "failed") and (trial.started or trial.duration)  # An import may not be.
    return TrialSummary(
        trial.id,
        trial.repeat,
        status,
        scores=scores,
        output=digest(trial.output) if trial.ended == "returned" else None,
        duration=round(trial.duration, 6) if timed else None,
        optional=tuple(optional),
        skipped=tuple(skipped),
        scorer_errors=broken,
        error=error.source if error else None,
        failure_causes=_faults(result) if status in ("failed", "errored") else (),
        metrics=trial.metrics,
        spend=spend_by_purpose(trial.spans) if trial.spans else {},
    )


def _faults(result: GradedTrial) -> tuple[tuple[str, str], ...]:
    return tuple((truncate(cause, 200), truncate(detail, 300)) for cause, detail in result.iter_failure_causes())
