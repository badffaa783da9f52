"""A run's trials a page at a time, in time that does not grow with the run."""

import sqlite3
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from trialkit.core.briefs import Brief
from trialkit.core.scores import Grade
from trialkit.store.runs import RUN_SEQ
from trialkit.store.trials import Place

_decode = msgspec.json.Decoder(Brief).decode
_IN_ORDER = "eval, variant, position, repeat"


def newest_trial(db: sqlite3.Connection) -> int:
    """Grows whenever any trial is stored or changed."""
    (seq,) = db.execute("SELECT coalesce(max(seq), 0) FROM trials").fetchone()
    return int(seq)


def stored_briefs(
    db: sqlite3.Connection,
    run: str,
    *,
    status: str = "",
    eval: int | None = None,
    variant: int | None = None,
    positions: range | None = None,
    order_by: Sequence[str] = (),
    descending: bool = False,
    skip: int = 0,
) -> Iterator[tuple[Place, Brief]]:
    """`order_by` is a field and perhaps its key, such as ("scores", "correct"); only that reads every trial."""
    where, values = [f"run = {RUN_SEQ} AND purpose = 'system'"], list[Any]([run])
    for column, value in (("status", status or None), ("eval", eval), ("variant", variant)):
        if value is not None:
            where.append(f"{column} = ?")
            values.append(value)
    if positions is not None:
        where.append("position >= ? AND position < ?")
        values += [positions.start, positions.stop]
    index, order = "trials_by_place", _IN_ORDER
    if status and status != "passed":
        index = "trials_not_passed"
        where.append("status != 'passed'")
    if order_by:
        value = "json_extract(CAST(brief AS TEXT), ?)"
        if order_by[1:]:  # A score's name may hold what a JSON path cannot.
            value = "(SELECT value FROM json_each(CAST(brief AS TEXT), ?) WHERE key = ?)"
        order = f"{value} {'DESC' if descending else 'ASC'} NULLS LAST, {order}"
        values += [f"$.{order_by[0]}", *order_by[1:]]
    query = (
        f"SELECT eval, variant, position, brief FROM trials INDEXED BY {index} WHERE {' AND '.join(where)} "
        f"ORDER BY {order} LIMIT -1 OFFSET ?"
    )
    for *place, brief in db.execute(query, [*values, skip]):
        yield Place(*place), _decode(brief)


def manual_grades(db: sqlite3.Connection, run: str) -> list[Grade]:
    """Those that a run's trials have been given."""
    rows = db.execute(
        "SELECT scores.record FROM scores INDEXED BY scores_by_hand CROSS JOIN trials ON seq = trial "
        f"WHERE source = 'manual' AND value IS NOT NULL AND run = {RUN_SEQ}",
        (run,),
    )
    return [msgspec.json.decode(record, type=Grade) for (record,) in rows]
