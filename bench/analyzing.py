"""The time to group 10,000 failures with no model, against the time for 1,000."""

import random
import time
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import trialkit as tk
from bench.table import Row
from bench.timing import WrongResult
from trialkit.analysis.queries import TrialFilter
from trialkit.api.analyze import AnalysisRequest, group_failures

FAILURES = 10_000
WORDINGS = [
    "The answer cites document {n}, which does not exist",
    "Citation {n} points to a document that was never retrieved",
    "The refund amount is wrong: it says {n} dollars",
    "Incorrect refund amount for order {n}",
    "It refuses a harmless request, number {n}",
    "Unnecessary refusal of request {n}",
]
KINDS = 3


def _seconds_to_group(failures: int) -> float:
    """Return the CPU time to read and group the failures of a new run."""
    rng = random.Random(1)

    @tk.eval(cases=[{"id": str(n)} for n in range(failures)])
    async def failing():
        return "reply"

    @failing.score
    async def judge():
        return tk.Score(False, rng.choice(WORDINGS).format(n=rng.randrange(10**6)))

    with TemporaryDirectory() as folder:
        config = Path(folder, "trialkit.toml")
        config.touch()
        run = tk.run(failing, config=config)
        start = time.process_time()
        analysis = group_failures(AnalysisRequest(run.id, TrialFilter(), str(config)))
        seconds = time.process_time() - start
    if len(analysis.groups) != KINDS:
        raise WrongResult(f"analyze found {len(analysis.groups)} groups, and there are {KINDS}")
    return seconds


def analyze() -> Iterator[Row]:
    small = _seconds_to_group(FAILURES // 10)
    large = _seconds_to_group(FAILURES)
    yield Row(
        f"grouping {FAILURES:,} failures ({large:.2f} s of CPU), against {FAILURES // 10:,}", large / small, "under 15"
    )
