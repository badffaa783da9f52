"""`trialkit runs` and `trialkit trials`."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, datetime
from itertools import islice
from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec

from trialkit.analysis.flakiness import flaky_cases
from trialkit.analysis.group_by import Row, group_runs, group_trials, run_status
from trialkit.analysis.queries import TrialFilter, find_trials
from trialkit.analysis.staleness import MAX_AGE, StalenessChecker
from trialkit.analysis.summary import summary_of
from trialkit.api.run_result import refuse_unknown_names
from trialkit.api.stored import opened_run, store_folder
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
    status: Annotated[list[RunStatus], flag("Filters", "With this status. Repeatable.")] = []
    eval: Annotated[list[str], flag("Filters", "That ran this eval. Repeatable.")] = []
    labels: Annotated[dict[str, str], flag("Filters", "K=V. Repeatable.", "--label")] = {}
    axis: Annotated[dict[str, Any], flag("Filters", "That ran AXIS=VALUE. Repeatable.")] = {}
    text: Annotated[str | None, flag("Filters", "With a trial that holds this text.")] = None
    error: Annotated[str | None, flag("Filters", "With a trial whose error holds this text.")] = None
    project: Annotated[str | None, flag("Filters", "Of this project.")] = None
    branch: Annotated[str | None, flag("Filters", "On this git branch.")] = None
    stale_after: Annotated[str, flag("Output", "The age from which a run is stale: 7d, 12h.")] = f"{MAX_AGE:g}d"

    @property
    def trials(self) -> TrialFilter:
        return TrialFilter(eval=self.eval, axis=self.axis, text=self.text, error=self.error)


def _matching_runs(store: Store, wanted: RunFilter) -> Iterator[Run]:
    """Newest first, whatever became of them. The tests that read trials come last."""
    trials, searches = wanted.trials, wanted.text or wanted.error is not None
    for run in store.runs.history():
        if (
            wanted.labels.items() <= run.labels.items()
            and wanted.project in (None, run.project)
            and wanted.branch in (None, run.git and run.git.branch)
            and any(trials.covers(info.name, variant) for info in run.evals for variant in info.variants)
            and (not wanted.status or _standing(store, run)[0] in wanted.status)
            and (not searches or next(find_trials(store, run, trials), None))
        ):
            yield run


def _refuse_slips(store: Store, wanted: TrialFilter) -> None:
    if (wanted.eval or wanted.axis) and (runs := list(store.runs.history())):
        refuse_unknown_names(wanted, *runs)


def _standing(store: Store, run: Run) -> tuple[str, dict[str, int]]:
    """Its status and counts. A run that is going, or was killed, has no summary, and making one reads every trial."""
    if run.state != "finished" and not store.runs.summary(run.id):
        counts = count_by_status(store.db, run)
        return run.state, {status: counts[status] for status in TRIAL_STATUSES}
    summary = summary_of(store, run)
    return run_status(run, summary), {status: summary.count(status) for status in TRIAL_STATUSES}


@contextmanager
def _opened(folder: str | None, config: str | None) -> Iterator[Store]:
    """The project's store, or the runs in a folder of results or a bundle."""
    if folder and not Path(folder).exists():
        raise UsageError(f"{folder} is no folder of results or bundle. For one run, use `show RUN` or `trials RUN`.")
    if folder:
        with opened_run(str(Path(folder).absolute()), config) as (store, _):
            yield store
    else:
        with Store(store_folder(config)) as store:
            yield store


def list_runs(
    wanted: RunFilter, group_by: list[str], limit: int | None, config: str | None, folder: str | None = None
) -> Iterator[Row]:
    with _opened(folder, config) as store:
        _refuse_slips(store, wanted.trials)
        runs = islice(_matching_runs(store, wanted), limit)
        present = StalenessChecker(find_config(config).root, parse_duration(wanted.stale_after) / parse_duration(1))
        if group_by:
            yield from group_runs(((run, summary_of(store, run)) for run in runs), group_by, wanted.trials)
        else:
            yield from (_run_row(store, present, run) for run in runs)


def _run_row(store: Store, present: StalenessChecker, run: Run) -> Row:
    git, (status, counts) = run.git, _standing(store, run)
    return {
        "id": run.id,
        "started": datetime.fromtimestamp(run.started, UTC).isoformat(timespec="seconds"),
        "duration": run.finished and round(run.finished - run.started, 3),
        "status": status,
        "project": run.project or None,
        "evals": [info.name for info in run.evals],
        "trials": sum(counts.values()),
        "counts": counts,
        "stale": list(dict.fromkeys(change for info in run.evals for change in present.changes(run, info))),
        "labels": run.labels,
        "git": git and {"commit": git.commit, "branch": git.branch, "dirty": git.dirty},
        "rescored": run.rescored,
    }


def list_trials(
    run: str | None,
    many: RunFilter | None,
    wanted: TrialFilter,
    group_by: list[str],
    limit: int | None,
    config: str | None,
) -> Iterator[Row]:
    """Of one run or, with `many`, of all that match it: in the store, or in the folder that `run` names."""

    def rows(store: Store, runs: Iterator[Run]) -> Iterator[Row]:
        trials = (found for each in runs for found in find_trials(store, each, wanted))
        return islice(group_trials(trials, group_by) if group_by else (found.row() for found in trials), limit)

    if many is None:
        with opened_run(run or "last", config) as (store, one):
            refuse_unknown_names(wanted, one)
            yield from rows(store, iter([one]))
        return
    if run and not Path(run).exists():
        raise UsageError("name a run, or search many with --all or --label, but not both")
    with _opened(run, config) as store:
        _refuse_slips(store, wanted)
        yield from rows(store, _matching_runs(store, many))


def list_flaky(run: str | None, wanted: TrialFilter, limit: int | None, config: str | None) -> list[Row]:
    """Those that are most evenly split come first."""
    with opened_run(run or "last", config) as (store, one):
        refuse_unknown_names(wanted, one)
        found = [
            each
            for each in flaky_cases(store, one, store.runs.history())
            if wanted.covers(each.eval, each.variant) and each.case in (wanted.case or [each.case])
        ]
    found.sort(key=lambda each: -min(each.passed, each.failed) / (each.passed + each.failed))
    return [msgspec.structs.asdict(each) for each in found[:limit]]
