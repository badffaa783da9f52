"""`trialkit runs` and `trialkit trials`: list, search and group stored runs and trials, as rows."""

from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from trialkit.analysis.flakiness import flaky_cases
from trialkit.analysis.group_by import Row, group_runs, group_trials, run_status
from trialkit.analysis.queries import TrialFilter, find_trials
from trialkit.analysis.stale_runs import StaleRuns
from trialkit.analysis.staleness import MAX_AGE
from trialkit.analysis.summary import load_summary
from trialkit.api.result_sources import ResultSource, find_sources, iter_runs, names_many_runs
from trialkit.api.run_result import check_filter_names, check_score_names
from trialkit.api.stored import open_run
from trialkit.api.stored_run import store_folder
from trialkit.config.durations import parse_duration
from trialkit.errors import UsageError
from trialkit.project.config import find_config
from trialkit.records.flags import flag
from trialkit.records.runs import Run
from trialkit.records.trials import TRIAL_STATUSES
from trialkit.store.database import Store
from trialkit.store.trial_queries import count_by_status
from trialkit.values.record import Record

RunStatus = Literal["passed", "failed", "incomplete", "interrupted", "running"]


class RunFilter(Record, kw_only=True):
    """The flags of `trialkit runs`. A run must match all the filters that are given."""

    status: Annotated[list[RunStatus], flag("Filters", "Only runs with this status. Repeatable.")] = []
    eval: Annotated[list[str], flag("Filters", "Only runs of this eval. Repeatable.")] = []
    labels: Annotated[dict[str, str], flag("Filters", "Only runs with this label. Repeatable.", "--label")] = {}
    axis: Annotated[dict[str, Any], flag("Filters", "Only runs of a variant with this axis value. Repeatable.")] = {}
    text: Annotated[str | None, flag("Filters", "Only runs with a trial that contains this text.")] = None
    error: Annotated[str | None, flag("Filters", "Only runs with a trial whose error contains this text.")] = None
    project: Annotated[str | None, flag("Filters", "Only runs of this project.")] = None
    branch: Annotated[str | None, flag("Filters", "Only runs on this git branch.")] = None
    stale_after: Annotated[str, flag("Output", "Mark runs older than this as stale: 7d, 12h.")] = f"{MAX_AGE:g}d"

    @property
    def trial_filter(self) -> TrialFilter:
        return TrialFilter(eval=self.eval, axis=self.axis, text=self.text, error=self.error)


def list_runs(
    run_filter: RunFilter, group_by: list[str], limit: int | None, config: str | None, folders: Sequence[str] = ()
) -> Iterator[Row]:
    """Yield a row for each matching run, newest first, or for each group of them."""
    sources = _find_sources(folders, config)
    _check_names_in_history(sources, run_filter.trial_filter)
    runs = islice(_matching_runs(sources, run_filter), limit)
    stale_after_days = parse_duration(run_filter.stale_after) / parse_duration("1d")
    staleness = StaleRuns(find_config(config).root, stale_after_days)
    if group_by:
        runs_with_summaries = ((run, load_summary(store, run)) for store, run in runs)
        yield from group_runs(runs_with_summaries, group_by, run_filter.trial_filter)
    else:
        for store, run in runs:
            yield _run_row(store, staleness, run)


def covers_many_runs(references: Sequence[str]) -> bool:
    """Whether the arguments of `trials` name a history, and not one run."""
    return len(references) > 1 or any(map(names_many_runs, references))


def list_trials(
    references: Sequence[str],
    run_filter: RunFilter | None,
    trial_filter: TrialFilter,
    group_by: list[str],
    limit: int | None,
    config: str | None,
) -> Iterator[Row]:
    """Yield a row for each matching trial of the one run in `references`, or for each group of them.

    With a `run_filter`, search every run that matches it. `references` may then name results to search in.
    """

    def rows(runs: Iterable[tuple[Store, Run]]) -> Iterator[Row]:
        trials = (trial for store, run in runs for trial in find_trials(store, run, trial_filter))
        if group_by:
            return islice(group_trials(trials, group_by), limit)
        return (trial.row() for trial in islice(trials, limit))

    if run_filter is None:
        with open_run(references[0] if references else "last", config) as (store, record):
            check_filter_names(trial_filter, record)
            if trial_filter.score:
                check_score_names(trial_filter, load_summary(store, record))
            yield from rows([(store, record)])
        return
    for reference in references:
        if not names_many_runs(reference) and not Path(reference).exists():
            raise UsageError(
                f'name a run, or search many with --all, --label or paths, but not both: "{reference}" is not a path'
            )
    sources = _find_sources(references, config)
    _check_names_in_history(sources, trial_filter)
    yield from rows(_matching_runs(sources, run_filter))


def list_flaky(run: str | None, trial_filter: TrialFilter, limit: int | None, config: str | None) -> list[Row]:
    """Return the cases that both passed and failed on the same code. The most evenly split come first."""
    with open_run(run or "last", config) as (store, record):
        check_filter_names(trial_filter, record)
        flaky = list(flaky_cases(store, record, store.runs.history()))
    flaky = [case for case in flaky if trial_filter.matches_eval_and_variant(case.eval, case.variant)]
    if trial_filter.case:
        flaky = [case for case in flaky if case.case in trial_filter.case]
    flaky.sort(key=lambda case: min(case.passed, case.failed) / (case.passed + case.failed), reverse=True)
    return [msgspec.structs.asdict(case) for case in flaky[:limit]]


def _find_sources(references: Sequence[str], config: str | None) -> list[ResultSource]:
    """Return the named results or, if there are none, the project's store."""
    if references:
        return find_sources(references, config)
    return [ResultSource(store_folder(config))]


def _check_names_in_history(sources: list[ResultSource], trial_filter: TrialFilter) -> None:
    if not trial_filter.eval and not trial_filter.axis:
        return
    runs = [run for _, run in iter_runs(sources)]
    if runs:
        check_filter_names(trial_filter, *runs)


def _matching_runs(sources: list[ResultSource], run_filter: RunFilter) -> Iterator[tuple[Store, Run]]:
    return ((store, run) for store, run in iter_runs(sources) if _matches(store, run, run_filter))


def _matches(store: Store, run: Run, run_filter: RunFilter) -> bool:
    has_labels = run_filter.labels.items() <= run.labels.items()
    if not has_labels:
        return False
    if run_filter.project is not None and run_filter.project != run.project:
        return False
    branch = run.git.branch if run.git else None
    if run_filter.branch is not None and run_filter.branch != branch:
        return False
    trial_filter = run_filter.trial_filter
    names_evals = trial_filter.eval or trial_filter.axis
    if names_evals and not any(map(trial_filter.matches_eval, run.evals)):
        return False

    # These checks come last, because they may have to read the run's trials.
    if run_filter.status:
        status, _ = _status_and_counts(store, run)
        if status not in run_filter.status:
            return False
    searched_text = run_filter.text or run_filter.error
    if searched_text and any(searched_text.casefold() in error.casefold() for error in run.load_errors.values()):
        return True
    if run_filter.text or run_filter.error is not None:
        return next(find_trials(store, run, trial_filter), None) is not None
    return True


def _status_and_counts(store: Store, run: Run) -> tuple[str, dict[str, int]]:
    """Return a run's status, and the number of its trials with each status."""
    # A run that is still running, or was killed, has no summary. Counting is much quicker than building one.
    if run.state != "finished" and not store.runs.summary(run.id):
        counts = count_by_status(store.db, run)
        return run.state, {status: counts[status] for status in TRIAL_STATUSES}
    summary = load_summary(store, run)
    return run_status(run, summary), {status: summary.count(status) for status in TRIAL_STATUSES}


def _run_row(store: Store, staleness: StaleRuns, run: Run) -> Row:
    status, counts = _status_and_counts(store, run)
    git = None
    if run.git:
        git = {"commit": run.git.commit, "branch": run.git.branch, "dirty": run.git.dirty}
    return {
        "id": run.id,
        "started": datetime.fromtimestamp(run.started, UTC).isoformat(timespec="seconds"),
        "duration": None if run.duration is None else round(run.duration, 3),
        "status": status,
        "project": run.project or None,
        "evals": [info.name for info in run.evals],
        "trials": sum(counts.values()),
        "counts": counts,
        "stale": staleness.reasons(store, run),
        "labels": run.labels,
        "git": git,
        "rescored": run.rescored,
        "error": "\n".join(run.load_errors.values()) or None,
    }
