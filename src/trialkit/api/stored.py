"""Stored runs: `tk.load_run`, and what `show` reads."""

import os
import re
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from trialkit.analysis.queries import Found, TrialFilter, find_trials
from trialkit.analysis.summary import summary_of
from trialkit.core.cases import Case
from trialkit.core.errors import UsageError
from trialkit.core.options import decode_options
from trialkit.core.runs import Run
from trialkit.core.summaries import Summary, Tally, Verdict
from trialkit.core.text import counted
from trialkit.core.trials import STATUSES, Result
from trialkit.project.config import find_config
from trialkit.store.database import Store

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


@dataclass(frozen=True, repr=False)
class StoredRun:
    """A run's verdict and figures. Its trials are read from the store when they are asked for."""

    store: Path
    record: Run
    summary: Summary

    @classmethod
    def at(cls, folder: Path, reference: str) -> "StoredRun":
        with Store(folder) as store:
            run = store.runs.get(reference)
            return cls(folder, run, summary_of(store, run))

    @property
    def id(self) -> str:
        return self.record.id

    @property
    def status(self) -> Verdict:
        return self.summary.status

    @property
    def exit_code(self) -> int:
        """What `trialkit run` exits with."""
        return self.summary.exit_code

    @property
    def labels(self) -> dict[str, str]:
        return dict(self.record.labels)

    @property
    def results(self) -> list[Tally]:
        """One for each eval and variant, with the keys of `run --json` as attributes."""
        return self.summary.results

    def to_dict(self) -> dict[str, Any]:
        """What `run --json` prints."""
        summary: dict[str, Any] = msgspec.to_builtins(self.summary)
        return summary

    def trials(self, **filters: Any) -> list[dict[str, Any]]:
        """The lines of `trials --format jsonl`. Filters are that command's, as in `status="failed"`."""
        lists = {k: [v] for k, v in filters.items() if k in ("status", "eval", "case") and isinstance(v, str)}
        with self.opened() as store:
            return [
                found.row() for found in find_trials(store, self.record, decode_options(filters | lists, TrialFilter))
            ]

    def opened(self) -> Store:
        return Store(self.store)

    def __bool__(self) -> bool:
        """Whether it passed, so that `assert tk.run(...)` is never a false green."""
        return self.status == "passed"

    def __repr__(self) -> str:
        counts = ", ".join(f"{count:,} {status}" for status in STATUSES if (count := self.summary.count(status)))
        reasons = "".join(f"\n  {reason}" for reason in self.summary.reasons)
        return f"<run {self.id} {self.status}: {counted(self.record.trials, 'trial')}, {counts}{reasons}>"


def load_run(run: PathLike = "last", *, config: PathLike | None = None) -> StoredRun:
    """A stored run, by its id, the start of its id, `last`, `last~N`, or the path of a bundle or folder of results."""
    return StoredRun.at(*_located(os.fspath(run), config))


class WholeTrial(NamedTuple):
    row: dict[str, Any]
    case: Case
    result: Result


def load_trial(reference: str, run: str | None = None, config: PathLike | None = None) -> list[WholeTrial]:
    """The trial whose id starts so or, within a run, the trials of the case with that id."""
    folder, name = _located(run or "last", config)
    with Store(folder) as store:
        within = store.runs.get(name) if run else None
        found = list(find_trials(store, within, TrialFilter(case=[reference]))) if within else []
        if not found and (hit := store.trials.find(reference, within.id if within else None)):
            run_id, place, id = hit
            owner, brief = within or store.runs.get(run_id), store.trials.brief(id)
            assert brief
            found = [
                Found(store, owner, place, store.cases.at(owner.evals[place.eval].dataset, place.position).id, brief)
            ]
        if not found:
            where = (
                f'run {within.id} has no trial or case "{reference}"' if within else f'there is no trial "{reference}"'
            )
            raise UsageError(f"{where}. `trialkit trials` lists them.")
        return [WholeTrial(each.row(), each.case(), each.result()) for each in found]
