"""A dictionary whose memory use is bounded, for jobs that need a key for every case or trial."""

import sqlite3
from typing import Any
from weakref import finalize

_IN_MEMORY = 20_000


class DiskBackedDict:
    """Maps text to text or integers. The first keys stay in memory, and the rest go to a temporary SQLite file."""

    def __init__(self) -> None:
        self._memory: dict[str, Any] = {}
        self._database: sqlite3.Connection | None = None

    def add(self, key: str, value: str | int = 1) -> bool:
        """Add the key if it is new, and return whether it was. An existing key keeps its value."""
        if key in self._memory:
            return False
        if len(self._memory) < _IN_MEMORY:
            self._memory[key] = value
            return True
        if self._database is None:
            self._database = self._open_database()
        cursor = self._database.execute("INSERT OR IGNORE INTO entries VALUES (?, ?)", (key, value))
        return cursor.rowcount == 1

    def get(self, key: str) -> Any:
        """Return the key's value, or None if it is missing."""
        if key in self._memory or self._database is None:
            return self._memory.get(key)
        row = self._database.execute("SELECT value FROM entries WHERE key = ?", (key,)).fetchone()
        return row[0] if row else None

    def increment(self, key: str) -> int:
        """Count one more occurrence of the key, and return its total."""
        if self.add(key, 1):
            return 1
        if key in self._memory or self._database is None:
            self._memory[key] += 1
        else:
            self._database.execute("UPDATE entries SET value = value + 1 WHERE key = ?", (key,))
        return int(self.get(key))

    def __contains__(self, key: object) -> bool:
        return isinstance(key, str) and self.get(key) is not None

    def _open_database(self) -> sqlite3.Connection:
        # With an empty name, SQLite makes a temporary file and deletes it when the connection closes.
        database = sqlite3.connect("", check_same_thread=False)
        finalize(self, database.close)
        database.execute("PRAGMA journal_mode = OFF")
        database.execute("CREATE TABLE entries (key TEXT PRIMARY KEY, value) WITHOUT ROWID")
        return database
