"""A seeded percentile bootstrap over units, for any statistic other than a mean of values from 0 to 1."""

import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import repeat
from typing import NamedTuple

from trialkit.stats.intervals import TAIL_PROBABILITY, Z_95, Sums, Unit, sum_units

MIN_BOOTSTRAP_UNITS = 5
"""With fewer units, even the whole range of their values is not a 95% interval."""

_SEED = 1
_RESAMPLE_COUNT = 2000
_RESAMPLES_PER_BATCH = 100
# With more units than this, a formula replaces resampling.
_MAX_UNITS_TO_RESAMPLE = 1000


class BootstrapInterval(NamedTuple):
    """The ends of a 95% confidence interval, and the standard error."""

    low: float
    high: float
    stderr: float


def draw_resamples(units: int, count: int) -> Iterator[list[int]]:
    """Yield `count` resamples, each a list of `units` indexes that are drawn with replacement.

    A smaller count gives the first of the same resamples. The stored replicates of two runs are paired by position, so
    these draws must never change. That is why they come from `random()`, the only method whose sequence Python
    promises to keep.
    """
    generator = random.Random(_SEED)
    for _ in range(count):
        yield [math.floor(generator.random() * units) for _ in range(units)]


def percentile_interval(replicates: Sequence[float]) -> BootstrapInterval:
    """Return the percentile interval of a statistic, given its value on each resample."""
    sums = sum_units((value, 1) for value in replicates)
    if sums is None or sums.n < 2:
        raise ValueError("an interval needs at least 2 replicates")
    ordered = sorted(replicates)
    return BootstrapInterval(
        low=_interpolate_quantile(ordered, TAIL_PROBABILITY),
        high=_interpolate_quantile(ordered, 1 - TAIL_PROBABILITY),
        stderr=math.sqrt(sums.squared_residuals / (sums.n - 1)),
    )


def _interpolate_quantile(ordered: Sequence[float], probability: float) -> float:
    position = probability * (len(ordered) - 1)
    index = int(position)
    below = ordered[index]
    above = ordered[index + 1]
    return below + (position - index) * (above - below)


def bootstrap_mean(totals: Iterable[float], sizes: Iterable[int] | None = None) -> BootstrapInterval | None:
    """Return the interval for a mean of any quantity, or of paired differences. It is None for fewer than 2 units.

    The units' totals and sizes are read several times, so they cannot be iterators. With no sizes, each unit is one
    case. The order of the units does not matter. If they all have the same mean, the interval has no width.
    """

    def read_units() -> Iterator[Unit]:
        unit_sizes = repeat(1) if sizes is None else sizes
        return zip(totals, unit_sizes, strict=False)

    sums = sum_units(read_units())
    if sums is None or sums.stderr is None:
        return None
    if sums.squared_residuals == 0:
        return BootstrapInterval(low=sums.mean, high=sums.mean, stderr=0.0)
    if sums.units <= _MAX_UNITS_TO_RESAMPLE:
        low, high = _resample_bounds(read_units())
    else:
        low, high = _approximate_bounds(read_units, sums)
    return BootstrapInterval(low, high, sums.stderr)


def _resample_bounds(units: Iterable[Unit]) -> tuple[float, float]:
    import numpy as np

    # Sorting makes the result independent of the order in which the units came.
    ordered = sorted((total, size) for total, size in units if size > 0)
    totals, sizes = np.array(ordered, dtype=float).T
    # Unlike a Generator, a RandomState gives the same sequence in every version of numpy.
    generator = np.random.RandomState(_SEED)
    means: list[float] = []
    while len(means) < _RESAMPLE_COUNT:
        indexes = generator.randint(len(totals), size=(_RESAMPLES_PER_BATCH, len(totals)), dtype=np.int64)
        batch_means = totals[indexes].sum(axis=1) / sizes[indexes].sum(axis=1)
        means.extend(batch_means.tolist())
    interval = percentile_interval(means)
    return interval.low, interval.high


def _approximate_bounds(read_units: Callable[[], Iterable[Unit]], sums: Sums) -> tuple[float, float]:
    """Return the percentiles that resampling many units would give, by the Cornish-Fisher expansion."""
    mean = sums.mean
    spread = math.sqrt(sums.squared_residuals)
    skewness = sum(((total - size * mean) / spread) ** 3 for total, size in read_units())
    skew_correction = skewness * (Z_95 * Z_95 - 1) / 6
    low = mean + (skew_correction - Z_95) * spread / sums.n
    high = mean + (skew_correction + Z_95) * spread / sums.n

    # No resample could have a mean outside the range of the units' own means.
    lowest_mean = min(total / size for total, size in read_units() if size > 0)
    highest_mean = max(total / size for total, size in read_units() if size > 0)
    return max(lowest_mean, low), min(highest_mean, high)
