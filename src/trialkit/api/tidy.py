"""`trialkit tidy`: archive, restore and delete runs, and upgrade the store. None of this imports the user's evals."""

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, NamedTuple

from trialkit.config.durations import parse_duration
from trialkit.config.eval_loaders import is_alias
from trialkit.errors import UsageError
from trialkit.project.config import Config, find_config
from trialkit.records.flags import flag
from trialkit.records.runs import Run
from trialkit.store import garbage, maintenance
from trialkit.store.database import Store
from trialkit.store.grade_queries import find_reviewed_grades
from trialkit.store.migrations import MIGRATIONS
from trialkit.tracing.clock import now
from trialkit.values.record import Record


class RunSelection(Record, kw_only=True):
    """Which runs to act on. A run must match all the filters that are given."""

    runs: Sequence[str] = ()
    older_than: Annotated[str | None, flag("Filters", "Only runs older than this: 30d, 12h, 2w.")] = None
    keep: Annotated[int | None, flag("Filters", "Keep the newest N of the runs that match.")] = None
    eval: Annotated[list[str], flag("Filters", "Only runs of this eval and no other. Repeatable.")] = []
    label: Annotated[dict[str, str], flag("Filters", "Only runs with this label. Repeatable.")] = {}
    deleted: Annotated[bool, flag("Filters", "Only runs whose eval files have all been deleted.")] = False
    archived: Annotated[bool, flag("Filters", "Only archived runs.")] = False
    all: Annotated[bool, flag("Filters", "Every run.")] = False

    def __post_init__(self) -> None:
        if self.keep is not None and self.keep < 0:
            raise ValueError(f"keep is a number of runs, not {self.keep}")


class TidyResult(NamedTuple):
    """What a tidy command did or, in a dry run, would do."""

    runs: list[Run]
    skipped: list[str]
    """For each run that was selected but left alone, a sentence that says why."""
    bytes: int = 0
    """The size of what was deleted from the runs' folders."""
    unused: garbage.Garbage = garbage.Garbage()


def archive(selection: RunSelection, dry_run: bool, config: str | None = None, *, restore: bool = False) -> TidyResult:
    """Hide runs from the history or, with `restore`, bring them back."""
    with _open_selector(selection, dry_run, config) as selector:
        runs = [run for run in selector.select(archived=restore) if selector.check_not_in_use(run)]
        if not dry_run:
            for run in runs:
                maintenance.set_archived(selector.store, run.id, not restore)
    return TidyResult(runs, selector.skipped)


def prune(selection: RunSelection | None, dry_run: bool, config: str | None = None) -> TidyResult:
    """Delete the selected runs, and then the datasets and blobs that nothing uses. With None, delete only those."""
    with _open_selector(selection or RunSelection(all=True), dry_run, config) as selector:
        store = selector.store
        candidates = selector.select(include_orphans=True) if selection else []
        runs = []
        deleted_ids: set[str] = set()
        size = 0
        for run in candidates:
            run_ids = selector.ids_with_baseline(run)
            is_named = selection is not None and bool(selection.runs)
            if not is_named and _has_manual_grades(store, run_ids):
                selector.skipped.append(f"Run {run.id} has manual grades, so it stays unless it is named.")
            elif selector.check_not_in_use(run):
                runs.append(run)
                deleted_ids.update(run_ids)
                size += sum(_folder_size(store.runs.folder(run_id)) for run_id in run_ids)
                if not dry_run:
                    _delete_runs(store, run_ids)
        unused = garbage.measure_garbage(store, deleted_ids) if dry_run else garbage.collect_garbage(store)
    return TidyResult(runs, selector.skipped, size, unused)


def remove_sandboxes(selection: RunSelection, dry_run: bool, config: str | None = None) -> TidyResult:
    """Delete the workspaces that `--keep-sandboxes` kept for the selected runs."""
    runs = []
    size = 0
    with _open_selector(selection, dry_run, config) as selector:
        for run in selector.select(include_orphans=True):
            paths = [selector.store.runs.folder(run_id) / "sandboxes" for run_id in selector.ids_with_baseline(run)]
            folders = [path for path in paths if path.is_dir()]
            if not folders or not selector.check_not_in_use(run):
                continue
            runs.append(run)
            for folder in folders:
                size += _folder_size(folder)
                if not dry_run:
                    shutil.rmtree(folder)
    return TidyResult(runs, selector.skipped, size)


def upgrade(dry_run: bool, config: str | None = None) -> tuple[int, int]:
    """Migrate the store. Return its schema version before that, and the latest version."""
    folder = find_config(config).store
    version = maintenance.read_schema_version(folder)
    if version is None:
        raise UsageError(f"there is no store at {folder}")
    if not dry_run:
        Store(folder).close()  # Opening a store migrates it.
    return version, len(MIGRATIONS)


def _has_manual_grades(store: Store, run_ids: list[str]) -> bool:
    return any(any(find_reviewed_grades(store.db, run_id)) for run_id in run_ids)


def _delete_runs(store: Store, run_ids: list[str]) -> None:
    """Lock all the runs before deleting any, so that none can be resumed meanwhile."""
    with ExitStack() as claims:
        for run_id in run_ids:
            claims.enter_context(store.runs.claim(run_id))
        for run_id in run_ids:
            store.runs.delete(run_id)


def _folder_size(folder: Path) -> int:
    return sum(path.lstat().st_size for path in folder.rglob("*") if not path.is_dir())


@contextmanager
def _open_selector(selection: RunSelection, dry_run: bool, config_file: str | None) -> Iterator["_RunSelector"]:
    if selection == RunSelection():
        raise UsageError("say which runs: name them, or give --older-than, --keep, --eval, --deleted or --all")
    config = find_config(config_file)
    started_before = float("inf")
    if selection.older_than is not None:
        started_before = now() - parse_duration(selection.older_than)
    if dry_run and maintenance.read_schema_version(config.store) not in (None, len(MIGRATIONS)):
        raise UsageError("reading this older store would upgrade it. Run `trialkit tidy upgrade` first.")
    with Store(config.store) as store:
        yield _RunSelector(store, config, selection, started_before)


class _RunSelector:
    """Finds the runs that a RunSelection means, and collects the reasons why some must be left alone.

    `run --base` stores two runs: the head, and a baseline run whose `base_of` is the head's id. A baseline run is
    never selected by itself, only together with its head. It is an orphan if its head was deleted.
    """

    def __init__(self, store: Store, config: Config, selection: RunSelection, started_before: float) -> None:
        self.store = store
        self.skipped: list[str] = []
        self._root = config.root
        self._selection = selection
        self._started_before = started_before

        listing = maintenance.list_all_runs(store)
        self._runs = {run.id: run for run, _ in listing}  # Newest first.
        self._archived_ids = {run.id for run, is_archived in listing if is_archived}

        self._readers: dict[str, str] = {}
        """Maps a run's id to that of an active run which is rescoring it, or using it as its base."""
        for run_id in maintenance.find_active_runs(store):
            active = self._runs.get(run_id)
            if active and active.rescored:
                self._readers[active.rescored] = active.id
            if active and active.base:
                self._readers[active.base.ref] = active.id

    def select(self, archived: bool | None = None, include_orphans: bool = False) -> list[Run]:
        """Return the selected runs, newest first. If `archived` is not None, a run must also be in that state."""
        named = [self._resolve(reference, archived) for reference in self._selection.runs]
        for run in named:
            if self._is_selected_only_with_head(run, include_orphans):
                raise UsageError(
                    f"run {run.id} is the baseline of run {run.base_of}, and changes with it. Name that run instead."
                )
        named_ids = {run.id for run in named}

        matching = []
        for run in self._runs.values():
            if named_ids and run.id not in named_ids:
                continue
            is_archived = run.id in self._archived_ids
            if archived is not None and is_archived != archived:
                if named_ids:
                    state = "already archived" if is_archived else "not archived"
                    self.skipped.append(f"Run {run.id} is {state}.")
            elif not self._is_selected_only_with_head(run, include_orphans) and self._matches_filters(run):
                matching.append(run)

        kept_ids = self._ids_to_keep(matching)
        return [run for run in matching if run.id not in kept_ids and run.started < self._started_before]

    def ids_with_baseline(self, run: Run) -> list[str]:
        """Return the run's id, followed by that of its baseline run if it has one."""
        baseline = self._runs.get(run.base.run) if run.base else None
        if baseline and baseline.base_of == run.id:
            return [run.id, baseline.id]
        return [run.id]

    def check_not_in_use(self, run: Run) -> bool:
        """Return whether the run may be changed now. If not, add the reason to `skipped`."""
        if any(self.store.runs.is_claimed(run_id) for run_id in self.ids_with_baseline(run)):
            self.skipped.append(f"Run {run.id} is still running, so it stays as it is.")
            return False
        if run.id in self._readers:
            self.skipped.append(f"Run {run.id} is being read by run {self._readers[run.id]}, so it stays as it is.")
            return False
        return True

    def _is_selected_only_with_head(self, run: Run, include_orphans: bool) -> bool:
        if not run.base_of:
            return False
        is_orphan = run.base_of not in self._runs
        return not (is_orphan and include_orphans)

    def _resolve(self, reference: str, archived: bool | None) -> Run:
        """When archived runs are meant, `last` is the newest of those, so that `restore last` undoes `archive last`."""
        among_archived = archived or self._selection.archived
        relative = re.fullmatch(r"last(?:~(\d{1,9}))?", reference)
        if not among_archived or not relative:
            return self.store.runs.get(reference)
        candidates = [run for run in self._runs.values() if run.id in self._archived_ids and not run.base_of]
        index = int(relative[1] or 0)
        if index >= len(candidates):
            raise UsageError(
                f'there is no archived run "{reference}". `trialkit tidy restore --all --dry-run` lists them.'
            )
        return candidates[index]

    def _matches_filters(self, run: Run) -> bool:
        selection = self._selection
        if selection.archived and run.id not in self._archived_ids:
            return False
        if selection.eval and (not run.evals or any(info.name not in selection.eval for info in run.evals)):
            return False
        if selection.deleted and not self._eval_files_are_gone(run):
            return False
        return selection.label.items() <= run.labels.items()

    def _eval_files_are_gone(self, run: Run) -> bool:
        if not run.evals or any(is_alias(info.file) for info in run.evals):
            return False
        return all(info.file and not (self._root / run.folder / info.file).exists() for info in run.evals)

    def _ids_to_keep(self, matching: list[Run]) -> set[str]:
        """Apply `--keep N`. Runs in the history are kept first, and archived or temporary ones only after them."""
        by_priority = sorted(matching, key=lambda run: run.id in self._archived_ids or run.temporary)
        return {run.id for run in by_priority[: self._selection.keep or 0]}
