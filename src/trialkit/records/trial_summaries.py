"""The part of a trial that statistics need. It is stored apart, so that summaries never read outputs or spans."""

from msgspec import field

from trialkit.errors import ErrorSource
from trialkit.records.outputs import Metric
from trialkit.records.spans import Purpose, Span, spend_by_purpose
from trialkit.records.stop_reasons import NOT_ATTEMPTED, PROVIDER_ERROR, SUBMITTED, read_stop_reason
from trialkit.records.trials import GradedTrial, TrialStatus
from trialkit.records.usage import Spend
from trialkit.values.jsonable import digest
from trialkit.values.record import Record
from trialkit.values.text import truncate


class TrialSummary(Record, gc=False):
    """A trial's status and figures. Where a field has `name=`, that is the key under which it is stored."""

    id: str
    repeat: int = 0
    status: TrialStatus = "cancelled"
    scores: dict[str, float] = {}
    output: str | None = None
    """A digest of the output, or None if the eval's function did not return."""
    duration: float | None = None
    """In seconds, or None if the eval's function errored, was skipped or was not timed."""
    optional: tuple[str, ...] = ()
    """The scores that do not count toward the status."""
    skipped: tuple[str, ...] = ()
    """The scores that were left out on purpose."""
    scorer_errors: dict[str, str] = field(default_factory=dict, name="broken")
    """For each score whose scorer raised an exception, the name of the exception's class."""
    error: ErrorSource | None = None
    """The source of the error, if the trial errored."""
    failure_causes: tuple[tuple[str, str], ...] = field(default=(), name="faults")
    """The pairs of cause and detail from `GradedTrial.iter_failure_causes`, shortened."""
    metrics: dict[str, Metric] = {}
    spend: dict[Purpose, Spend] = {}
    stop: str = ""
    """In a benchmark, why the agent stopped."""
    replayed_function: bool = False
    """Whether one of the app's `tk.cached` calls was replayed, so that `duration` leaves out its time."""

    @property
    def reported_scores(self) -> dict[str, float]:
        """The scores that means are taken over.

        An attempt that the provider cut short has no `submitted` score, so gates treat it as unknown. A mean counts it
        as 0, as the pass rate does an error, so that an outage can never raise the share.
        """
        if self.stop == PROVIDER_ERROR:
            return {SUBMITTED: 0.0} | self.scores
        return self.scores


def summarize_trial(result: GradedTrial) -> TrialSummary:
    trial = result.trial
    status = result.status

    scores = {}
    scorer_errors = {}
    skipped = []
    optional = []
    for measure, grade in result.effective_grades.items():
        if grade.value is not None:
            scores[measure] = grade.value
        elif grade.error:
            scorer_errors[measure] = grade.error.type
        elif grade.source != "manual":  # A manual grade with no value is still due. It was not skipped.
            skipped.append(measure)
        if not grade.required:
            optional.append(measure)

    # Scorers do not run on a trial that errored, but it may still be known whether its agent submitted.
    stop = read_stop_reason(trial)
    if stop == PROVIDER_ERROR:
        scores.pop(SUBMITTED, None)
    elif stop and stop != NOT_ATTEMPTED and trial.ended == "errored":
        scores[SUBMITTED] = float(stop == SUBMITTED)
        optional.append(SUBMITTED)

    error = result.error if status == "errored" else None
    has_timing = trial.started or trial.duration  # An imported trial may have none.
    has_duration = has_timing and trial.ended in ("returned", "failed")
    return TrialSummary(
        id=trial.id,
        repeat=trial.repeat,
        status=status,
        scores=scores,
        output=digest(trial.output) if trial.ended == "returned" else None,
        duration=round(trial.duration, 6) if has_duration else None,
        optional=tuple(optional),
        skipped=tuple(skipped),
        scorer_errors=scorer_errors,
        error=error.source if error else None,
        failure_causes=_shorten_failure_causes(result) if status in ("failed", "errored") else (),
        metrics=trial.metrics,
        spend=spend_by_purpose(trial.spans) if trial.spans else {},
        stop=stop,
        replayed_function=any(map(_is_replayed_app_function, trial.spans)),
    )


def _is_replayed_app_function(span: Span) -> bool:
    return span.kind == "cached" and span.purpose in ("system", "setup") and bool(span.attributes.get("cached"))


def _shorten_failure_causes(result: GradedTrial) -> tuple[tuple[str, str], ...]:
    return tuple((truncate(cause, 200), truncate(detail, 300)) for cause, detail in result.iter_failure_causes())
