"""Stored runs: `tk.load_run`, and what `show` reads."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from itertools import product
from pathlib import Path
from typing import Any, NamedTuple

from trialkit.analysis.queries import FoundTrial
from trialkit.analysis.summary import summary_of
from trialkit.api.run_result import RunResult
from trialkit.errors import UsageError
from trialkit.project.config import find_config
from trialkit.records.cases import Case
from trialkit.records.run_summaries import RunSummary
from trialkit.records.runs import Run
from trialkit.records.trial_summaries import TrialSummary
from trialkit.records.trials import GradedTrial, trial_id
from trialkit.store.database import Store
from trialkit.store.trial_queries import get_summary_at
from trialkit.store.trials import TrialKey

PathLike = str | os.PathLike[str]


def store_folder(config: PathLike | None = None) -> Path:
    """The project's store. Like all reading, it runs none of the user's code."""
    return find_config(config).store


def store_in(folder: Path) -> Path | None:
    """The store of a folder of results, which is a store or a project that holds one."""
    return next((each.absolute() for each in (folder, folder / ".trialkit") if (each / "trialkit.db").is_file()), None)


def _as_path(reference: str, config: PathLike | None) -> Path | None:
    """The file or folder that a RUN means. A run of the project's own comes before a file of the same name."""
    path = Path(os.path.expanduser(reference))  # noqa: PTH111 (Path's raises for an unknown user)
    if not re.fullmatch(r"[\w~-]*", reference):
        if not os.path.exists(path):  # noqa: PTH110 (Path's raises for a name that is too long)
            raise UsageError(f'there is no run, file or folder "{reference}". `trialkit runs` lists the runs.')
        return path
    if not reference or re.fullmatch(r"last(~\d+)?", reference) or not os.path.exists(path):  # noqa: PTH110
        return None
    with Store(store_folder(config)) as store, suppress(UsageError):
        store.runs.get(reference)
        return None
    return path


def _located(reference: str, config: PathLike | None) -> tuple[Path, str]:
    """The store that holds a RUN, and what the run is called there."""
    if (path := _as_path(reference, config)) is None:
        return store_folder(config), reference
    if folder := store_in(path):
        return folder, "last"
    if path.is_dir():
        raise UsageError(f"the folder {path} holds no results: it has neither trialkit.db nor .trialkit/trialkit.db")
    from trialkit.api.exchange import opened_apart

    return opened_apart(path)


def in_own_store(reference: str, config: PathLike | None = None) -> str:
    """What a RUN is called in the project's store. One that is in a file or another folder is imported first."""
    if (path := _as_path(reference, config)) is None:
        return reference
    from trialkit.api.exchange import import_run

    return import_run(path, config).run.id


@contextmanager
def opened_run(reference: str, config: PathLike | None = None) -> Iterator[tuple[Store, Run]]:
    """A RUN, as `load_run` takes it. For a path, the store is not the project's."""
    folder, name = _located(reference, config)
    with Store(folder) as store:
        yield store, store.runs.get(name)


class StoredRun(RunResult):
    """A run with its store and records, for the commands. Users get it through `public`."""

    @classmethod
    def at(cls, folder: Path, reference: str) -> "StoredRun":
        with Store(folder) as store:
            run = store.runs.get(reference)
            return cls(folder, run, summary_of(store, run))

    @classmethod
    def of(cls, run: RunResult) -> "StoredRun":
        return cls(run._store, run._record, run._summary)

    def public(self) -> RunResult:
        return RunResult(self._store, self._record, self._summary)

    @property
    def store(self) -> Path:
        return self._store

    @property
    def record(self) -> Run:
        return self._record

    @property
    def summary(self) -> RunSummary:
        return self._summary

    def opened(self) -> Store:
        return Store(self._store)


def stored_run(run: PathLike = "last", config: PathLike | None = None) -> StoredRun:
    return StoredRun.at(*_located(os.fspath(run), config))


def load_run(run: PathLike = "last", *, config: PathLike | None = None) -> RunResult:
    """A stored run, by its id, the start of its id, `last`, `last~N`, or the path of a bundle or folder of results."""
    return stored_run(run, config).public()


class WholeTrial(NamedTuple):
    row: dict[str, Any]
    case: Case
    result: GradedTrial


def _of_case(store: Store, run: Run, case: str) -> Iterator[FoundTrial]:
    """What `find_trials` gives for one case, without reading the others."""
    for index, info in enumerate(run.evals):
        if (position := store.cases.find_position(info.dataset, case)) is None:
            continue
        for (at, variant), repeat in product(enumerate(info.variants), range(info.repeats)):
            brief = get_summary_at(store.db, run.id, place := TrialKey(index, at, position), repeat)
            if brief or not (info.uneven or run.state == "running"):
                cancelled = TrialSummary(trial_id(run.id, info.name, case, variant, repeat), repeat)
                yield FoundTrial(store, run, place, case, brief or cancelled)


def load_trial(reference: str, run: str | None = None, config: PathLike | None = None) -> list[WholeTrial]:
    """The trial whose id starts so or, within a run, the trials of the case with that id."""
    folder, name = _located(run or "last", config)
    with Store(folder) as store:
        within = store.runs.get(name) if run else None
        found = list(_of_case(store, within, reference)) if within else []
        if not found and (hit := store.trials.find(reference, within.id if within else None)):
            run_id, place, id = hit
            owner, brief = within or store.runs.get(run_id), store.trials.get_summary(id)
            assert brief
            found = [
                FoundTrial(
                    store, owner, place, store.cases.get_at(owner.evals[place.eval].dataset, place.position).id, brief
                )
            ]
        if not found:
            where = (
                f'run {within.id} has no trial or case "{reference}"' if within else f'there is no trial "{reference}"'
            )
            raise UsageError(f"{where}. `trialkit trials` lists them.")
        return [WholeTrial(each.row(), each.case(), each.result()) for each in found]
