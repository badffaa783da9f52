"""`trialkit runs` and `trialkit trials`."""

from collections.abc import Iterator
from datetime import UTC, datetime
from itertools import islice
from typing import Annotated, Any, Literal

from trialkit.analysis.groups import Row, group_runs, group_trials
from trialkit.analysis.queries import TrialFilter, find_trials
from trialkit.analysis.summary import summary_of
from trialkit.api.stored import opened_run, store_folder
from trialkit.core.record import Record
from trialkit.core.runs import Run
from trialkit.core.settings import flag
from trialkit.core.summaries import Summary
from trialkit.core.trials import STATUSES
from trialkit.store.database import Store

RunStatus = Literal["passed", "failed", "incomplete", "interrupted", "running"]


class RunFilter(Record, kw_only=True):
    status: Annotated[list[RunStatus], flag("Filters", "With this status. Repeatable.")] = []
    eval: Annotated[list[str], flag("Filters", "That ran this eval. Repeatable.")] = []
    labels: Annotated[dict[str, str], flag("Filters", "K=V. Repeatable.", "--label")] = {}
    axis: Annotated[dict[str, Any], flag("Filters", "That ran AXIS=VALUE. Repeatable.")] = {}
    project: Annotated[str | None, flag("Filters", "Of this project.")] = None
    branch: Annotated[str | None, flag("Filters", "On this git branch.")] = None


def matching_runs(store: Store, wanted: RunFilter) -> Iterator[tuple[Run, Summary]]:
    """Newest first, whatever became of them."""
    on_axes = TrialFilter(axis=wanted.axis).admits
    for run in store.runs.history():
        infos = [info for info in run.evals if not wanted.eval or info.name in wanted.eval]
        if (
            wanted.labels.items() <= run.labels.items()
            and wanted.project in (None, run.project)
            and wanted.branch in (None, run.git and run.git.branch)
            and any(on_axes(variant) for info in infos for variant in info.variants)
        ):
            summary = summary_of(store, run)
            if not wanted.status or _status(run, summary) in wanted.status:
                yield run, summary


def _status(run: Run, summary: Summary) -> str:
    return "running" if run.state == "running" else summary.status


def list_runs(wanted: RunFilter, group_by: list[str], limit: int | None, config: str | None) -> Iterator[Row]:
    with Store(store_folder(config)) as store:
        runs = islice(matching_runs(store, wanted), limit)
        yield from group_runs(runs, group_by) if group_by else (_run_row(*each) for each in runs)


def _run_row(run: Run, summary: Summary) -> Row:
    git = run.git
    return {
        "id": run.id,
        "started": datetime.fromtimestamp(run.started, UTC).isoformat(timespec="seconds"),
        "duration": run.finished and round(run.finished - run.started, 3),
        "status": _status(run, summary),
        "project": run.project or None,
        "evals": [info.name for info in run.evals],
        "trials": sum(tally.trials for tally in summary.results),
        "counts": {status: summary.count(status) for status in STATUSES},
        "labels": run.labels,
        "git": git and {"commit": git.commit, "branch": git.branch, "dirty": git.dirty},
        "rescored": run.rescored,
    }


def list_trials(
    run: str | RunFilter, wanted: TrialFilter, group_by: list[str], limit: int | None, config: str | None
) -> Iterator[Row]:
    """Of one run, or of all that match a filter."""
    with opened_run(run if isinstance(run, str) else "last", config) as (store, one):
        runs = [one] if isinstance(run, str) else (each for each, _ in matching_runs(store, run))
        trials = (found for each in runs for found in find_trials(store, each, wanted))
        yield from islice(group_trials(trials, group_by) if group_by else (found.row() for found in trials), limit)
