"""The part of a trial that statistics need. It is stored apart, so that summaries never read outputs or spans."""

from trialkit.core.errors import Source
from trialkit.core.outputs import Metric
from trialkit.core.record import Record
from trialkit.core.spans import Purpose, spend_by_purpose
from trialkit.core.text import clip
from trialkit.core.trials import Result, Status
from trialkit.core.usage import Spend
from trialkit.core.values import digest


class Brief(Record, gc=False):
    id: str
    repeat: int = 0
    status: Status = "cancelled"
    scores: dict[str, float] = {}
    output: str | None = None
    """A digest of the output, where the function returned."""
    duration: float | None = None
    optional: tuple[str, ...] = ()
    """The scores that do not count toward the status."""
    skipped: tuple[str, ...] = ()
    """The scores that were left out on purpose."""
    broken: dict[str, str] = {}
    """The scores whose scorers failed, with the error."""
    error: Source | None = None
    faults: tuple[tuple[str, str], ...] = ()
    metrics: dict[str, Metric] = {}
    spend: dict[Purpose, Spend] = {}


def brief_of(result: Result) -> Brief:
    trial, status, grades = result.trial, result.status, result.standing
    valueless = {measure: grade for measure, grade in grades.items() if grade.value is None}
    error = result.error if status == "errored" else None
    timed = trial.ended in ("returned", "failed") and bool(trial.started or trial.duration)  # An import may not be.
    faults = result.faults() if status in ("failed", "errored") else ()
    return Brief(
        trial.id,
        trial.repeat,
        status,
        scores={measure: grade.value for measure, grade in grades.items() if grade.value is not None},
        output=digest(trial.output) if trial.ended == "returned" else None,
        duration=round(trial.duration, 6) if timed else None,
        optional=tuple(measure for measure, grade in grades.items() if not grade.required),
        skipped=tuple(m for m, grade in valueless.items() if not grade.error and grade.source != "manual"),
        broken={measure: grade.error.type for measure, grade in valueless.items() if grade.error},
        error=error.source if error else None,
        faults=tuple((clip(cause, 200), clip(detail, 300)) for cause, detail in faults),
        metrics=trial.metrics,
        spend=spend_by_purpose(trial.spans),
    )
