"""Opens the store's SQLite database so that several runs and readers can share it, and writes to it efficiently."""

import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from trialkit.store.migrations import MIGRATIONS, get_schema_version, migrate

_BUSY_TIMEOUT_SECONDS = 120  # How long to wait for another writer.

# An INSERT has one of these numbers of rows. There are few, because each is a statement to prepare and cache.
_ROWS_PER_INSERT = (128, 8, 1)


def connect(path: Path | str) -> sqlite3.Connection:
    """Open a database in autocommit mode, and upgrade its schema if it is out of date."""
    # A run uses the connection from three threads: one plans, one generates jobs and one commits.
    db = sqlite3.connect(path, timeout=_BUSY_TIMEOUT_SECONDS, isolation_level=None, check_same_thread=False)
    try:
        _enable_write_ahead_log(db)
        db.execute("PRAGMA synchronous = NORMAL")
        db.execute("PRAGMA foreign_keys = ON")
        db.execute("PRAGMA cache_size = -8000")  # A negative size is in KiB.
        db.create_function("has_word", 2, _has_word)
        if get_schema_version(db) < len(MIGRATIONS):
            with transaction(db):
                migrate(db)
    except BaseException:
        db.close()
        raise
    return db


def _has_word(record: bytes, word: str) -> bool:
    """The SQL function that searches a stored record for a case-folded word. SQLite's own folding is ASCII only."""
    return word in record.decode(errors="replace").casefold()


def _enable_write_ahead_log(db: sqlite3.Connection) -> None:
    # When two processes create a store at the same time, SQLite fails one of them at once and ignores the timeout.
    deadline = time.monotonic() + _BUSY_TIMEOUT_SECONDS
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            is_busy = error.sqlite_errorname.startswith("SQLITE_BUSY")
            if not is_busy or time.monotonic() > deadline:
                raise
            time.sleep(0.02)


def insert_rows(db: sqlite3.Connection, insert_clause: str, values: Sequence[object], *, columns: int) -> None:
    """Insert many rows with few statements. `values` is a flat list that holds one row after another.

    `executemany` would release the GIL for every row, and in a run each release causes a thread switch.
    """
    row_placeholders = "(" + ",".join(["?"] * columns) + ")"
    start = 0
    for row_count in _ROWS_PER_INSERT:
        statement = f"{insert_clause} VALUES " + ",".join([row_placeholders] * row_count)
        value_count = row_count * columns
        while len(values) - start >= value_count:
            db.execute(statement, values[start : start + value_count])
            start += value_count


@contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    """Commit on success and roll back on an error.

    The write lock is taken at the start, because a transaction that has already read cannot wait for it.
    """
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield
