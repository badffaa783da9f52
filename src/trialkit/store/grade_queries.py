"""Queries on a run's grades that do not need its trials to be decoded.

CROSS JOIN is used to fix the order in which SQLite reads the tables.
"""

import sqlite3
from collections.abc import Iterator

from trialkit.records.runs import Run
from trialkit.records.scores import Grade
from trialkit.store.decoding import row_decoder
from trialkit.store.trial_queries import IS_PLANNED_TRIAL_OF_RUN
from trialkit.store.trials import TrialKey

_decode_grade = row_decoder(Grade, "a score")


def find_manual_grades(db: sqlite3.Connection, run_id: str) -> Iterator[tuple[TrialKey, str, Grade]]:
    """Yield the place and id of a trial with each manual grade that it has been given, in the run's order."""
    rows = db.execute(
        f"""
        SELECT eval, variant, position, id, scores.record
        FROM scores INDEXED BY scores_by_hand CROSS JOIN trials ON seq = trial
        WHERE source = 'manual' AND value IS NOT NULL AND {IS_PLANNED_TRIAL_OF_RUN}
        ORDER BY eval, variant, position, repeat
        """,
        (run_id,),
    )
    for eval, variant, position, trial_id, record in rows:
        yield TrialKey(eval, variant, position), trial_id, _decode_grade(record)


def find_reviewed_grades(db: sqlite3.Connection, run_id: str) -> Iterator[tuple[TrialKey, str, Grade]]:
    """Like `find_manual_grades`, but also yield the grades whose reviews are only notes, or were cleared."""
    rows = db.execute(
        f"""
        SELECT eval, variant, position, id, scores.record
        FROM scores INDEXED BY scores_reviewed CROSS JOIN trials ON seq = trial
        WHERE source = 'manual' AND (value IS NOT NULL OR instr(CAST(record AS TEXT), '"reviews":'))
            AND {IS_PLANNED_TRIAL_OF_RUN}
        ORDER BY eval, variant, position, repeat
        """,
        (run_id,),
    )
    for eval, variant, position, trial_id, record in rows:
        yield TrialKey(eval, variant, position), trial_id, _decode_grade(record)


def read_grades(db: sqlite3.Connection, trial_id: str) -> tuple[Grade, ...]:
    query = "SELECT record FROM scores WHERE trial = (SELECT seq FROM trials WHERE id = ?) ORDER BY rowid"
    return tuple(_decode_grade(record) for (record,) in db.execute(query, (trial_id,)))


def count_computed_verdicts(db: sqlite3.Connection, run: Run, eval: int, variant: int) -> dict[str, tuple[int, int]]:
    """Map each measure to the number of trials that its scorer graded or raised on, and the number that it passed.

    Manual overrides are ignored.
    """
    rows = db.execute(
        f"""
        SELECT record, count(*), total(json_extract(CAST(record AS TEXT), '$.passed')), min(scores.rowid) AS first
        FROM trials CROSS JOIN scores ON trial = seq
        WHERE {IS_PLANNED_TRIAL_OF_RUN} AND eval = ? AND variant = ? AND position < ?
            AND source != 'manual'
            AND json_extract(CAST(record AS TEXT), '$.partial') IS NULL
            AND coalesce(value, json_extract(CAST(record AS TEXT), '$.error')) IS NOT NULL
        GROUP BY name, grading
        ORDER BY first
        """,
        (run.id, eval, variant, run.evals[eval].cases),
    )
    return {_decode_grade(record).measure: (graded, int(passed)) for record, graded, passed, _ in rows}
