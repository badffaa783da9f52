"""One SQLite connection, set up so that runs and readers can share the file."""

import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from trialkit.store.migrations import STEPS, migrate, version_of

_PATIENCE = 120  # Seconds to wait for another writer.
_ROWS = (128, 8, 1)  # To a statement. Each number of rows is a statement to prepare and keep.


def connect(path: Path | str) -> sqlite3.Connection:
    # A run plans on one thread, draws jobs on another, and commits on a third.
    db = sqlite3.connect(path, timeout=_PATIENCE, isolation_level=None, check_same_thread=False)
    try:
        _use_wal(db)
        db.executescript("PRAGMA synchronous = NORMAL; PRAGMA foreign_keys = ON; PRAGMA cache_size = -8000")
        if version_of(db) < len(STEPS):
            with transaction(db):
                migrate(db)
    except BaseException:
        db.close()
        raise
    return db


def _use_wal(db: sqlite3.Connection) -> None:
    """When two processes create a store together, SQLite refuses one of them at once, whatever the timeout."""
    deadline = time.monotonic() + _PATIENCE
    while True:
        try:
            db.execute("PRAGMA journal_mode = WAL")
            return
        except sqlite3.OperationalError as error:
            if not error.sqlite_errorname.startswith("SQLITE_BUSY") or time.monotonic() > deadline:
                raise
            time.sleep(0.02)


def insert(db: sqlite3.Connection, start: str, width: int, cells: Sequence[object]) -> None:
    """Insert rows of `width` cells. `executemany` lets go of the GIL for each, which in a run switches threads."""
    marks = f"({','.join('?' * width)})"
    at = 0
    for rows in _ROWS:
        statement, size = f"{start} VALUES {','.join([marks] * rows)}", rows * width
        while len(cells) - at >= size:
            db.execute(statement, cells[at : at + size])
            at += size


@contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    """Takes the write lock at the start: a reader that turns writer midway cannot wait for it."""
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield
