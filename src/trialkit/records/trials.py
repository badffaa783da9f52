"""A trial: the job that asks for it, what happened, and the status that follows."""

from collections.abc import Iterable
from typing import Any, Literal, get_args

from msgspec import field
from msgspec.structs import replace

from trialkit.masking.reversible import Mask
from trialkit.records.cases import Case, Variant
from trialkit.records.failures import Failure
from trialkit.records.outputs import Attachment, Check, Log, Metric, Output
from trialkit.records.packed_spans import PackedSpans, pack_spans, unpack_spans
from trialkit.records.scores import Grade
from trialkit.records.spans import Purpose, Span
from trialkit.values.jsonable import digest
from trialkit.values.record import Record

TrialStatus = Literal["passed", "failed", "errored", "unscored", "skipped", "cancelled"]
TRIAL_STATUSES: tuple[TrialStatus, ...] = get_args(TrialStatus)


class Trial(Record):
    """One execution of an eval on one case and variant. Grades are kept apart, so that it can be scored again."""

    id: str
    eval: str
    case: str
    """The case's id."""
    variant: Variant = {}
    repeat: int = 0
    """Which repetition of the case this is, counting from 0."""
    purpose: Purpose = "system"
    ended: Literal["returned", "failed", "errored", "skipped", "cancelled"] = "cancelled"
    """How the eval's function ended. Only a trial that returned has an output to score."""
    output: Any = None
    reason: str = ""
    """Why it failed or was skipped before it could return."""
    error: Failure | None = None
    """The exception that it raised. If it returned, an external error that it met and did not recover from."""
    retried_errors: tuple[Failure, ...] = field(default=(), name="tries")
    """The errors that ended earlier attempts of the function, or of a scorer."""
    attempt: int = 0
    """The number of the attempt that gave this result, counting from 0."""
    started: float = 0.0
    """Seconds since the epoch."""
    duration: float = 0.0
    """Seconds in the eval's function, less the time that trialkit made it wait."""
    checks: tuple[Check, ...] = ()
    metrics: dict[str, Metric] = {}
    outputs: dict[str, Output] = {}
    attachments: dict[str, Attachment] = {}
    spans: tuple[Span, ...] = ()
    logs: tuple[Log, ...] = ()
    masks: dict[str, tuple[Mask, ...]] = {}
    """For each of `SCORED_FIELDS` in which secrets were replaced by `[masked]`, how to restore them for a rescore."""
    packed_spans: PackedSpans | None = None
    """Takes the place of `spans` while a long trace is being stored or sent. It is None at all other times."""


def pack_trial(trial: Trial) -> Trial:
    """Return the trial in the form to encode, in which a long trace has each of its messages once."""
    packed = pack_spans(trial.spans)
    if packed is None:
        return trial
    return replace(trial, spans=(), packed_spans=packed)


def unpack_trial(trial: Trial) -> Trial:
    """Undo `pack_trial`. Raises `MissingMessage` if the trace is damaged."""
    if trial.packed_spans is None:
        return trial
    return replace(trial, spans=unpack_spans(trial.packed_spans), packed_spans=None)


SCORED_FIELDS: dict[str, Any] = {
    "output": Any,
    "variant": Variant,
    "spans": tuple[Span, ...],
    "outputs": dict[str, Output],
}
"""The fields of a trial whose text a scorer can read, with their types."""


class GradedTrial(Record):
    """A trial together with its grades."""

    trial: Trial
    grades: tuple[Grade, ...] = ()

    @property
    def effective_grades(self) -> dict[str, Grade]:
        """The grade that counts for each measure. A manual grade overrides a computed one. No partial one counts."""
        if len(self.grades) == 1 and not self.grades[0].partial:  # The usual case, which needs no sorting.
            return {self.grades[0].measure: self.grades[0]}
        effective = {}
        for grade in sorted(self.grades, key=lambda grade: grade.source == "manual"):
            is_only_notes = grade.source == "manual" and grade.value is None and grade.measure in effective
            if not grade.partial and not is_only_notes:
                effective[grade.measure] = grade
        return effective

    @property
    def shown_grades(self) -> list[Grade]:
        """The grades to list. Notes on a computed score are left out, as they would look like a grade that is due."""
        computed = {grade.measure for grade in self.grades if grade.source != "manual"}
        return [
            grade
            for grade in self.grades
            if grade.source != "manual" or grade.value is not None or grade.measure not in computed
        ]

    @property
    def partial_scores(self) -> dict[str, float]:
        """The scores of the transcript that a crash or a timeout cut short."""
        return {grade.measure: grade.value for grade in self.grades if grade.partial and grade.value is not None}

    @property
    def manual_grades(self) -> tuple[Grade, ...]:
        """The manual grades that have a review, even if it is only a note."""
        return tuple(grade for grade in self.grades if grade.all_reviews)

    @property
    def status(self) -> TrialStatus:
        """The status that follows from how the trial ended, its checks and its required grades."""
        trial = self.trial
        if trial.ended in ("errored", "cancelled"):
            return trial.ended

        has_verdict = bool(trial.checks)
        has_failure = trial.ended == "failed"
        for check in trial.checks:
            has_failure |= not check.passed

        has_required_grade = False
        has_scorer_error = False
        awaits_manual_grade = False
        # This runs several times for each trial. With a single grade, nothing can be overridden.
        grades = self.grades if len(self.grades) < 2 else self.effective_grades.values()
        for grade in grades:
            if grade.required:
                has_required_grade = True
                has_verdict |= grade.passed is not None
                has_failure |= grade.passed is False
                has_scorer_error |= grade.error is not None
                awaits_manual_grade |= grade.source == "manual" and grade.value is None

        if has_failure:
            # If the app met an external error, the failure may not be its fault.
            return "errored" if trial.error else "failed"
        if trial.ended == "skipped":
            return "skipped"
        if has_scorer_error:
            return "errored"
        if awaits_manual_grade:
            return "unscored"
        if has_verdict:
            return "passed"
        # Like a pytest test, an eval that returns nothing and has no scorers passes by not raising.
        if trial.output is None and not has_required_grade:
            return "passed"
        return "unscored"

    @property
    def error(self) -> Failure | None:
        """Why the trial errored, or None if it did not."""
        if self.status != "errored":
            return None
        if self.trial.error:
            return self.trial.error
        return next(grade.error for grade in self.effective_grades.values() if grade.required and grade.error)

    def iter_failure_causes(self) -> Iterable[tuple[str, str]]:
        """Yield a cause and a detail for each thing that kept the trial from passing. Reports group trials by cause."""
        error = self.error
        if error:
            yield _describe_error_cause(error), error.message
            return

        trial = self.trial
        if trial.ended == "failed" and trial.reason:
            cause, _, detail = trial.reason.partition(": ")
            yield cause, detail
        for check in trial.checks:
            if not check.passed:
                yield f"check failed: {check.name}", check.reason
        for measure, grade in self.effective_grades.items():
            if grade.required and grade.passed is False:
                yield f"score failed: {measure}", grade.reason
            elif grade.required and grade.error:
                raised = grade.error.shown_type or "an error"
                yield f"scorer {measure} raised {raised}", grade.error.message


def pack_result(result: GradedTrial) -> GradedTrial:
    """Apply `pack_trial` to a result's trial."""
    trial = pack_trial(result.trial)
    return result if trial is result.trial else replace(result, trial=trial)


def unpack_result(result: GradedTrial) -> GradedTrial:
    """Apply `unpack_trial` to a result's trial."""
    trial = unpack_trial(result.trial)
    return result if trial is result.trial else replace(result, trial=trial)


def _describe_error_cause(error: Failure) -> str:
    cause = f"{error.source} error"
    if error.shown_type:
        cause += f": {error.shown_type}"
    if error.source == "system":
        cause = f"raised {error.type}"
    if error.where:
        cause += f" at {error.where}"
    return cause


class Job(Record):
    """A request to run or to score one trial. It holds only data, so it can be sent to any worker."""

    id: str
    """The id that the trial will have."""
    eval: str
    case: Case
    variant: Variant = {}
    repeat: int = 0
    purpose: Purpose = "system"
    score: bool = True
    """If False, only the eval's function runs, and the output is scored elsewhere."""
    previous: Trial | None = None
    """The stored result of this trial, if it has run before. Unless `rerun` is set, the job only scores it."""
    rerun: bool = False
    """Whether to run the function again, because `previous` errored."""
    verify: bool = False
    """Whether to call the eval's function, so that it runs its tests again on the work of `previous`."""
    manual: tuple[Grade, ...] = ()
    """The grades that people gave `previous`, which still apply."""
    masked: tuple[str, ...] = ()
    """The parameters that no scorer can be given, since a secret in their stored values could not be restored."""
    revision: str = ""
    """Under `--base`, identifies the code of the side that runs the job."""

    def new_trial(self, started: float = 0.0) -> Trial:
        """Return the record of this job's trial before it has run. It counts as cancelled until it is replaced."""
        return Trial(self.id, self.eval, self.case.id, self.variant, self.repeat, self.purpose, started=started)


def trial_id(run: str, eval: str, case: str, variant: Variant, repeat: int, purpose: Purpose = "system") -> str:
    """Return a trial's id. The same trial always gets the same id, so storing it twice does no harm."""
    return digest([run, eval, case, variant, repeat, purpose])
