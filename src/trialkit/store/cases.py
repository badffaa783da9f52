"""The stored copies of the datasets that runs used."""

import sqlite3
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

import msgspec

from trialkit.masking.secrets import Secrets
from trialkit.records.cases import Case
from trialkit.store.connection import insert_rows, transaction
from trialkit.store.decoding import DamagedStore, row_decoder

# Cases are saved in batches, so that a large dataset neither fills memory nor blocks another run's commits.
_CASES_PER_TRANSACTION = 500

_IN_DATASET = "dataset = (SELECT seq FROM datasets WHERE key = ?)"
_decode_fields = row_decoder(dict[str, Any], "a case")


class Cases:
    """The `datasets` and `cases` tables. A dataset is identified by its key, and a case by its position in it."""

    def __init__(self, db: sqlite3.Connection, secrets: Secrets) -> None:
        self._db = db
        self._secrets = secrets

    def save(self, key: str, cases: Iterable[Case]) -> None:
        """Store a dataset, unless it is already stored. A save that was interrupted is completed."""
        db = self._db
        db.execute("INSERT OR IGNORE INTO datasets (key) VALUES (?)", (key,))
        dataset_seq, is_complete = db.execute("SELECT seq, complete FROM datasets WHERE key = ?", (key,)).fetchone()
        if is_complete:
            return

        remaining = iter(cases)
        position = 0
        while batch := list(islice(remaining, _CASES_PER_TRANSACTION)):
            values: list[object] = []
            for case in self._secrets.mask_records(batch):
                values.extend((dataset_seq, position, case.id, case.digest, msgspec.json.encode(case.fields)))
                position += 1
            with transaction(db):
                insert_rows(db, "INSERT OR IGNORE INTO cases", values, columns=5)
        db.execute("UPDATE datasets SET complete = 1 WHERE seq = ?", (dataset_seq,))

    def iter_cases(self, key: str) -> Iterator[Case]:
        """Yield a dataset's cases, in order."""
        query = f"SELECT position, id, digest, fields FROM cases WHERE {_IN_DATASET} ORDER BY position"
        for expected_position, (position, id, digest, fields) in enumerate(self._db.execute(query, (key,))):
            if position != expected_position:
                raise DamagedStore("a case", "its row is missing")
            yield Case(id, digest, _decode_fields(fields))

    def digests(self, key: str) -> Iterator[tuple[str, str]]:
        """Iterate over the id and digest of each of a dataset's cases, in order."""
        return self._db.execute(f"SELECT id, digest FROM cases WHERE {_IN_DATASET} ORDER BY position", (key,))

    def get_at(self, key: str, position: int) -> Case:
        """Return the case at a position in a dataset."""
        query = f"SELECT id, digest, fields FROM cases WHERE {_IN_DATASET} AND position = ?"
        row = self._db.execute(query, (key, position)).fetchone()
        if row is None:
            raise DamagedStore("a case", "its row is missing")
        id, digest, fields = row
        return Case(id, digest, _decode_fields(fields))

    def find_position(self, key: str, case_id: str) -> int | None:
        """Return a case's position in a dataset, or None if the dataset has no such case."""
        query = f"SELECT position FROM cases WHERE {_IN_DATASET} AND id = ?"
        row = self._db.execute(query, (key, case_id)).fetchone()
        return int(row[0]) if row else None
