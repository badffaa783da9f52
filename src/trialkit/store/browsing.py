"""A run's trials a few at a time, in memory that does not grow with the run."""

import re
import sqlite3
from collections.abc import Iterator, Sequence
from typing import Any

import msgspec

from trialkit.core.briefs import Brief
from trialkit.core.runs import Run
from trialkit.core.scores import Grade
from trialkit.store.decoding import row_decoder
from trialkit.store.runs import RUN_SEQ
from trialkit.store.trials import Place

_decode = row_decoder(Brief, "a trial")
_decode_grade = row_decoder(Grade, "a score")
_OF_RUN = f"run = {RUN_SEQ} AND purpose = 'system'"


def newest_trial(db: sqlite3.Connection) -> int:
    """Grows whenever any trial is stored or changed."""
    (seq,) = db.execute("SELECT coalesce(max(seq), 0) FROM trials").fetchone()
    return int(seq)


def last_touched(db: sqlite3.Connection, run: str | None = None) -> float | None:
    """When the run, or any of the last ten, was last saved or showed that it is alive."""
    which, values = ("WHERE id = ?", [run]) if run else ("ORDER BY seq DESC LIMIT 10", [])
    rows = db.execute(f"SELECT max(heartbeat) FROM (SELECT heartbeat FROM runs {which})", values)
    moment: float | None = rows.fetchone()[0]
    return moment


def brief_at(db: sqlite3.Connection, run: str, place: Place, repeat: int) -> Brief | None:
    query = f"SELECT brief FROM trials WHERE {_OF_RUN} AND eval = ? AND variant = ? AND position = ? AND repeat = ?"
    row = db.execute(query, (run, *place, repeat)).fetchone()
    return _decode(row[0]) if row else None


def stored_briefs(
    db: sqlite3.Connection,
    run: Run,
    *,
    status: str = "",
    eval: int | None = None,
    variant: int | None = None,
    positions: range | None = None,
    may_hold: str = "",
    order_by: Sequence[str] = (),
    descending: bool = False,
    skip: int = 0,
    most: int = -1,
) -> Iterator[tuple[Place, Brief]]:
    """`may_hold` passes over trials that surely lack the text. `order_by` is a field and perhaps its key, such as
    ("scores", "correct"). Only these two read every trial.
    """
    where, values = [_OF_RUN], list[Any]([run.id])
    for column, value in (("status", status or None), ("eval", eval), ("variant", variant)):
        if value is not None:
            where.append(f"{column} = ?")
            values.append(value)
    if positions is not None:
        where.append("position >= ? AND position < ?")
        values += [positions.start, positions.stop]
    index, order = "trials_by_place", "eval, variant, position, repeat"
    if status and status != "passed":
        index = "trials_not_passed"
        where.append("status != 'passed'")
    if word := max(re.findall(r"\w+", may_hold.casefold()), key=len, default=""):  # JSON escapes no part of a word.
        db.create_function("has_word", 1, lambda record: word in record.decode(errors="replace").casefold())
        where.append(_HAS_WORD)
        values.append(msgspec.json.encode([info.dataset for info in run.evals]).decode())
    if order_by:
        value = "json_extract(CAST(brief AS TEXT), ?)"
        if order_by[1:]:  # A score's name may hold what a JSON path cannot.
            value = "(SELECT value FROM json_each(CAST(brief AS TEXT), ?) WHERE key = ?)"
        order = f"{value} {'DESC' if descending else 'ASC'} NULLS LAST, {order}"
        values += [f"$.{order_by[0]}", *order_by[1:]]
    query = (
        f"SELECT eval, variant, position, brief FROM trials INDEXED BY {index} WHERE {' AND '.join(where)} "
        f"ORDER BY {order} LIMIT ? OFFSET ?"
    )
    for *place, brief in db.execute(query, [*values, most, skip]):
        yield Place(*place), _decode(brief)


# A record that is text is the key of a blob, which may hold anything.
_HAS_WORD = """(
    EXISTS (SELECT 1 FROM records WHERE trial = trials.seq AND (typeof(record) = 'text' OR has_word(record)))
    OR EXISTS (SELECT 1 FROM scores WHERE trial = trials.seq AND has_word(record))
    OR EXISTS (
        SELECT 1 FROM cases WHERE position = trials.position AND has_word(fields)
        AND dataset = (SELECT seq FROM datasets WHERE key = json_extract(?, '$[' || trials.eval || ']'))
    )
)"""


def manual_grades(db: sqlite3.Connection, run: str) -> Iterator[tuple[Place, str, Grade]]:
    """Those that a run's trials have been given, each with its trial's place and id, in the run's order."""
    rows = db.execute(
        "SELECT eval, variant, position, id, scores.record FROM scores INDEXED BY scores_by_hand "
        f"CROSS JOIN trials ON seq = trial WHERE source = 'manual' AND value IS NOT NULL AND {_OF_RUN} "
        "ORDER BY eval, variant, position, repeat",
        (run,),
    )
    return ((Place(*place), id, _decode_grade(record)) for *place, id, record in rows)


def computed_verdicts(db: sqlite3.Connection, run: Run, eval: int, variant: int) -> dict[str, tuple[int, int]]:
    """For each measure, how many trials its scorer graded or failed on, and how many it passed. Overrides aside."""
    rows = db.execute(
        "SELECT record, count(*), total(json_extract(CAST(record AS TEXT), '$.passed')), min(scores.rowid) AS first "
        f"FROM trials CROSS JOIN scores ON trial = seq WHERE {_OF_RUN} AND eval = ? AND variant = ? AND position < ? "
        "AND source != 'manual' AND coalesce(value, json_extract(CAST(record AS TEXT), '$.error')) IS NOT NULL "
        "GROUP BY name, grading ORDER BY first",
        (run.id, eval, variant, run.evals[eval].cases),
    )
    return {_decode_grade(record).measure: (count, int(passes)) for record, count, passes, _ in rows}
