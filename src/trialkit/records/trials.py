"""A trial: the job that asks for it, what happened, and the status that follows."""

from collections.abc import Iterable
from typing import Any, Literal, get_args

from msgspec import field

from trialkit.masking.reversible import Mask
from trialkit.records.cases import Case, Variant
from trialkit.records.failures import Failure
from trialkit.records.outputs import Attachment, Check, Log, Metric, Output
from trialkit.records.scores import Grade
from trialkit.records.spans import Purpose, Span
from trialkit.values.jsonable import digest
from trialkit.values.record import Record

TrialStatus = Literal["passed", "failed", "errored", "unscored", "skipped", "cancelled"]
TRIAL_STATUSES: tuple[TrialStatus, ...] = get_args(TrialStatus)


class Trial(Record):
    """What happened when the system ran. Its grades stand apart, so that it can be graded again."""

    id: str
    eval: str
    case: str
    variant: Variant = {}
    repeat: int = 0
    purpose: Purpose = "system"
    ended: Literal["returned", "failed", "errored", "skipped", "cancelled"] = "cancelled"
    """Only a trial that returned has an output to score."""
    output: Any = None
    reason: str = ""
    """Why it failed or was skipped before it could return."""
    error: Failure | None = None
    """What it raised or, if it returned all the same, an outside fault that it met and did not recover from."""
    retried_errors: tuple[Failure, ...] = field(default=(), name="tries")
    """How earlier tries of the function, or of a scorer, ended."""
    attempt: int = 0
    started: float = 0.0
    duration: float = 0.0
    """Seconds in the eval's function, less the time that trialkit made it wait."""
    checks: tuple[Check, ...] = ()
    metrics: dict[str, Metric] = {}
    outputs: dict[str, Output] = {}
    attachments: dict[str, Attachment] = {}
    spans: tuple[Span, ...] = ()
    logs: tuple[Log, ...] = ()
    masks: dict[str, tuple[Mask, ...]] = {}
    """For each of `SCORED_FIELDS` that holds `[masked]`, what each mask in it stands for."""


SCORED_FIELDS: dict[str, Any] = {
    "output": Any,
    "variant": Variant,
    "spans": tuple[Span, ...],
    "outputs": dict[str, Output],
}
"""The fields of a trial whose text a scorer can read, with their types."""


class GradedTrial(Record):
    trial: Trial
    grades: tuple[Grade, ...] = ()

    @property
    def effective_grades(self) -> dict[str, Grade]:
        """The grade that counts for each measure: a manual one overrides a computed one."""
        if len(self.grades) == 1:
            return {self.grades[0].measure: self.grades[0]}
        ordered = sorted(self.grades, key=lambda grade: grade.source == "manual")
        return {grade.measure: grade for grade in ordered}

    @property
    def manual_grades(self) -> tuple[Grade, ...]:
        return tuple(grade for grade in self.grades if grade.source == "manual" and grade.value is not None)

    @property
    def status(self) -> TrialStatus:
        trial = self.trial
        if trial.ended in ("errored", "cancelled"):
            return trial.ended
        judged, failed = bool(trial.checks), trial.ended == "failed"
        required = broken = due = False
        for check in trial.checks:
            failed |= not check.passed
        for grade in self.grades if len(self.grades) < 2 else self.effective_grades.values():
            if grade.required:
                required = True
                judged |= grade.passed is not None
                failed |= grade.passed is False
                broken |= grade.error is not None
                due |= grade.source == "manual" and grade.value is None
        if failed:
            return "errored" if trial.error else "failed"
        if trial.ended == "skipped":
            return "skipped"
        if broken:
            return "errored"
        return "passed" if not due and (judged or (trial.output is None and not required)) else "unscored"

    @property
    def error(self) -> Failure | None:
        """Why the trial errored, if it did."""
        if self.status != "errored":
            return None
        return self.trial.error or next(g.error for g in self.effective_grades.values() if g.required and g.error)

    def iter_failure_causes(self) -> Iterable[tuple[str, str]]:
        """Each cause that kept the trial from passing, with its particulars."""
        trial = self.trial
        if error := self.error:
            what = f"raised {error.type}" if error.source == "system" else f"{error.source} error: {error.type}"
            yield " at ".join(filter(None, [what, error.where])), error.message
            return
        if trial.ended == "failed" and trial.reason:
            cause, _, particulars = trial.reason.partition(": ")
            yield cause, particulars
        yield from ((f"check failed: {check.name}", check.reason) for check in trial.checks if not check.passed)
        for measure, grade in self.effective_grades.items():
            if grade.required and grade.passed is False:
                yield f"score failed: {measure}", grade.reason
            elif grade.required and grade.error:
                yield f"scorer {measure} raised {grade.error.type}", grade.error.message


class Job(Record):
    """Asks for one trial. It holds only data, so it can run anywhere."""

    id: str
    eval: str
    case: Case
    variant: Variant = {}
    repeat: int = 0
    purpose: Purpose = "system"
    score: bool = True
    """False runs the function alone, for other scorers to grade."""
    previous: Trial | None = None
    """A stored trial. If it errored and `again` is set, it runs again; otherwise it is only scored."""
    rerun: bool = False
    manual: tuple[Grade, ...] = ()
    """Grades that people gave the earlier trial, which still stand."""
    masked: tuple[str, ...] = ()
    """The parameters that no scorer can be given, since a secret in their stored values could not be restored."""
    revision: str = ""
    """Under `--base`, identifies the code of the side that runs the job."""

    def new_trial(self, started: float = 0.0) -> Trial:
        """The trial as it stands until it has run: cancelled."""
        return Trial(self.id, self.eval, self.case.id, self.variant, self.repeat, self.purpose, started=started)


def trial_id(run: str, eval: str, case: str, variant: Variant, repeat: int, purpose: Purpose = "system") -> str:
    """The same trial always gets the same id, which makes storing it idempotent."""
    return digest([run, eval, case, variant, repeat, purpose])
