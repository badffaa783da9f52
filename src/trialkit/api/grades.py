"""`trialkit grade`: validate a batch of manual grades, and store either all of them or none."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import ExitStack
from pathlib import Path
from typing import Any, NamedTuple

from msgspec.structs import replace

from trialkit.analysis.manual_grades import (
    clear_unknown_reviewers_grade,
    find_target_grades,
    get_own_review,
    parse_note,
    parse_review,
    with_review,
)
from trialkit.analysis.queries import FoundTrial, TrialFilter, find_trials
from trialkit.analysis.sampling import TRIAL_PREFIX
from trialkit.analysis.summary import summarise
from trialkit.api.stored_run import PathLike, StoredRun
from trialkit.errors import UsageError, quote_names
from trialkit.project.config import find_config
from trialkit.project.reviewer import parse_reviewer, resolve_reviewer
from trialkit.records.reviews import Review, is_disputed
from trialkit.records.runs import EvalInfo, Run
from trialkit.records.scores import Grade
from trialkit.records.trials import GradedTrial
from trialkit.store.added_scores import with_added_scores
from trialkit.store.database import Store
from trialkit.store.trials import TrialKey
from trialkit.tracing.clock import now
from trialkit.values.text import truncate

_MIN_ID_LENGTH = 6  # A shorter prefix, such as the case id "12", would match some trial by chance.
_MAX_REPORTED_ERRORS = 10


class GradeInput(NamedTuple):
    """One grade as a person typed it. It names its trial by id, or else by case, eval, axes and repeat."""

    grade: str
    """If it is empty, only the note changes."""
    score: str = ""
    note: str | None = None
    """If it is None, the reviewer's earlier note is kept."""
    trial: str = ""
    case: str = ""
    eval: str = ""
    axes: dict[str, Any] = {}
    repeat: int | None = None
    location: str = ""
    """The file and line that it came from, if any."""
    reviewer: str = ""
    """Who gave it, if not the reviewer of the whole batch."""


class GradingResult(NamedTuple):
    """How many grades were stored, on how many trials, and the runs whose summaries changed."""

    grades: int
    trials: int
    runs: list[StoredRun]
    notes: int
    """How many notes were stored without a grade."""
    disputed: int
    """How many of the scores that were graded are passed by one reviewer and failed by another."""


class _TrialAddress(NamedTuple):
    """Where a trial is in the store."""

    run_id: str
    key: TrialKey
    trial_id: str


def grade(
    inputs: Iterable[GradeInput],
    run: str | None = None,
    config: PathLike | None = None,
    trial_filter: TrialFilter | None = None,
    reviewer: str | None = None,
) -> GradingResult:
    """Store manual grades in the project's store. The default reviewer is git's user."""
    project = find_config(config)
    return store_grades(project.store, inputs, resolve_reviewer(reviewer, project.root), run, trial_filter)


def store_grades(
    folder: Path,
    inputs: Iterable[GradeInput],
    reviewer: str,
    run: str | None = None,
    trial_filter: TrialFilter | None = None,
) -> GradingResult:
    """Store manual grades in the store in `folder`. If any is invalid, raise UsageError and store none.

    A grade that names a case is looked up among the trials of `run` (by default the last) that match `trial_filter`.
    """
    with Store(folder) as store, ExitStack() as claims:
        batch = _GradeBatch(store, run, trial_filter or TrialFilter(), claims)
        errors = []
        for grade_input in inputs:
            try:
                batch.add(grade_input, parse_reviewer(grade_input.reviewer or reviewer))
            except UsageError as error:
                if not grade_input.location:
                    raise
                # A file's errors are reported together, so that they can be fixed in one go.
                errors.append(f"{grade_input.location}: {error}")
            if len(errors) == _MAX_REPORTED_ERRORS:
                break
        if errors:
            raise UsageError("\n".join([*errors, "No grade was stored."]))
        return batch.commit()


def grading_warnings(run: Run) -> Iterator[str]:
    """Warn about figures that were computed when the run ended, and that manual grades do not update."""
    if any(info.aggregates for info in run.evals):
        yield f"aggregates do not count manual grades until `trialkit rescore {run.id}`"


class _GradeBatch:
    """Grades that have been applied to trials in memory. Nothing is written until `commit`."""

    def __init__(self, store: Store, run: str | None, trial_filter: TrialFilter, claims: ExitStack) -> None:
        self._store = store
        self._filter = trial_filter
        self._claims = claims
        self._named_run = store.runs.get(run) if run else None
        self._claimed_runs: dict[str, Run] = {}
        self._trials_by_case: defaultdict[str, list[FoundTrial]] = defaultdict(list)
        self._graded_trials: defaultdict[str, dict[str, tuple[TrialKey, GradedTrial]]] = defaultdict(dict)
        """By run id, and then by trial id."""
        self._first_grades: dict[tuple[str, str, str], tuple[Review, str]] = {}
        """The first grade given for each trial id, measure and reviewer, with its location."""
        self._note_count = 0

    def add(self, grade_input: GradeInput, reviewer: str) -> None:
        if grade_input.trial:
            run_id, key, trial_id = self._find_by_id(grade_input.trial)
        else:
            run_id, key, trial_id = self._find_by_case(grade_input)
        info = with_added_scores(self._store, self._claim_run(run_id)).evals[key.eval]
        graded = self._graded_trials[run_id]
        result: GradedTrial | None
        if trial_id in graded:  # An earlier grade in this batch is for the same trial.
            _, result = graded[trial_id]
        else:
            result = self._store.trials.get(trial_id)
        if result is None:
            raise UsageError(f"trial {trial_id} did not finish, so it cannot be graded")

        for target in find_target_grades(info, result, grade_input.score):
            result = self._add_review(info, result, target, grade_input, reviewer)
        graded[trial_id] = (key, result)

    def _add_review(
        self, info: EvalInfo, result: GradedTrial, target: Grade, grade_input: GradeInput, reviewer: str
    ) -> GradedTrial:
        """Return the trial with a new review. What the input leaves out is copied from the reviewer's last one."""
        previous = get_own_review(result, target.measure, reviewer)
        note = previous.note if grade_input.note is None else parse_note(grade_input.note)
        if not grade_input.grade.strip() and grade_input.note is not None:
            self._note_count += 1
            return with_review(result, target, replace(previous, time=now(), note=note))

        review = replace(parse_review(info, target, grade_input.grade), reviewer=reviewer, time=now(), note=note)
        subject = (result.trial.id, target.measure, reviewer)
        first, first_location = self._first_grades.setdefault(subject, (review, grade_input.location))
        if first.value != review.value:
            where = f" at {first_location}" if first_location else ""
            raise UsageError(f'trial {result.trial.id} has another grade for "{target.measure}"{where}. Keep one.')
        if review.value is None:
            result = clear_unknown_reviewers_grade(result, target, review.time)
        return with_review(result, target, review)

    def commit(self) -> GradingResult:
        """Write the grades, and update every summary and comparison that depends on them."""
        # A `--base` run is stored as two runs, and a grade on either one changes the comparison that the head holds.
        # The heads are claimed first, so that a refusal leaves nothing half written.
        head_ids = [run.base_of or run.id for run in self._claimed_runs.values() if run.base or run.base_of]
        for head_id in head_ids:
            self._claim_run(head_id)

        updated = {}
        for run_id, graded in self._graded_trials.items():
            self._store.trials.commit(run_id, graded.values())
            run = self._claimed_runs[run_id]
            warnings = list(dict.fromkeys([*run.warnings, *grading_warnings(run)]))
            updated[run_id] = self._save_summary(replace(run, warnings=warnings))
        for head_id in dict.fromkeys(head_ids):
            from trialkit.analysis.comparison import update_stored_comparison

            head = self._store.runs.get(head_id)
            update_stored_comparison(self._store, head)
            updated[head_id] = self._save_summary(head)

        return GradingResult(
            grades=len(self._first_grades),
            trials=sum(len(graded) for graded in self._graded_trials.values()),
            runs=[run for run in updated.values() if not run.record.base_of],
            notes=self._note_count,
            disputed=self._count_disputed(),
        )

    def _count_disputed(self) -> int:
        given = {(trial_id, measure) for trial_id, measure, _ in self._first_grades}
        count = 0
        for graded in self._graded_trials.values():
            for trial_id, (_, result) in graded.items():
                for grade in result.manual_grades:
                    count += (trial_id, grade.measure) in given and is_disputed(grade.reviews)
        return count

    def _claim_run(self, run_id: str) -> Run:
        """Lock a run until the batch ends, so that no resume or other grader changes it between reading and writing."""
        if run_id not in self._claimed_runs:
            run = self._store.runs.get(run_id)
            if run.state == "running":
                raise UsageError(f"run {run_id} is still running. Grade it when it has ended.")
            self._claims.enter_context(self._store.runs.claim(run_id))
            self._claimed_runs[run_id] = run
        return self._claimed_runs[run_id]

    def _find_by_id(self, typed_id: str) -> _TrialAddress:
        prefix = typed_id.lower().removeprefix(TRIAL_PREFIX)
        run_id = self._named_run.id if self._named_run else None
        if len(prefix) >= _MIN_ID_LENGTH:
            match = self._store.trials.find(prefix, run_id)
            if match:
                return _TrialAddress(*match)
        subject = f"run {run_id} has" if run_id else "there is"
        raise UsageError(
            f'{subject} no trial "{truncate(typed_id, 40)}". '
            f"Give at least {_MIN_ID_LENGTH} characters of an id from `trialkit trials`, or name its case instead."
        )

    def _find_by_case(self, grade_input: GradeInput) -> _TrialAddress:
        run = self._named_run or self._store.runs.get("last")
        if not self._trials_by_case:
            for trial in find_trials(self._store, run, self._filter):
                self._trials_by_case[trial.case_id].append(trial)
        candidates = self._trials_by_case.get(grade_input.case, [])
        matches = [trial for trial in candidates if _is_described_by(trial, grade_input)]
        if len(matches) == 1:
            return _TrialAddress(run.id, matches[0].key, matches[0].summary.id)

        case = f'case "{truncate(grade_input.case, 80)}"'
        if matches:
            axis_columns = [f"variant.{axis}" for axis in matches[0].variant]
            raise UsageError(
                f"{case} has {len(matches)} trials. Give the trial's id, "
                f"--eval and --axis or, in a file, {quote_names(['eval', *axis_columns, 'repeat'])}."
            )
        if candidates or self._filter != TrialFilter():
            case += " of that eval, variant and repeat"
        raise UsageError(f"run {run.id} has no {case}. `trialkit trials` lists them.")

    def _save_summary(self, run: Run) -> StoredRun:
        summary = self._store.secrets.masked(summarise(self._store, run))
        self._store.runs.save(run, summary)
        return StoredRun(self._store.root, run, summary)


def _is_described_by(trial: FoundTrial, grade_input: GradeInput) -> bool:
    """Whether a trial has the eval, repeat and axis values that a grade names. Those left blank match anything."""
    if grade_input.eval and grade_input.eval != trial.eval:
        return False
    if grade_input.repeat is not None and grade_input.repeat != trial.summary.repeat:
        return False
    return TrialFilter(axis=grade_input.axes).matches_variant(trial.variant)
