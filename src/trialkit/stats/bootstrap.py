"""A seeded percentile bootstrap over units, for what is not a mean of values from 0 to 1."""

import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import repeat

from trialkit.stats.intervals import TAIL, Unit, Z, sums_of

FEWEST_UNITS = 5
"""With fewer, even the whole range of the values is no 95% interval."""

_SEED = 1
_RESAMPLES = 2000
_MOST_RESAMPLED = 1000


def resamples(units: int, count: int) -> Iterator[list[int]]:
    """`count` draws, with replacement, of `units` positions. A smaller count gives the first of the same draws.

    Stored replicates of two runs pair up by position, so these draws may never change. That is why they come from
    `random()`, the one method whose sequence Python promises to keep.
    """
    draw, floor, scale = random.Random(_SEED).random, math.floor, float(units)
    for _ in range(count):
        yield [floor(draw() * scale) for _ in range(units)]


def percentiles(replicates: Sequence[float]) -> tuple[float, float, float]:
    """The low and high ends of a 95% interval, and the standard error, from a statistic's replicates."""
    sums = sums_of((value, 1) for value in replicates)
    if sums is None or sums.n < 2:
        raise ValueError("an interval needs at least 2 replicates")
    ordered = sorted(replicates)
    return _quantile(ordered, TAIL), _quantile(ordered, 1 - TAIL), math.sqrt(sums.rr / (sums.n - 1))


def _quantile(ordered: Sequence[float], share: float) -> float:
    index, part = divmod(share * (len(ordered) - 1), 1)
    below, above = ordered[int(index)], ordered[int(index) + 1]
    return below + part * (above - below)


def bootstrap_mean(totals: Iterable[float], sizes: Iterable[int] | None = None) -> tuple[float, float, float] | None:
    """Low, high and standard error of a mean of any quantity, or of paired differences. None for under 2 units.

    The units' totals and sizes are read several times. With no sizes, each unit is one case. The order of the units
    does not matter. If all have the same mean, low equals high.
    """

    def units() -> Iterator[Unit]:
        return zip(totals, repeat(1) if sizes is None else sizes, strict=False)

    sums = sums_of(units())
    if sums is None or sums.stderr is None:
        return None
    if not sums.rr:
        return sums.mean, sums.mean, 0.0
    low, high = _resampled(units()) if sums.units <= _MOST_RESAMPLED else _expanded(units, sums.mean, sums.rr, sums.n)
    return low, high, sums.stderr


def _resampled(units: Iterable[Unit]) -> tuple[float, float]:
    import numpy as np

    totals, sizes = np.array(sorted(unit for unit in units if unit[1]), dtype=float).T
    generator = np.random.RandomState(_SEED)  # Unlike a Generator's, its sequence is the same in every numpy.
    means: list[float] = []
    while len(means) < _RESAMPLES:
        drawn = generator.randint(len(totals), size=(100, len(totals)), dtype=np.int64)
        means += (totals[drawn].sum(axis=1) / sizes[drawn].sum(axis=1)).tolist()
    return percentiles(means)[:2]


def _expanded(units: Callable[[], Iterable[Unit]], mean: float, squares: float, n: int) -> tuple[float, float]:
    """The percentiles that resampling many units would give, from their spread and skew (Cornish-Fisher)."""
    spread = math.sqrt(squares)
    skew = sum(((total - size * mean) / spread) ** 3 for total, size in units())
    lean = skew * (Z * Z - 1) / 6
    least = min(total / size for total, size in units() if size)
    most = max(total / size for total, size in units() if size)
    return max(least, mean + (lean - Z) * spread / n), min(most, mean + (lean + Z) * spread / n)
