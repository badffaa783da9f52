"""Cheap queries that tell a reader, such as a live page, whether the store has changed."""

import sqlite3


def get_latest_trial_seq(db: sqlite3.Connection) -> int:
    """Return a number that grows whenever any trial is stored or changed."""
    (seq,) = db.execute("SELECT coalesce(max(seq), 0) FROM trials").fetchone()
    return int(seq)


def get_latest_heartbeat(db: sqlite3.Connection, run_id: str | None = None) -> float | None:
    """Return when a run was last saved or showed that it is alive. With no id, check the ten newest runs."""
    if run_id:
        cursor = db.execute("SELECT max(heartbeat) FROM runs WHERE id = ?", (run_id,))
    else:
        cursor = db.execute("SELECT max(heartbeat) FROM (SELECT heartbeat FROM runs ORDER BY seq DESC LIMIT 10)")
    heartbeat: float | None = cursor.fetchone()[0]
    return heartbeat
