"""Reads the briefs of one eval and variant a batch at a time, which is several times as fast as one by one."""

import sqlite3
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from trialkit.core.briefs import Brief
from trialkit.core.runs import Run
from trialkit.store.decoding import DamagedStore, row_decoder
from trialkit.store.runs import RUN_SEQ

_TRIALS = 250
_decode = row_decoder(list[Brief], "a trial")


class Batch(NamedTuple):
    """Stored trials in the dataset's order, each with its case's position. A case's repeats are never split."""

    positions: Sequence[int]
    briefs: list[Brief]


def batches(db: sqlite3.Connection, run: Run, eval: int, variant: int) -> Iterator[Batch]:
    """A trial that was planned and never stored is in none of them."""
    info = run.evals[eval]
    step = max(1, _TRIALS // info.repeats)
    for start in range(0, info.cases, step):
        if batch := batch_at(db, run, eval, variant, range(start, min(start + step, info.cases))):
            yield batch


def batch_at(db: sqlite3.Connection, run: Run, eval: int, variant: int, cases: range) -> Batch | None:
    rows = db.execute(
        "SELECT position, CAST(brief AS BLOB) FROM trials "
        f"WHERE run = {RUN_SEQ} AND purpose = 'system' AND eval = ? AND variant = ? "
        "AND position >= ? AND position < ? AND repeat < ? ORDER BY position, repeat",
        (run.id, eval, variant, cases.start, cases.stop, run.evals[eval].repeats),
    ).fetchall()
    if not rows:
        return None
    positions, briefs = zip(*rows, strict=True)
    decoded = _decode(b"[%s]" % b",".join(briefs))
    if len(decoded) != len(positions):
        raise DamagedStore(f"a trial of run {run.id}", "its row does not hold one record")
    return Batch(positions, decoded)
