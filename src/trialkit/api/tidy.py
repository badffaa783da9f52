"""`trialkit tidy`. None of it imports an eval."""

import re
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Annotated, NamedTuple

from trialkit.config.durations import parse_duration
from trialkit.errors import UsageError
from trialkit.project.config import find_config
from trialkit.records.flags import flag
from trialkit.records.runs import Run
from trialkit.store import garbage, maintenance
from trialkit.store.database import Store
from trialkit.store.grade_queries import find_manual_grades
from trialkit.store.migrations import MIGRATIONS
from trialkit.tracing.clock import now
from trialkit.values.record import Record


class Choice(Record, kw_only=True):
    """The runs that meet all of these."""

    runs: Sequence[str] = ()
    older_than: Annotated[str | None, flag("Filters", "Runs that started longer ago than this: 30d, 12h, 2w.")] = None
    keep: Annotated[int | None, flag("Filters", "Spare the newest N of the runs that match.")] = None
    eval: Annotated[list[str], flag("Filters", "Runs of this eval and no other. Repeatable.")] = []
    label: Annotated[dict[str, str], flag("Filters", "Runs with K=V. Repeatable.")] = {}
    deleted: Annotated[bool, flag("Filters", "Runs whose evals' files are all gone.")] = False
    archived: Annotated[bool, flag("Filters", "Runs that are archived.")] = False
    all: Annotated[bool, flag("Filters", "Every run.")] = False

    def __post_init__(self) -> None:
        if self.keep is not None and self.keep < 0:
            raise ValueError(f"keep is a number of runs, not {self.keep}")


class Tidied(NamedTuple):
    runs: list[Run]
    spared: list[str]
    """A sentence for each run that was chosen and left alone."""
    bytes: int = 0
    """Of the runs' folders that went."""
    unused: garbage.Garbage = garbage.Garbage()


def archive(choice: Choice, dry: bool, config: str | None = None, *, restore: bool = False) -> Tidied:
    with _Tidying(choice, dry, config).opened() as job:
        runs = [run for run in job.chosen(archived=restore) if job.is_free(run)]
        for run in () if dry else runs:
            maintenance.set_archived(job.store, run.id, not restore)
    return Tidied(runs, job.spared)


def prune(choice: Choice | None, dry: bool, config: str | None = None) -> Tidied:
    """With no choice, only what nothing uses."""
    with _Tidying(choice or Choice(all=True), dry, config).opened() as job:
        store, runs, ids, size = job.store, [], set[str](), 0
        for run in job.chosen(orphans=True) if choice else ():
            if not job.choice.runs and any(any(find_manual_grades(store.db, id)) for id in job.sides(run)):
                job.spared.append(f"Run {run.id} has manual grades, so it stays unless it is named.")
                continue
            with job.holding(run) as held:
                runs += [run] * bool(held)
                for id in held:
                    ids.add(id)
                    size += _size(store.runs.folder(id))
                    if not dry:
                        store.runs.delete(id)
        return Tidied(
            runs, job.spared, size, garbage.measure_garbage(store, ids) if dry else garbage.collect_garbage(store)
        )


def remove_sandboxes(choice: Choice, dry: bool, config: str | None = None) -> Tidied:
    with _Tidying(choice, dry, config).opened() as job:
        runs, size = [], 0
        for run in job.chosen(orphans=True):
            kept = [path for id in job.sides(run) if (path := job.store.runs.folder(id) / "sandboxes").is_dir()]
            if kept and job.is_free(run):
                runs.append(run)
                size += sum(map(_size, kept))
                for path in () if dry else kept:
                    shutil.rmtree(path)
    return Tidied(runs, job.spared, size)


def upgrade(dry: bool, config: str | None = None) -> tuple[int, int]:
    """The store's format before, and today's."""
    folder = find_config(config).store
    if (before := maintenance.read_schema_version(folder)) is None:
        raise UsageError(f"there is no store at {folder}")
    if not dry:
        Store(folder).close()
    return before, len(MIGRATIONS)


def _size(folder: Path) -> int:
    return sum(path.lstat().st_size for path in folder.rglob("*") if not path.is_dir())


class _Tidying:
    def __init__(self, choice: Choice, dry: bool, config: str | None) -> None:
        if choice == Choice():
            raise UsageError("say which runs: name them, or give --older-than, --keep, --eval, --deleted or --all")
        self.choice = choice
        self.spared: list[str] = []
        self._dry = dry
        self._config = find_config(config)
        self._before = now() - parse_duration(choice.older_than) if choice.older_than is not None else float("inf")

    @contextmanager
    def opened(self) -> Iterator["_Tidying"]:
        if self._dry and maintenance.read_schema_version(self._config.store) not in (None, len(MIGRATIONS)):
            raise UsageError("reading this older store would upgrade it. Run `trialkit tidy upgrade` first.")
        with Store(self._config.store) as self.store:
            self._every = maintenance.list_all_runs(self.store)
            self._runs = {run.id: run for run, _ in self._every}
            going = [run for id in maintenance.find_active_runs(self.store) if (run := self._runs.get(id))]
            self._read = {id: run.id for run in going for id in (run.rescored, run.base and run.base.ref) if id}
            yield self

    def chosen(self, archived: bool | None = None, orphans: bool = False) -> list[Run]:
        """A base's side follows its run. `orphans` adds the sides whose run has gone."""
        choice, named = self.choice, [self._named(reference, archived) for reference in self.choice.runs]

        def stands_alone(run: Run) -> bool:
            return not run.base_of or (orphans and run.base_of not in self._runs)

        if side := next((run for run in named if not stands_alone(run)), None):
            raise UsageError(f"run {side.id} is the base's side of run {side.base_of}, and follows it. Name that one.")
        ids = {run.id for run in named}
        already = (run.id for run, hidden in self._every if run.id in ids and archived not in (None, hidden))
        self.spared += [f"Run {id} is {'not' if archived else 'already'} archived." for id in already]
        matching = [
            run
            for run, hidden in self._every
            if (run.id in ids or not ids) and stands_alone(run) and self._matches(run)
            if archived in (None, hidden) and (hidden or not choice.archived)
        ]
        # Runs that are out of the history must not use up the places of those that are in it.
        in_history = {run.id for run, hidden in self._every if not (hidden or run.temporary)}
        newest = sorted(matching, key=lambda run: run.id not in in_history)[: choice.keep or 0]
        kept = {run.id for run in newest}
        return [run for run in matching if run.id not in kept and run.started < self._before]

    def _named(self, reference: str, archived: bool | None) -> Run:
        """Among archived runs `last` is the newest of them, so that `restore last` undoes `archive last`."""
        if not (archived or self.choice.archived) or not (back := re.fullmatch(r"last(?:~(\d{1,9}))?", reference)):
            return self.store.runs.get(reference)
        hidden = [run for run, hidden in self._every if hidden and not run.base_of]
        if (at := int(back[1] or 0)) >= len(hidden):
            raise UsageError(
                f'there is no archived run "{reference}". `trialkit tidy restore --all --dry-run` lists them.'
            )
        return hidden[at]

    def _matches(self, run: Run) -> bool:
        choice, root = self.choice, self._config.root
        return (
            choice.label.items() <= run.labels.items()
            and (not choice.eval or {info.name for info in run.evals} <= set(choice.eval))
            and (not choice.deleted or all(info.file and not (root / info.file).exists() for info in run.evals))
        )

    def sides(self, run: Run) -> list[str]:
        """The run's id, and that of its base's side."""
        side = self._runs.get(run.base.run) if run.base else None
        return [run.id, side.id] if side and side.base_of == run.id else [run.id]

    def is_free(self, run: Run) -> bool:
        if any(map(self.store.runs.is_claimed, self.sides(run))):
            self.spared.append(f"Run {run.id} is still going, so it stays as it is.")
        elif run.id in self._read:
            self.spared.append(f"Run {run.id} is being read by run {self._read[run.id]}, so it stays as it is.")
        else:
            return True
        return False

    @contextmanager
    def holding(self, run: Run) -> Iterator[list[str]]:
        """Its sides, which nothing can resume meanwhile, or none if it is in use."""
        with ExitStack() as claims:
            ids = self.sides(run) if self.is_free(run) else []
            for id in () if self._dry else ids:
                claims.enter_context(self.store.runs.claim(id))
            yield ids
