"""Counts how the repeats of each case ended, without decoding any trial."""

import sqlite3
from typing import NamedTuple

from trialkit.records.runs import Run
from trialkit.store.trial_queries import IS_PLANNED_TRIAL_OF_RUN


class CaseOutcome(NamedTuple):
    """The numbers of stored repeats of one case in one variant."""

    stored: int = 0
    passed: int = 0
    failed: int = 0
    """This includes those that errored."""


def count_outcomes(
    db: sqlite3.Connection, run: Run, eval: int, variant: int, positions: range
) -> dict[int, CaseOutcome]:
    """Return the outcome of each case at `positions`, by its position. A case with no stored trial is left out."""
    rows = db.execute(
        f"""
        SELECT position, count(*), sum(status = 'passed'), sum(status IN ('failed', 'errored'))
        FROM trials INDEXED BY trials_by_place
        WHERE {IS_PLANNED_TRIAL_OF_RUN} AND eval = ? AND variant = ? AND position >= ? AND position < ?
        GROUP BY position
        """,
        (run.id, eval, variant, positions.start, positions.stop),
    )
    return {position: CaseOutcome(stored, passed, failed) for position, stored, passed, failed in rows}
