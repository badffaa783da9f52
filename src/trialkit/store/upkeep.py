"""Looks after a store: what is archived, and what nothing uses any more."""

import re
import sqlite3
from collections.abc import Collection, Iterable
from contextlib import closing
from pathlib import Path
from typing import NamedTuple

from trialkit.core.errors import UsageError
from trialkit.core.outputs import Attachment
from trialkit.core.record import Record
from trialkit.core.runs import Run
from trialkit.store.connection import transaction
from trialkit.store.database import Store
from trialkit.store.decoding import row_decoder
from trialkit.store.migrations import version_of
from trialkit.store.runs import decode_run

_BATCH = 2000  # Blobs removed under one lock, so that a run that starts does not wait long.


class Unused(NamedTuple):
    datasets: int = 0
    blobs: int = 0
    bytes: int = 0
    """Of the blobs."""
    put_off: bool = False
    """A run is going, and may be about to use any of them, so the rest stay."""


class _Attached(Record):
    attachments: dict[str, Attachment] = {}


_decode_attached = row_decoder(_Attached, "a trial")


def stored_format(root: Path) -> int | None:
    """Without upgrading the store, as opening it would. None where there is none."""
    if not (file := root / "trialkit.db").is_file():
        return None
    try:
        with closing(sqlite3.connect(file)) as db:
            return version_of(db)
    except sqlite3.DatabaseError as error:
        raise UsageError(f"the store {root} cannot be opened: {error}") from None


def every_run(store: Store) -> list[tuple[Run, bool]]:
    """Newest first, each with whether it is archived. A run's state is as it was last saved."""
    rows = store.db.execute("SELECT record, archived FROM runs ORDER BY started DESC, seq DESC")
    return [(decode_run(record), bool(archived)) for record, archived in rows]


def set_archived(store: Store, id: str, archived: bool) -> None:
    store.db.execute("UPDATE runs SET archived = ? WHERE id = ?", (archived, id))


def going(store: Store) -> set[str]:
    """The runs that a process holds, with those that have no record yet."""
    return {folder.name for folder in store.root.glob("runs/*") if store.runs.is_claimed(folder.name)}


def unused(store: Store, without: Collection[str]) -> Unused:
    """What `sweep` would remove once these runs had gone."""
    if going(store):
        return Unused(put_off=True)
    blobs = _Marks(store, without).unmarked(_blobs(store))
    return Unused(len(_unused_datasets(store, without)), len(blobs), sum(path.stat().st_size for path in blobs))


def sweep(store: Store) -> Unused:
    """Remove the datasets and blobs that no run uses.

    A run saves these before the rows that name them. But it is claimed first, and then needs the write lock, so nothing
    is in that gap while this holds the lock and no run is claimed.
    """
    marks, count, size = _Marks(store), 0, 0
    with transaction(store.db):
        if going(store):
            return Unused(put_off=True)
        datasets = _unused_datasets(store)
        store.db.executemany("DELETE FROM datasets WHERE key = ?", [(key,) for key in datasets])
    candidates = marks.unmarked(_blobs(store))
    for start in range(0, len(candidates), _BATCH):
        with transaction(store.db):
            if going(store):
                return Unused(len(datasets), count, size, put_off=True)
            for path in filter(Path.exists, marks.unmarked(candidates[start : start + _BATCH])):
                count, size = count + 1, size + path.stat().st_size
                path.unlink()
    _shrink(store)
    return Unused(len(datasets), count, size)


def _shrink(store: Store) -> None:
    """SQLite reuses free pages, so the file is rewritten only when a quarter of it is free."""
    free, pages = store.db.execute("SELECT * FROM pragma_freelist_count, pragma_page_count").fetchone()
    if free * 4 > pages and not going(store):
        store.db.execute("VACUUM")


def _unused_datasets(store: Store, without: Collection[str] = ()) -> set[str]:
    keys = {key for (key,) in store.db.execute("SELECT key FROM datasets")}
    for run, _ in every_run(store):
        if run.id not in without:
            keys -= {*(info.dataset for info in run.evals), *(run.base.datasets.values() if run.base else ())}
    return keys


def _blobs(store: Store) -> list[Path]:
    """With those that a killed process left half written."""
    return [path for path in store.root.glob("blobs/??/*") if re.fullmatch(r"[0-9a-f]{62}(\.\w+\.part)?", path.name)]


class _Marks:
    """The blobs that trials use. Each look reads only the trials that were stored since the last."""

    def __init__(self, store: Store, without: Collection[str] = ()) -> None:
        self._store = store
        self._without = without
        self._keys: set[str] = set()
        self._seq = 0

    def unmarked(self, paths: Iterable[Path]) -> list[Path]:
        query = (
            "SELECT trial, runs.id, records.record FROM records CROSS JOIN trials ON trial = trials.seq "
            "CROSS JOIN runs ON run = runs.seq WHERE trial > ? ORDER BY trial"
        )
        for seq, run, record in self._store.db.execute(query, (self._seq,)):
            self._seq = seq
            if run in self._without:
                continue
            if isinstance(record, str):
                self._keys.add(record)
                record = self._store.blobs.get(record) or b"{}"
            if not isinstance(record, bytes) or b'"attachments"' in record:
                self._keys.update(a.blob for a in _decode_attached(record).attachments.values())
        return [path for path in paths if path.parent.name + path.name not in self._keys]
