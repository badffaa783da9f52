"""Questions about a run that SQLite answers without decoding a trial."""

import sqlite3
from collections import Counter

from trialkit.core.runs import Run
from trialkit.store.runs import RUN_SEQ


def status_counts(db: sqlite3.Connection, run: Run) -> Counter[str]:
    """Of its planned trials. Those that are not stored count as cancelled."""
    query = f"SELECT status, count(*) FROM trials WHERE run = {RUN_SEQ} AND purpose = 'system' GROUP BY status"
    counts = Counter(dict(db.execute(query, (run.id,))))
    counts["cancelled"] += max(0, run.trials - counts.total())
    return counts


def case_position(db: sqlite3.Connection, dataset: str, id: str) -> int | None:
    query = "SELECT position FROM cases WHERE dataset = (SELECT seq FROM datasets WHERE key = ?) AND id = ?"
    row = db.execute(query, (dataset, id)).fetchone()
    return int(row[0]) if row else None
