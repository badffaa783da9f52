"""One SQLite connection, set up so that runs and readers can share the file."""

import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from pathlib import Path

from trialkit.store.migrations import STEPS, migrate, version_of

_PATIENCE = 120  # Seconds to wait for another writer.
_ROWS = 32  # To a statement. Each number of rows is a statement to prepare and keep.


def connect(path: Path | str) -> sqlite3.Connection:
    # A run plans on one thread and writes on another, never both at once.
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


def insert(db: sqlite3.Connection, start: str, rows: Sequence[Sequence[object]]) -> None:
    """`executemany` lets go of the GIL for each row, and in a run each is then a switch of threads."""
    for at in range(0, len(rows), _ROWS):
        some, marks = rows[at : at + _ROWS], f"({','.join('?' * len(rows[0]))})"
        db.execute(f"{start} VALUES {','.join([marks] * len(some))}", list(chain.from_iterable(some)))


@contextmanager
def transaction(db: sqlite3.Connection) -> Iterator[None]:
    """Takes the write lock at the start: a reader that turns writer midway cannot wait for it."""
    db.execute("BEGIN IMMEDIATE")
    with db:
        yield
