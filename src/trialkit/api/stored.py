"""Find and load stored runs and trials, for `tk.load_run` and for every command that takes a RUN.

A reference to a run is its id, a prefix of its id, `last`, `last~N`, or the path of a bundle or a folder of results.
"""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from trialkit.analysis.queries import FoundTrial
from trialkit.api.run_result import RunResult
from trialkit.api.stored_run import PathLike, StoredRun, store_folder, store_in
from trialkit.errors import UsageError
from trialkit.project.config import find_config
from trialkit.project.folders import project_name_of
from trialkit.records.cases import Case
from trialkit.records.runs import Run
from trialkit.records.trial_summaries import TrialSummary
from trialkit.records.trials import GradedTrial, trial_id
from trialkit.store.database import Store
from trialkit.store.trial_queries import get_summary_at
from trialkit.store.trials import TrialKey


class TrialDetails(NamedTuple):
    """Everything that is stored about one trial."""

    row: dict[str, Any]
    """The trial as `trialkit trials` lists it."""
    case: Case
    result: GradedTrial


def load_run(run: PathLike = "last", *, config: PathLike | None = None) -> RunResult:
    """Load a stored run by its id or id prefix, `last`, `last~N`, or the path of a bundle or folder of results."""
    return load_stored_run(run, config).public()


def load_stored_run(run: PathLike = "last", config: PathLike | None = None) -> StoredRun:
    folder, name = _locate(os.fspath(run), config)
    return StoredRun.load(folder, name)


@contextmanager
def open_run(reference: str, config: PathLike | None = None) -> Iterator[tuple[Store, Run]]:
    """Open the store that holds a run, and yield both. If the reference is a path, it is not the project's store."""
    folder, name = _locate(reference, config)
    with Store(folder) as store:
        yield store, store.runs.get(name)


def ensure_in_project_store(reference: str, config: PathLike | None = None) -> str:
    """Return a reference that works in the project's store. A run in a file or another folder is imported first."""
    path = _as_path(reference, config)
    if path is None:
        return reference
    from trialkit.api.importing import import_run

    return import_run(path, config).run.id


def load_trial(reference: str, run: str | None = None, config: PathLike | None = None) -> list[TrialDetails]:
    """Load the trial whose id starts with `reference`. If `run` is given, it may instead be the id of a case."""
    folder, name = _locate(run or "last", config)
    with Store(folder) as store:
        record = store.runs.get(name) if run else None
        trials = list(_trials_of_case(store, record, reference)) if record else []
        if not trials:
            trials = [_find_trial_by_id(store, record, reference)]
        return [TrialDetails(trial.row(), trial.case(), trial.result()) for trial in trials]


def _locate(reference: str, config: PathLike | None) -> tuple[Path, str]:
    """Return the folder of the store that holds a run, and the run's name within that store."""
    path = _as_path(reference, config)
    if path is None:
        return store_folder(config), reference
    folder = store_in(path)
    if folder:
        return folder, "last"
    if path.is_dir():
        run_id = _find_last_run_of_folder(path, config)
        if run_id:
            return store_folder(config), run_id
        raise UsageError(f"the folder {path} holds no results: it has neither trialkit.db nor .trialkit/trialkit.db")
    from trialkit.api.importing import import_into_temporary_store

    return import_into_temporary_store(path)


def _find_last_run_of_folder(folder: Path, config: PathLike | None) -> str | None:
    """A folder that ran as a project has its runs in the store of the command that named it."""
    project_config = find_config(config)
    name = project_name_of(project_config, folder)
    with Store(project_config.store) as store:
        return next((run.id for run in store.runs.history() if run.project == name), None)


def _as_path(reference: str, config: PathLike | None) -> Path | None:
    """Return the file or folder that a reference names, or None if it is to be looked up in the project's store."""
    path = Path(os.path.expanduser(reference))  # noqa: PTH111 (Path's raises for an unknown user)
    exists = os.path.exists(path)  # noqa: PTH110 (Path's raises for a name that is too long)
    could_be_run_name = re.fullmatch(r"[\w~-]*", reference)
    if not could_be_run_name:
        if not exists:
            raise UsageError(f'there is no run, file or folder "{reference}". `trialkit runs` lists the runs.')
        return path
    if not reference or not exists or re.fullmatch(r"last(~\d+)?", reference):
        return None
    # A run in the project's store takes precedence over a file of the same name.
    with Store(store_folder(config)) as store:
        try:
            store.runs.get(reference)
        except UsageError:
            return path
    return None


def _trials_of_case(store: Store, run: Run, case_id: str) -> Iterator[FoundTrial]:
    """Yield what `find_trials` would for one case, without reading the trials of the other cases."""
    for eval_index, info in enumerate(run.evals):
        position = store.cases.find_position(info.dataset, case_id)
        if position is None:
            continue
        # A trial that is not stored counts as cancelled, unless the run may still run it, or the eval was imported
        # with a different number of repeats for each case.
        missing_means_cancelled = run.state != "running" and not info.uneven_trial_count
        for (variant_index, variant), repeat in product(enumerate(info.variants), range(info.repeats)):
            key = TrialKey(eval_index, variant_index, position)
            summary = get_summary_at(store.db, run.id, key, repeat)
            if summary is None and missing_means_cancelled:
                summary = TrialSummary(trial_id(run.id, info.name, case_id, variant, repeat), repeat)
            if summary is not None:
                yield FoundTrial(store, run, key, case_id, summary)


def _find_trial_by_id(store: Store, run: Run | None, prefix: str) -> FoundTrial:
    """Search one run or, if `run` is None, the whole store."""
    match = store.trials.find(prefix, run.id if run else None)
    if not match:
        problem = f'run {run.id} has no trial or case "{prefix}"' if run else f'there is no trial "{prefix}"'
        raise UsageError(f"{problem}. `trialkit trials` lists them.")
    run_id, key, full_id = match
    run = run or store.runs.get(run_id)
    summary = store.trials.get_summary(full_id)
    assert summary
    case = store.cases.get_at(run.evals[key.eval].dataset, key.position)
    return FoundTrial(store, run, key, case.id, summary)
