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
    trial, status = result.trial, result.status
    scores, optional, skipped, broken = {}, [], [], {}
    for measure, grade in result.standing.items():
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
    return Brief(
        trial.id,
        trial.repeat,
        status,
        scores=scores,
        output=digest(trial.output) if trial.ended == "returned" else None,
        duration=round(trial.duration, 6) if timed else None,
        optional=tuple(optional),
        skipped=tuple(skipped),
        broken=broken,
        error=error.source if error else None,
        faults=_faults(result) if status in ("failed", "errored") else (),
        metrics=trial.metrics,
        spend=spend_by_purpose(trial.spans) if trial.spans else {},
    )


def _faults(result: Result) -> tuple[tuple[str, str], ...]:
    return tuple((clip(cause, 200), clip(detail, 300)) for cause, detail in result.faults())
