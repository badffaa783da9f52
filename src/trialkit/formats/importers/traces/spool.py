"""Grouping an export's records by trace. A trace's records can be anywhere in the file, so they wait on disk."""

import sqlite3
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import groupby
from operator import itemgetter

import msgspec

from trialkit.errors import UsageError
from trialkit.values.json_data import Json

MAX_TRACE_BYTES = 256 * 1024**2

_SCHEMA = """
PRAGMA journal_mode = OFF;
CREATE TABLE traces (position INTEGER PRIMARY KEY, id TEXT UNIQUE);
CREATE TABLE records (trace INTEGER, content BLOB);
CREATE INDEX records_by_trace ON records (trace);
"""
_READ_IN_ORDER = """
SELECT traces.id, content FROM records JOIN traces ON position = trace ORDER BY trace, records.rowid
"""


def group_by_trace(records: Iterable[tuple[str, Json]]) -> Iterator[tuple[str, list[Json]]]:
    """Take pairs of a trace's id and a record, and yield each id with all its records, in order of appearance."""
    # With an empty name, SQLite makes a temporary file and deletes it when the connection closes.
    with closing(sqlite3.connect("")) as database:
        try:
            database.executescript(_SCHEMA)
            for trace_id, record in records:
                database.execute("INSERT OR IGNORE INTO traces (id) VALUES (?)", (trace_id,))
                database.execute(
                    "INSERT INTO records SELECT position, ? FROM traces WHERE id = ?",
                    (msgspec.json.encode(record), trace_id),
                )
        except sqlite3.OperationalError as error:
            raise UsageError(f"cannot write a temporary file: {error}. Set TMPDIR to another folder.") from None

        for trace_id, rows in groupby(database.execute(_READ_IN_ORDER), key=itemgetter(0)):
            yield trace_id, _decode_records(trace_id, rows)


def _decode_records(trace_id: str, rows: Iterable[tuple[str, bytes]]) -> list[Json]:
    records = []
    size = 0
    for _, content in rows:
        size += len(content)
        if size > MAX_TRACE_BYTES:
            raise UsageError(f"the trace {trace_id} is over {MAX_TRACE_BYTES:,} bytes. Leave it out of the export.")
        records.append(msgspec.json.decode(content))
    return records
