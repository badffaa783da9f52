"""Finds the runs in folders of results, bundles and globs, so that they can be read as one history."""

import glob
import os
from collections.abc import Iterator, Sequence
from itertools import groupby
from operator import itemgetter
from pathlib import Path
from typing import NamedTuple

from trialkit.api.stored_run import PathLike, store_in
from trialkit.errors import UsageError
from trialkit.project.config import find_config
from trialkit.project.discovery import should_skip_folder
from trialkit.project.folders import project_name_of
from trialkit.records.runs import Run
from trialkit.store.database import Store


class ResultSource(NamedTuple):
    """Some or all of the runs in one store. A bundle is read through a temporary store."""

    store: Path
    run_ids: frozenset[str] | None = None
    """None means the store's whole history."""


def names_many_runs(reference: str) -> bool:
    """Whether a reference is a glob, or a folder that is not itself a store. Any other stands for a single run."""
    if _is_glob(reference):
        return True
    path = Path(os.path.expanduser(reference))  # noqa: PTH111 (Path's raises for an unknown user)
    is_folder = os.path.isdir(path)  # noqa: PTH112 (Path's raises for a name that is too long)
    return bool(reference) and reference != "last" and is_folder and store_in(path) is None


def find_sources(references: Sequence[str], config: PathLike | None) -> list[ResultSource]:
    """Return what is in the named files, folders and globs. Raise UsageError if one of them holds no results."""
    finder = _SourceFinder(config)
    sources = []
    for reference in references:
        location = os.path.expanduser(reference)  # noqa: PTH111
        if _is_glob(location):
            matches = sorted(glob.glob(location, recursive=True))  # noqa: PTH207 (Path.glob takes no absolute pattern)
            found = [source for match in matches for source in finder.search(Path(match))]
        elif os.path.isdir(location):  # noqa: PTH112
            found = list(finder.search(Path(location)))
        elif os.path.exists(location):  # noqa: PTH110
            found = [_import_file(Path(location))]
        else:
            raise UsageError(
                f"{reference} is not a bundle or results folder. For one run, use `show RUN` or `trials RUN`."
            )
        if not found:
            raise UsageError(f"{reference} holds no results: it has no trialkit.db, .trialkit or bundle (.zip)")
        sources.extend(found)
    return sources


def iter_runs(sources: Sequence[ResultSource]) -> Iterator[tuple[Store, Run]]:
    """Yield each run once, newest first, with its store. A store is open only until the next run is asked for."""
    if len(sources) == 1:
        with Store(sources[0].store) as store:
            for run in _read_runs(store, sources[0]):
                yield store, run
        return

    copies: list[tuple[Path, Run]] = []
    for source in sources:
        with Store(source.store) as store:
            copies.extend((source.store, run) for run in _read_runs(store, source))
    # A run may be in several places. The copy that finished last is kept.
    copies.sort(key=lambda copy: copy[1].finished or 0)
    distinct = {run.id: (folder, run) for folder, run in copies}
    newest_first = sorted(distinct.values(), key=lambda copy: copy[1].started, reverse=True)
    for folder, group in groupby(newest_first, key=itemgetter(0)):
        with Store(folder) as store:
            for _, run in group:
                yield store, run


def _read_runs(store: Store, source: ResultSource) -> Iterator[Run]:
    return (run for run in store.runs.history() if source.run_ids is None or run.id in source.run_ids)


class _SourceFinder:
    """Searches folders. Besides stores and bundles, it knows the folders whose runs are in the project's own store."""

    def __init__(self, config: PathLike | None) -> None:
        self._config = find_config(config)
        self._ids_by_project: dict[str, set[str]] = {}
        self._own_ids: set[str] = set()
        with Store(self._config.store) as store:
            for run in store.runs.history():
                self._ids_by_project.setdefault(run.project, set()).add(run.id)
                self._own_ids.add(run.id)

    def search(self, path: Path) -> Iterator[ResultSource]:
        if not path.is_dir():
            if path.suffix.lower() == ".zip":
                yield _import_file(path)
            return

        store = store_in(path)
        if store:
            yield ResultSource(store)
        own_ids = self._find_own_runs(path, has_store=store is not None)
        if own_ids:
            yield ResultSource(self._config.store, frozenset(own_ids))
        if store or own_ids:
            return
        for child in sorted(path.iterdir()):
            is_loop = child.is_symlink() and path.resolve().is_relative_to(child.resolve())
            is_skipped = child.name.startswith(".") or (child.is_dir() and should_skip_folder(child))
            if not is_loop and not is_skipped:
                yield from self.search(child)

    def _find_own_runs(self, folder: Path, has_store: bool) -> set[str]:
        """Return the runs of a folder project, or the run whose reports `bench --output` wrote into the folder."""
        has_reports = all((folder / name).is_file() for name in ("summary.json", "trials.csv"))
        if has_store or not has_reports:
            return self._ids_by_project.get(project_name_of(self._config, folder), set())
        if folder.name not in self._own_ids:
            raise UsageError(
                f"{folder} has only the reports of a run that is not in this project's history. "
                "Save the run with `trialkit export` where it was made, and name that bundle."
            )
        return {folder.name}


def _import_file(path: Path) -> ResultSource:
    from trialkit.api.importing import import_into_temporary_store

    store, _ = import_into_temporary_store(path)
    return ResultSource(store)


def _is_glob(reference: str) -> bool:
    return glob.escape(reference) != reference and not os.path.exists(reference)  # noqa: PTH110
