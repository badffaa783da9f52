"""Checks each run for staleness against the project that made it, whichever folder the command is typed in."""

import os
from functools import cache
from pathlib import Path

from trialkit.analysis.staleness import MAX_AGE, StalenessChecker, StaleReason
from trialkit.disk.files import write_atomically
from trialkit.records.runs import Run
from trialkit.store.database import Store

_DEFAULT_STORE_NAME = ".trialkit"
_ROOT_FILE = "project-root"
"""A file in a run's folder. It is not part of the run's record, because a shared run must hold no local path."""


def record_project_root(store: Store, run: Run, root: Path) -> None:
    """Note where a run's project is, unless the store's own location shows that."""
    if store.root != root / _DEFAULT_STORE_NAME:
        write_atomically(store.runs.folder(run.id) / _ROOT_FILE, os.fsencode(root))


class StaleRuns:
    """Finds why runs are stale. It reads each file only once, so make a new one for each listing."""

    def __init__(self, current_root: Path, max_age: float = MAX_AGE) -> None:
        self._current_root = current_root
        self._checker_for = cache(lambda root: StalenessChecker(root, max_age))

    def reasons(self, store: Store, run: Run) -> list[StaleReason]:
        """Return each reason once. If the run's project cannot be found, only the run's age counts."""
        root = self._find_root(store, run)
        checker = self._checker_for(root or self._current_root)
        reasons = dict.fromkeys(reason for info in run.evals for reason in checker.changes(run, info))
        if root is None:
            return [reason for reason in reasons if reason == "old"]
        return list(reasons)

    def _find_root(self, store: Store, run: Run) -> Path | None:
        root_file = store.runs.folder(run.id) / _ROOT_FILE
        if root_file.is_file():
            recorded_root = Path(os.fsdecode(root_file.read_bytes()))
            if recorded_root.is_dir():
                return recorded_root
        if store.root.name == _DEFAULT_STORE_NAME:
            return store.root.parent
        # The run is in a bundle or a copy of a store, and may or may not belong to the current project.
        if any(info.file and (self._current_root / info.file).exists() for info in run.evals):
            return self._current_root
        return None
