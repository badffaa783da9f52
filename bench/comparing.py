"""Comparing two runs of 100,000 trials, against reading their scores from SQLite."""

import random
import sqlite3
import time
from collections.abc import Callable
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import trialkit as tk

TRIALS = 100_000
ROUNDS = 5
SCORES = (
    "SELECT position, repeat, name, value FROM scores JOIN trials ON trial = seq "
    "WHERE run = (SELECT seq FROM runs WHERE id = ?)"
)


def store_runs(config: Path, repeats: int) -> list[str]:
    """Two real runs of a system that passes 80% of its trials, each at random."""
    ids, draw = [], random.Random(1).random
    for _ in range(2):

        @tk.eval(cases=[{"id": str(n), "n": n} for n in range(TRIALS // repeats)], repeats=repeats, fail_under=0)
        async def guess(n):
            return n if draw() < 0.8 else -1

        @guess.score
        async def correct(output, n):
            return output == n

        ids.append(tk.run(guess, config=config).id)
    return ids


def _seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def ratio(config: Path, ids: list[str]) -> float:
    """The best of several rounds each, in CPU time. Both open the store anew, and neither counts imports."""

    def read() -> None:
        with closing(sqlite3.connect(config.parent / ".trialkit/trialkit.db")) as db:
            assert sum(len(db.execute(SCORES, (id,)).fetchall()) for id in ids) == 2 * TRIALS

    rounds = [(_seconds(lambda: tk.compare(*ids, config=config)), _seconds(read)) for _ in range(ROUNDS)]
    comparing, reading = map(min, zip(*rounds, strict=True))
    return comparing / reading


def measure(each_repeats: tuple[int, ...] = (1,)) -> list[tuple[str, float, str]]:
    rows = []
    for repeats in each_repeats:
        with TemporaryDirectory() as folder:
            (config := Path(folder, "trialkit.toml")).touch()
            label = f"comparing two runs of {TRIALS // repeats:,} cases × {repeats}, against reading their scores"
            rows.append((label, ratio(config, store_runs(config, repeats)), "under 5"))
    return rows


if __name__ == "__main__":
    for label, times, target in measure((1, 5)):
        print(f"{label}: {times:.1f} times as long (target: {target})")
