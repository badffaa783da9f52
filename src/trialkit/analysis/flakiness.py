"""Finds flaky cases, which both pass and fail with nothing changed: among repeats, or over runs of the same code."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from trialkit.analysis.manual_grades import get_computed_grades
from trialkit.errors import APP_ERROR_SOURCES
from trialkit.records.cases import Variant
from trialkit.records.runs import EvalInfo, Run
from trialkit.records.trial_summaries import TrialSummary
from trialkit.records.trials import GradedTrial
from trialkit.store.database import Store
from trialkit.values.jsonable import canonical_json
from trialkit.values.record import Record

_EVAL_IDENTITY_FIELDS = ("name", "file", "digest", "scorers", "grading", "timeout", "sandbox")


class FlakyCase(Record, omit_defaults=False):
    """A flaky case, with how many of its trials passed and failed, and in how many runs."""

    eval: str
    variant: Variant
    case: str
    passed: int
    failed: int
    runs: int
    passing: str
    """The id of a trial that passed."""
    failing: str
    """The id of a trial that failed."""


class _EvalInRun(NamedTuple):
    run: Run
    eval_index: int


class _Observation(NamedTuple):
    """One trial of a case."""

    run_id: str
    trial_id: str
    passed: bool


def flaky_cases(store: Store, run: Run, others: Iterable[Run] = ()) -> Iterator[FlakyCase]:
    """Yield a run's flaky cases, judged by its own trials and by those of the `others` that ran the same code."""
    comparable_runs = []
    for other in others:
        # A rescore reuses another run's outputs, so it is not new evidence.
        is_independent = other.id not in (run.id, run.rescored) and not other.rescored
        if is_independent and _ran_same_code(run, other):
            comparable_runs.append(other)

    for eval_index, info in enumerate(run.evals):
        sources = [_EvalInRun(run, eval_index)]
        for other in comparable_runs:
            for other_index, other_info in enumerate(other.evals):
                if _is_same_eval(info, other_info):
                    sources.append(_EvalInRun(other, other_index))
        if len(sources) > 1 or info.repeats > 1:
            for variant in info.variants:
                yield from _find_in_variant(store, info, variant, sources)


def _ran_same_code(run: Run, other: Run) -> bool:
    # Runs of different selections import different files. With no file in common, nothing is known about the code.
    shared_files = run.sources.keys() & other.sources.keys()
    if not shared_files or _project_state(run) != _project_state(other):
        return False
    return all(run.sources[file] == other.sources[file] for file in shared_files)


def _project_state(run: Run) -> tuple[object, ...]:
    git_state = (run.git.commit, run.git.changes) if run.git else None
    return run.project, git_state, run.settings.get("models")


def _is_same_eval(info: EvalInfo, other: EvalInfo) -> bool:
    if any(getattr(info, field) != getattr(other, field) for field in _EVAL_IDENTITY_FIELDS):
        return False
    shared_labels = info.values.keys() & other.values.keys()
    return all(info.values[label] == other.values[label] for label in shared_labels)


def _find_in_variant(store: Store, info: EvalInfo, variant: Variant, sources: list[_EvalInRun]) -> Iterator[FlakyCase]:
    for case_id, observations in _collect_observations(store, info, variant, sources).items():
        outcomes = {observation.passed for observation in observations}
        if outcomes != {True, False}:
            continue
        # Only the cases with mixed results are worth loading in full.
        ids_by_status = defaultdict(list)
        for observation in observations:
            ids_by_status[_status_without_overrides(store, observation.trial_id)].append(observation.trial_id)
        passing = ids_by_status["passed"]
        failing = ids_by_status["failed"]
        if passing and failing:
            yield FlakyCase(
                eval=info.name,
                variant=variant,
                case=case_id,
                passed=len(passing),
                failed=len(failing),
                runs=len({observation.run_id for observation in observations}),
                passing=passing[0],
                failing=failing[0],
            )


def _collect_observations(
    store: Store, info: EvalInfo, variant: Variant, sources: list[_EvalInRun]
) -> dict[str, list[_Observation]]:
    """Return the variant's trials by case id, leaving out those that ran a different version of the case."""
    digests = dict(store.cases.digests(info.dataset))
    observations: defaultdict[str, list[_Observation]] = defaultdict(list)
    for run, eval_index in sources:
        other = run.evals[eval_index]
        unchanged_ids = {id for id, digest in store.cases.digests(other.dataset) if digests.get(id) == digest}
        for variant_index, other_variant in enumerate(other.variants):
            if canonical_json(other_variant) != canonical_json(variant):
                continue
            for case_id, trials in store.trials.by_case(run, eval_index, variant_index):
                if case_id in unchanged_ids:
                    observations[case_id].extend(
                        _Observation(run.id, trial.id, trial.status == "passed")
                        for trial in trials
                        if _is_evidence(trial)
                    )
    return observations


def _is_evidence(trial: TrialSummary) -> bool:
    """A pass, a failure or the app's own error says something about the case. An outage does not."""
    return trial.status in ("passed", "failed") or trial.error in APP_ERROR_SOURCES


def _status_without_overrides(store: Store, trial_id: str) -> str:
    """Return a trial's status as its scorers left it. A manual override in one run is not a change of behaviour."""
    stored = store.trials.get(trial_id)
    assert stored
    grades = stored.effective_grades | get_computed_grades(stored)
    result = GradedTrial(stored.trial, tuple(grades.values()))
    if result.error and result.error.source in APP_ERROR_SOURCES:
        return "failed"
    return result.status
