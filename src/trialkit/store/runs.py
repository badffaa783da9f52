"""The stored runs, and the lock that marks a run as in progress."""

import os
import platform
import re
import shutil
import sqlite3
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path
from typing import Any, TypeVar

import msgspec
from msgspec.structs import replace

from trialkit.disk.files import write_atomically
from trialkit.errors import UsageError, quote_names
from trialkit.masking.secrets import Secrets
from trialkit.records.run_summaries import RunSummary
from trialkit.records.runs import Run
from trialkit.store.decoding import row_decoder
from trialkit.tracing.clock import now

T = TypeVar("T")

RUN_SEQ = "(SELECT seq FROM runs WHERE id = ?)"
"""An SQL expression for a run's primary key. Its one parameter is the run's id."""

_STOPPING_FILE = "stopping"
_IN_HISTORY = "NOT temporary AND NOT archived"
_NEWEST_FIRST = "ORDER BY started DESC, seq DESC"

decode_run = row_decoder(Run, "a run")
_decode_summary = row_decoder(RunSummary, "a run's summary")


class Runs:
    """The `runs` and `findings` tables, and each run's folder."""

    def __init__(self, db: sqlite3.Connection, folder: Path, secrets: Secrets) -> None:
        self._db = db
        self._folder = folder
        self._secrets = secrets
        self._claimed_ids: set[str] = set()

    def folder(self, id: str) -> Path:
        """Return the folder that holds a run's files, such as its summary and its event log."""
        return self._folder / id

    def save(self, run: Run, summary: RunSummary | None = None) -> None:
        """Insert or update a run. Its summary is also written to `summary.json` in its folder."""
        summary_file = self.folder(run.id) / "summary.json"
        encoded_summary = self._encode(summary) if summary else None
        # The file is removed first and written last, so that it never outlasts the summary in the table.
        summary_file.unlink(missing_ok=True)
        archived = bool(run.base_of)  # The base side of a `--base` run is kept out of the history.
        self._db.execute(
            """
            INSERT INTO runs (id, started, heartbeat, temporary, archived, record, summary)
            VALUES (?, ?, ?, ?, ?, ?, ?)
            ON CONFLICT (id) DO UPDATE
            SET heartbeat = excluded.heartbeat, record = excluded.record, summary = excluded.summary
            """,
            (run.id, run.started, now(), run.temporary, archived, self._encode(run), encoded_summary),
        )
        if encoded_summary:
            write_atomically(summary_file, msgspec.json.format(encoded_summary))

    def update_heartbeat(self, id: str) -> None:
        """Update a run's heartbeat, to show that it is still alive."""
        self._db.execute("UPDATE runs SET heartbeat = ? WHERE id = ?", (now(), id))

    def summary(self, id: str) -> RunSummary | None:
        """Return the summary that was saved when the run ended, or None if its trials have changed since."""
        (saved,) = self._db.execute("SELECT summary FROM runs WHERE id = ?", (id,)).fetchone()
        return _decode_summary(saved) if saved else None

    def save_derived(self, id: str, name: str, value: Any) -> None:
        """Store a result that the run's trials alone cannot reproduce, since it took the user's code or other runs."""
        self._db.execute(f"INSERT OR REPLACE INTO findings VALUES ({RUN_SEQ}, ?, ?)", (id, name, self._encode(value)))

    def get_derived(self, id: str, name: str, kind: type[T]) -> T | None:
        """Return what `save_derived` stored under `name`, decoded as `kind`, or None if there is nothing."""
        row = self._db.execute(f"SELECT record FROM findings WHERE run = {RUN_SEQ} AND name = ?", (id, name)).fetchone()
        if row is None:
            return None
        decode = row_decoder(kind, f'the "{name}" of run {id}')
        return decode(row[0])

    def find(self, id: str) -> Run | None:
        """Return the run with this whole id, or None if it is not stored. A damaged run raises `DamagedStore`."""
        row = self._db.execute("SELECT record FROM runs WHERE id = ?", (id,)).fetchone()
        if row is None:
            return None
        return self._decode(row[0])

    def get(self, reference: str) -> Run:
        """Return the run with an id or id prefix, or `last`, or `last~N`. Raise `UsageError` unless one run matches."""
        relative = re.fullmatch(r"last(?:~(\d{1,9}))?", reference)
        if relative:
            runs_back = int(relative[1] or 0)
            query = f"SELECT record FROM runs WHERE {_IN_HISTORY} {_NEWEST_FIRST} LIMIT 1 OFFSET ?"
            rows = self._db.execute(query, (runs_back,)).fetchall()
        else:
            # This range matches a prefix and can use the index. "~" sorts after every character of an id.
            query = "SELECT record FROM runs WHERE id >= ?1 AND id < ?1 || '~' AND ?1 != '' LIMIT 6"
            rows = self._db.execute(query, (reference,)).fetchall()

        runs = [self._decode(record) for (record,) in rows]
        if len(runs) == 1:
            return runs[0]
        if runs:
            raise UsageError(
                f'"{reference}" could be the runs {quote_names(run.id for run in runs)}: give more of the id'
            )
        if self._db.execute("SELECT 1 FROM runs").fetchone() is None:
            raise UsageError(f"there are no runs in {self._folder.parent} yet. Start one with `trialkit run`.")
        raise UsageError(f'there is no run "{reference}". `trialkit runs` lists them.')

    def history(self) -> Iterator[Run]:
        """Iterate over the runs that are neither temporary nor archived, newest first."""
        rows = self._db.execute(f"SELECT record FROM runs WHERE {_IN_HISTORY} {_NEWEST_FIRST}")
        return (self._decode(record) for (record,) in rows)

    def since(self, timestamp: float) -> Iterator[Run]:
        """Iterate over the runs that started after a time, newest first. Archived runs and base runs are included."""
        query = f"SELECT record FROM runs WHERE NOT temporary AND started > ? {_NEWEST_FIRST}"
        rows = self._db.execute(query, (timestamp,))
        return (self._decode(record) for (record,) in rows)

    def delete(self, id: str) -> None:
        """Delete a run with its trials and its folder. Its blobs and datasets stay until garbage is collected."""
        self._db.execute("DELETE FROM runs WHERE id = ?", (id,))
        shutil.rmtree(self.folder(id), ignore_errors=True)

    def delete_temporary(self, before: float) -> None:
        """Delete the temporary runs whose last heartbeat was before a time."""
        rows = self._db.execute("SELECT id FROM runs WHERE temporary AND heartbeat < ?", (before,)).fetchall()
        for (id,) in rows:
            self.delete(id)

    @contextmanager
    def claim(self, id: str) -> Iterator[None]:
        """Lock a run, or raise `UsageError` if another process has it. One `Store` may nest claims on a run.

        The lock is an exclusive transaction on an empty SQLite file. The system releases it however the process dies.
        """
        if id in self._claimed_ids:
            yield
            return

        folder = self.folder(id)
        folder.mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(folder / "lock", timeout=1, check_same_thread=False)) as lock:
            try:
                lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
            except sqlite3.OperationalError as error:
                if error.sqlite_errorname != "SQLITE_BUSY":
                    raise
                raise UsageError(f"run {id} is still running in another process") from None
            (folder / _STOPPING_FILE).unlink(missing_ok=True)
            write_atomically(folder / "process", f"{os.getpid()} {platform.node()}".encode())
            self._claimed_ids.add(id)
            try:
                yield
            finally:
                self._claimed_ids.remove(id)

    def get_local_pid(self, id: str) -> int | None:
        """Return the id of the process that last claimed a run, if that was on this machine."""
        file = self.folder(id) / "process"
        if not file.exists():
            return None
        pid, _, hostname = file.read_text().partition(" ")
        if not pid or hostname != platform.node():
            return None
        return int(pid)

    def mark_stopping(self, id: str) -> None:
        """Note that a run has been asked to stop. The note lasts until the run is next claimed."""
        (self.folder(id) / _STOPPING_FILE).touch()

    def is_stopping(self, id: str) -> bool:
        return (self.folder(id) / _STOPPING_FILE).exists()

    def is_claimed(self, id: str) -> bool:
        """Return whether any process, including this one, holds a run's lock."""
        lock_file = self.folder(id) / "lock"
        if not lock_file.exists():
            return False
        with closing(sqlite3.connect(lock_file, timeout=0)) as lock:
            try:
                lock.execute("PRAGMA schema_version")  # Any read fails while the exclusive lock is held.
            except sqlite3.OperationalError:
                return True
        return False

    def _decode(self, record: bytes) -> Run:
        """Decode a run. One that was saved as running, but that no process has claimed, was interrupted."""
        run = decode_run(record)
        if run.state != "running" or self.is_claimed(run.id):
            return run

        # The run may have ended normally, and released its lock, since its record was read.
        latest_row = self._db.execute("SELECT record FROM runs WHERE id = ?", (run.id,)).fetchone()
        if latest_row:
            run = decode_run(latest_row[0])
        if run.state == "running":
            return replace(run, state="interrupted")
        return run

    def _encode(self, record: Any) -> bytes:
        return self._secrets.mask_bytes(msgspec.json.encode(record))
