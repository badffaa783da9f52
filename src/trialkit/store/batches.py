"""Reads the trial summaries of one eval and variant in batches, which is several times faster than one by one."""

import sqlite3
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from trialkit.records.runs import Run
from trialkit.records.trial_summaries import TrialSummary
from trialkit.store.decoding import DamagedStore, row_decoder
from trialkit.store.runs import RUN_SEQ

_TRIALS_PER_BATCH = 250
_decode_summaries = row_decoder(list[TrialSummary], "a trial")


class Batch(NamedTuple):
    """Stored trials in the dataset's order. A case's repeats are never split between batches."""

    positions: Sequence[int]
    """The position in the dataset of each summary's case."""
    summaries: list[TrialSummary]


def read_batches(db: sqlite3.Connection, run: Run, eval: int, variant: int) -> Iterator[Batch]:
    """Yield all the stored trials of one eval and variant. A trial that was planned but never stored is left out."""
    info = run.evals[eval]
    cases_per_batch = max(1, _TRIALS_PER_BATCH // info.repeats)
    for start in range(0, info.cases, cases_per_batch):
        positions = range(start, min(start + cases_per_batch, info.cases))
        batch = read_batch(db, run, eval, variant, positions)
        if batch is not None:
            yield batch


def read_batch(db: sqlite3.Connection, run: Run, eval: int, variant: int, cases: range) -> Batch | None:
    """Return the stored trials of the cases at the given positions, or None if there are none."""
    rows = db.execute(
        f"""
        SELECT position, CAST(brief AS BLOB) FROM trials
        WHERE run = {RUN_SEQ} AND purpose = 'system' AND eval = ? AND variant = ?
            AND position >= ? AND position < ? AND repeat < ?
        ORDER BY position, repeat
        """,
        (run.id, eval, variant, cases.start, cases.stop, run.evals[eval].repeats),
    ).fetchall()
    if not rows:
        return None
    positions, encoded_summaries = zip(*rows, strict=True)
    # Decoding the rows as one JSON array is what makes this fast.
    summaries = _decode_summaries(b"[" + b",".join(encoded_summaries) + b"]")
    if len(summaries) != len(positions):
        raise DamagedStore(f"a trial of run {run.id}", "its row does not hold one record")
    return Batch(positions, summaries)
