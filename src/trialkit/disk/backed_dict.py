"""A mapping that may come to hold a key for each case or trial, in memory that does not follow their number."""

import sqlite3
from typing import Any
from weakref import finalize

_IN_MEMORY = 20_000


class DiskBackedDict:
    """Maps text to text or numbers. Past the first keys, it writes to a temporary file."""

    def __init__(self) -> None:
        self._first: dict[str, Any] = {}
        self._rest: sqlite3.Connection | None = None

    def add(self, key: str, value: str | int = 1) -> bool:
        """Whether the key is new. One that is not keeps its value."""
        if key in self._first:
            return False
        if len(self._first) < _IN_MEMORY:
            self._first[key] = value
            return True
        rest = self._rest or self._open()
        return rest.execute("INSERT OR IGNORE INTO ledger VALUES (?, ?)", (key, value)).rowcount == 1

    def get(self, key: str) -> Any:
        if key in self._first or not self._rest:
            return self._first.get(key)
        return self._rest.execute("SELECT max(value) FROM ledger WHERE key = ?", (key,)).fetchone()[0]

    def count(self, key: str) -> int:
        """Add 1 to a key's number, from 0, and return it."""
        if self.add(key):
            return 1
        if self._rest and key not in self._first:
            self._rest.execute("UPDATE ledger SET value = value + 1 WHERE key = ?", (key,))
        else:
            self._first[key] += 1
        return int(self.get(key))

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and self.get(key) is not None

    def _open(self) -> sqlite3.Connection:
        self._rest = db = sqlite3.connect("", check_same_thread=False)
        finalize(self, db.close)
        db.executescript("PRAGMA journal_mode = OFF; CREATE TABLE ledger (key TEXT PRIMARY KEY, value) WITHOUT ROWID")
        return db
