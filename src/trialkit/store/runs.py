"""The table of runs."""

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

from trialkit.core.disk import write_whole
from trialkit.core.errors import UsageError, listing
from trialkit.core.runs import Run
from trialkit.core.secrets import Secrets
from trialkit.core.summaries import Summary
from trialkit.store.decoding import row_decoder
from trialkit.tracing.clock import now

T = TypeVar("T")

RUN_SEQ = "(SELECT seq FROM runs WHERE id = ?)"
_IN_HISTORY = "NOT temporary AND NOT archived"
_NEWEST_FIRST = "ORDER BY started DESC, seq DESC"

decode_run = row_decoder(Run, "a run")
_decode_summary = row_decoder(Summary, "a run's summary")


class Runs:
    def __init__(self, db: sqlite3.Connection, folder: Path, secrets: Secrets) -> None:
        self._db = db
        self._folder = folder
        self._secrets = secrets
        self._held: set[str] = set()

    def folder(self, id: str) -> Path:
        """Where a run's summary and event log are kept as files."""
        return self._folder / id

    def save(self, run: Run, summary: Summary | None = None) -> None:
        """The summary is also written as `summary.json`, which never outlasts the one in the table."""
        file, encoded = self.folder(run.id) / "summary.json", self._encode(summary) if summary else None
        file.unlink(missing_ok=True)
        self._db.execute(
            "INSERT INTO runs (id, started, heartbeat, temporary, archived, record, summary) "
            "VALUES (?, ?, ?, ?, ?, ?, ?) "
            "ON CONFLICT (id) DO UPDATE SET heartbeat = excluded.heartbeat, record = excluded.record, "
            "summary = excluded.summary",
            (run.id, run.started, now(), run.temporary, bool(run.base_of), self._encode(run), encoded),
        )
        if encoded:
            write_whole(file, msgspec.json.format(encoded))

    def beat(self, id: str) -> None:
        self._db.execute("UPDATE runs SET heartbeat = ? WHERE id = ?", (now(), id))

    def summary(self, id: str) -> Summary | None:
        """The summary that was saved when the run ended, unless its trials have changed since."""
        (saved,) = self._db.execute("SELECT summary FROM runs WHERE id = ?", (id,)).fetchone()
        return _decode_summary(saved) if saved else None

    def save_finding(self, id: str, name: str, finding: Any) -> None:
        self._db.execute(f"INSERT OR REPLACE INTO findings VALUES ({RUN_SEQ}, ?, ?)", (id, name, self._encode(finding)))

    def finding(self, id: str, name: str, kind: type[T]) -> T | None:
        row = self._db.execute(f"SELECT record FROM findings WHERE run = {RUN_SEQ} AND name = ?", (id, name)).fetchone()
        if row is None:
            return None
        return row_decoder(kind, f'the "{name}" of run {id}')(row[0])

    def get(self, reference: str) -> Run:
        """By id, by the start of an id, or as `last` or `last~N`."""
        if back := re.fullmatch(r"last(?:~(\d{1,9}))?", reference):
            query = f"SELECT record FROM runs WHERE {_IN_HISTORY} {_NEWEST_FIRST} LIMIT 1 OFFSET ?"
            rows = self._db.execute(query, (int(back[1] or 0),)).fetchall()
        else:
            query = "SELECT record FROM runs WHERE id >= ?1 AND id < ?1 || '~' AND ?1 != '' LIMIT 6"
            rows = self._db.execute(query, (reference,)).fetchall()
        runs = [self._decode(record) for (record,) in rows]
        if len(runs) > 1:
            raise UsageError(f'"{reference}" could be the runs {listing(run.id for run in runs)}: give more of the id')
        if not runs and not self._db.execute("SELECT 1 FROM runs").fetchone():
            raise UsageError(f"there are no runs in {self._folder.parent} yet. Start one with `trialkit run`.")
        if not runs:
            raise UsageError(f'there is no run "{reference}". `trialkit runs` lists them.')
        return runs[0]

    def history(self) -> Iterator[Run]:
        """Newest first."""
        rows = self._db.execute(f"SELECT record FROM runs WHERE {_IN_HISTORY} {_NEWEST_FIRST}")
        return (self._decode(record) for (record,) in rows)

    def since(self, moment: float) -> Iterator[Run]:
        """Newest first, with those that are out of the history for being archived or a base's."""
        rows = self._db.execute(
            f"SELECT record FROM runs WHERE NOT temporary AND started > ? {_NEWEST_FIRST}", (moment,)
        )
        return (self._decode(record) for (record,) in rows)

    def delete(self, id: str) -> None:
        self._db.execute("DELETE FROM runs WHERE id = ?", (id,))
        shutil.rmtree(self.folder(id), ignore_errors=True)

    def delete_temporary(self, before: float) -> None:
        for (id,) in self._db.execute("SELECT id FROM runs WHERE temporary AND heartbeat < ?", (before,)).fetchall():
            self.delete(id)

    @contextmanager
    def claim(self, id: str) -> Iterator[None]:
        """Hold the run for this `Store`, which may nest claims. The system lets go however the process dies."""
        if id in self._held:
            yield
            return
        self.folder(id).mkdir(parents=True, exist_ok=True)
        with closing(sqlite3.connect(self.folder(id) / "lock", timeout=1, check_same_thread=False)) as lock:
            try:
                lock.executescript("PRAGMA journal_mode = OFF; BEGIN EXCLUSIVE")
            except sqlite3.OperationalError as error:
                if error.sqlite_errorname != "SQLITE_BUSY":
                    raise
                raise UsageError(f"run {id} is still going in another process") from None
            write_whole(self.folder(id) / "process", f"{os.getpid()} {platform.node()}".encode())
            self._held.add(id)
            try:
                yield
            finally:
                self._held.remove(id)

    def process(self, id: str) -> int | None:
        """The id of the process that last held the run, if that was on this machine."""
        file = self.folder(id) / "process"
        pid, _, machine = file.read_text().partition(" ") if file.exists() else ("", "", "")
        return int(pid) if pid and machine == platform.node() else None

    def is_claimed(self, id: str) -> bool:
        if not (self.folder(id) / "lock").exists():
            return False
        with closing(sqlite3.connect(self.folder(id) / "lock", timeout=0)) as lock:
            try:
                lock.execute("PRAGMA schema_version")
            except sqlite3.OperationalError:
                return True
        return False

    def _decode(self, record: bytes) -> Run:
        run = decode_run(record)
        if run.state != "running" or self.is_claimed(run.id):
            return run
        # It may have ended, and let go, since it was read.
        latest = self._db.execute("SELECT record FROM runs WHERE id = ?", (run.id,)).fetchone()
        run = decode_run(latest[0]) if latest else run
        return replace(run, state="interrupted") if run.state == "running" else run

    def _encode(self, record: Any) -> bytes:
        return self._secrets.mask_bytes(msgspec.json.encode(record))
