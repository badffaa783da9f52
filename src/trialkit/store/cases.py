"""The cases that runs ran on."""

import sqlite3
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import msgspec

from trialkit.core.cases import Case
from trialkit.core.secrets import Secrets
from trialkit.store.connection import insert, transaction
from trialkit.store.decoding import DamagedStore, row_decoder

_BATCH = 500  # Rows in a transaction, so that a large dataset neither fills memory nor holds up another run's commits.
_OF_DATASET = "FROM cases WHERE dataset = (SELECT seq FROM datasets WHERE key = ?)"
_decode_fields = row_decoder(dict[str, Any], "a case")


class Cases:
    def __init__(self, db: sqlite3.Connection, secrets: Secrets) -> None:
        self._db = db
        self._secrets = secrets

    def save(self, key: str, cases: Iterable[Case]) -> None:
        db = self._db
        db.execute("INSERT OR IGNORE INTO datasets (key) VALUES (?)", (key,))
        seq, complete = db.execute("SELECT seq, complete FROM datasets WHERE key = ?", (key,)).fetchone()
        if complete:
            return
        left, saved = iter(cases), 0
        while batch := self._secrets.each_masked(list(islice(left, _BATCH))):
            cells: list[object] = []
            for position, case in enumerate(batch, saved):
                cells += (seq, position, case.id, case.digest, msgspec.json.encode(case.fields))
            with transaction(db):
                insert(db, "INSERT OR IGNORE INTO cases", 5, cells)
            saved += len(batch)
        db.execute("UPDATE datasets SET complete = 1 WHERE seq = ?", (seq,))

    def of(self, key: str) -> Iterator[Case]:
        rows = self._db.execute(f"SELECT position, id, digest, fields {_OF_DATASET} ORDER BY position", (key,))
        for expected, (position, id, digest, fields) in enumerate(rows):
            if position != expected:
                raise DamagedStore("a case", "its row is missing")
            yield Case(id, digest, _decode_fields(fields))

    def digests(self, key: str) -> Iterator[tuple[str, str]]:
        """Each case's id and digest, in order."""
        return self._db.execute(f"SELECT id, digest {_OF_DATASET} ORDER BY position", (key,))

    def at(self, key: str, position: int) -> Case:
        query = f"SELECT id, digest, fields {_OF_DATASET} AND position = ?"
        row = self._db.execute(query, (key, position)).fetchone()
        if row is None:
            raise DamagedStore("a case", "its row is missing")
        id, digest, fields = row
        return Case(id, digest, _decode_fields(fields))
