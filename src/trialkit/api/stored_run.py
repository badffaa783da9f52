"""StoredRun, the commands' view of a run, and the places where a store may be found."""

import os
from pathlib import Path

from trialkit.analysis.summary import load_summary
from trialkit.api.run_result import RunResult
from trialkit.project.config import find_config
from trialkit.records.run_summaries import RunSummary
from trialkit.records.runs import Run
from trialkit.store.database import Store

PathLike = str | os.PathLike[str]


def store_folder(config: PathLike | None = None) -> Path:
    """Return the folder of the project's store, without running any of the user's code."""
    return find_config(config).store


def store_in(folder: Path) -> Path | None:
    """Return the store in a folder of results, which is either a store or a project that holds one."""
    for candidate in (folder, folder / ".trialkit"):
        if (candidate / "trialkit.db").is_file():
            return candidate.absolute()
    return None


class StoredRun(RunResult):
    """A RunResult that also exposes its store and records, for trialkit's own use. `public` returns what users get."""

    @classmethod
    def load(cls, folder: Path, reference: str) -> "StoredRun":
        """Load a run from the store in `folder`."""
        with Store(folder) as store:
            run = store.runs.get(reference)
            return cls(folder, run, load_summary(store, run))

    @classmethod
    def from_result(cls, run: RunResult) -> "StoredRun":
        """Regain access to the internals of a user's RunResult."""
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

    def open_store(self) -> Store:
        """Open the run's store. The caller must close it."""
        return Store(self._store)
