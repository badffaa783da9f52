"""The time to compare two runs of 100,000 trials, against the time to read their scores from SQLite."""

import random
import sqlite3
import time
from collections.abc import Callable, Iterator
from contextlib import closing
from pathlib import Path
from tempfile import TemporaryDirectory

import trialkit as tk
from bench.table import Row

TRIALS = 100_000
ROUNDS = 5
SCORES_QUERY = (
    "SELECT position, repeat, name, value FROM scores JOIN trials ON trial = seq "
    "WHERE run = (SELECT seq FROM runs WHERE id = ?)"
)


def _store_run(config: Path, rng: random.Random) -> str:
    """Run an eval that passes each trial with a chance of 80%, and return the run's id."""

    @tk.eval(cases=[{"id": str(n), "n": n} for n in range(TRIALS)], fail_under=0)
    async def guess(n):
        return n if rng.random() < 0.8 else -1

    @guess.score
    async def correct(output, n):
        return output == n

    return tk.run(guess, config=config).id


def _read_scores(config: Path, run_ids: list[str]) -> None:
    with closing(sqlite3.connect(config.parent / ".trialkit/trialkit.db")) as database:
        for run_id in run_ids:
            scores = database.execute(SCORES_QUERY, (run_id,)).fetchall()
            assert len(scores) == TRIALS


def _cpu_seconds(work: Callable[[], object]) -> float:
    start = time.process_time()
    work()
    return time.process_time() - start


def compare() -> Iterator[Row]:
    """Take the least CPU time of several rounds, so that imports are not counted. Each round opens the store again."""
    with TemporaryDirectory() as folder:
        config = Path(folder, "trialkit.toml")
        config.touch()
        rng = random.Random(1)
        run_ids = [_store_run(config, rng), _store_run(config, rng)]

        comparing = []
        reading = []
        for _ in range(ROUNDS):
            comparing.append(_cpu_seconds(lambda: tk.compare(*run_ids, config=config)))
            reading.append(_cpu_seconds(lambda: _read_scores(config, run_ids)))

    job = f"comparing two runs of {TRIALS:,} cases × 1, against reading their scores"
    yield Row(job, min(comparing) / min(reading), "under 5")
