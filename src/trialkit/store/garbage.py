"""Garbage collection: finds and deletes the datasets and blobs that no run uses."""

import re
from collections.abc import Collection, Iterable
from pathlib import Path
from typing import NamedTuple

from trialkit.records.outputs import Attachment
from trialkit.store.connection import transaction
from trialkit.store.database import Store
from trialkit.store.decoding import row_decoder
from trialkit.store.maintenance import find_active_runs, list_all_runs
from trialkit.values.record import Record

# Blobs are deleted in batches, so that a run that starts meanwhile does not wait long for the write lock.
_BLOBS_PER_TRANSACTION = 2000

# This also matches the temporary file of a blob that a killed process left half written.
_BLOB_FILE_NAME = re.compile(r"[0-9a-f]{62}(\.\w+\.part)?")


class Garbage(NamedTuple):
    """How much garbage was deleted, or would be."""

    datasets: int = 0
    blobs: int = 0
    bytes: int = 0
    """The total size of the blobs."""
    deferred: bool = False
    """Whether some was left because a run is in progress, and could be about to use any of it."""


class _TrialAttachments(Record):
    """The only field of a trial's record that garbage collection has to decode."""

    attachments: dict[str, Attachment] = {}


_decode_attachments = row_decoder(_TrialAttachments, "a trial")


def measure_garbage(store: Store, deleted_run_ids: Collection[str]) -> Garbage:
    """Return what `collect_garbage` would delete if the given runs were deleted first."""
    if find_active_runs(store):
        return Garbage(deferred=True)
    blobs = _BlobReferences(store, deleted_run_ids).select_unused(_list_blob_files(store))
    datasets = _find_unused_datasets(store, deleted_run_ids)
    return Garbage(len(datasets), len(blobs), sum(path.stat().st_size for path in blobs))


def collect_garbage(store: Store) -> Garbage:
    """Delete the datasets and blobs that no run uses.

    A run saves a dataset or a blob before the row that refers to it, so for a moment it looks unused. But a run is
    claimed first, and then needs the write lock. So nothing is in that state while this function holds the write lock
    and no run is claimed.
    """
    with transaction(store.db):
        if find_active_runs(store):
            return Garbage(deferred=True)
        datasets = _find_unused_datasets(store)
        store.db.executemany("DELETE FROM datasets WHERE key = ?", [(key,) for key in datasets])

    # The slow scan of every trial is done without the lock. Each batch is then checked again with it.
    references = _BlobReferences(store)
    candidates = references.select_unused(_list_blob_files(store))
    deleted_blobs = 0
    deleted_bytes = 0
    for start in range(0, len(candidates), _BLOBS_PER_TRANSACTION):
        batch = candidates[start : start + _BLOBS_PER_TRANSACTION]
        with transaction(store.db):
            if find_active_runs(store):
                return Garbage(len(datasets), deleted_blobs, deleted_bytes, deferred=True)
            for path in references.select_unused(batch):
                if path.exists():
                    deleted_blobs += 1
                    deleted_bytes += path.stat().st_size
                    path.unlink()

    _vacuum_if_worthwhile(store)
    return Garbage(len(datasets), deleted_blobs, deleted_bytes)


def _vacuum_if_worthwhile(store: Store) -> None:
    """Shrink the database file if over a quarter of it is free. SQLite reuses free pages, so fewer do not matter."""
    free_pages, total_pages = store.db.execute("SELECT * FROM pragma_freelist_count, pragma_page_count").fetchone()
    if free_pages > total_pages / 4 and not find_active_runs(store):
        store.db.execute("VACUUM")


def _find_unused_datasets(store: Store, ignored_run_ids: Collection[str] = ()) -> set[str]:
    unused_keys = {key for (key,) in store.db.execute("SELECT key FROM datasets")}
    for run, _ in list_all_runs(store):
        if run.id in ignored_run_ids:
            continue
        unused_keys.difference_update(info.dataset for info in run.evals)
        if run.base:
            unused_keys.difference_update(run.base.datasets.values())
    return unused_keys


def _list_blob_files(store: Store) -> list[Path]:
    return [path for path in store.root.glob("blobs/??/*") if _BLOB_FILE_NAME.fullmatch(path.name)]


class _BlobReferences:
    """Tracks which blobs are used by trials. Each check reads only the trials stored since the previous check."""

    def __init__(self, store: Store, ignored_run_ids: Collection[str] = ()) -> None:
        self._store = store
        self._ignored_run_ids = ignored_run_ids
        self._used_keys: set[str] = set()
        self._last_seq = 0

    def select_unused(self, blob_files: Iterable[Path]) -> list[Path]:
        self._scan_new_trials()
        # A blob's key is its folder's name followed by its file's name.
        return [path for path in blob_files if path.parent.name + path.name not in self._used_keys]

    def _scan_new_trials(self) -> None:
        query = """
            SELECT trial, runs.id, records.record
            FROM records CROSS JOIN trials ON trial = trials.seq CROSS JOIN runs ON run = runs.seq
            WHERE trial > ?
            ORDER BY trial
        """
        for seq, run_id, record in self._store.db.execute(query, (self._last_seq,)):
            self._last_seq = seq
            if run_id in self._ignored_run_ids:
                continue
            if isinstance(record, str):  # A large record is itself a blob, and this is its key.
                self._used_keys.add(record)
                record = self._store.blobs.get(record) or b"{}"
            # Most trials have no attachments, and need not be decoded.
            if isinstance(record, bytes) and b'"attachments"' not in record:
                continue
            attachments = _decode_attachments(record).attachments
            self._used_keys.update(attachment.blob for attachment in attachments.values())
