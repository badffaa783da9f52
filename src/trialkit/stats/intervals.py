"""95% confidence intervals for a mean, which stay valid on small evals where nearly every case passes."""

import math
from collections.abc import Iterable
from typing import NamedTuple

TAIL_PROBABILITY = 0.025
"""The probability that a 95% interval leaves out on each side."""
Z_95 = 1.959963984540054
"""The number of standard deviations beyond which a normal distribution has `TAIL_PROBABILITY`."""
ROUNDING_TOLERANCE = 1e-9

Unit = tuple[float, int]
"""The total and the size of a case or a cluster. It is a plain tuple, so that callers can stream units with `zip`."""


class Interval(NamedTuple):
    """A mean over `n` cases, with its 95% confidence interval."""

    mean: float
    low: float
    high: float
    stderr: float | None
    """The standard error, or None if there are fewer than 2 units."""
    n: int


class PaddedSums(NamedTuple):
    """The result of adding an imaginary unit at each end of the range of possible values."""

    added_size: float
    """The size of each of the two added units."""
    mean: float
    squared_residuals: float


class Sums(NamedTuple):
    """The sufficient statistics of some units, which is all that an interval needs to know about them.

    A unit's residual is its total minus the total that the mean predicts: total − size × mean.
    """

    units: int
    n: int
    """The number of cases."""
    total: float
    squared_sizes: int
    """The sum of size²."""
    weighted_residuals: float
    """The sum of residual × size."""
    squared_residuals: float
    """The sum of residual²."""

    @property
    def mean(self) -> float:
        return self.total / self.n

    @property
    def stderr(self) -> float | None:
        """The cluster-robust standard error. If each unit is one case, it is the usual sd / √n."""
        if self.units < 2:
            return None
        return math.sqrt(self.squared_residuals * self.units / (self.units - 1)) / self.n

    def pad_with_extremes(self, lowest: float, highest: float) -> PaddedSums:
        """Add a unit of typical size at each extreme, so that a sample of equal values does not look certain."""
        size = self.squared_sizes / self.n
        mean = (self.total + size * (lowest + highest)) / (self.n + 2 * size)
        # The real units' residuals are measured again, from the new mean.
        shift = mean - self.mean
        real = self.squared_residuals - 2 * shift * self.weighted_residuals + shift * shift * self.squared_sizes
        added = size * size * ((lowest - mean) ** 2 + (highest - mean) ** 2)
        return PaddedSums(added_size=size, mean=mean, squared_residuals=real + added)


class SumsAccumulator:
    """Computes `Sums` in constant memory, from units that arrive a few at a time."""

    def __init__(self) -> None:
        self._units = 0
        self._cases = 0
        self._total = 0.0
        self._squared_sizes = 0
        # The mean is not known until the end, so residuals are measured from the first unit's mean, the origin.
        # Because that is one of the values, equal values have residuals of exactly 0, with no rounding error.
        self._origin = 0.0
        self._weighted_residuals = 0.0
        self._squared_residuals = 0.0

    def add(self, units: Iterable[Unit], times: int = 1) -> None:
        """Add each of the units `times` times. Units with no cases are ignored."""
        for total, size in units:
            if size == 0:
                continue
            if self._units == 0:
                self._origin = total / size
            residual = total - size * self._origin
            self._units += times
            self._cases += size * times
            self._total += total * times
            self._squared_sizes += size * size * times
            self._weighted_residuals += residual * size * times
            self._squared_residuals += residual * residual * times

    def sums(self) -> Sums | None:
        """Return the sums so far, or None if there are no cases."""
        if self._units == 0:
            return None
        if not math.isfinite(self._total):
            raise ValueError("a mean needs finite values")

        # The residuals are moved from the origin to the mean. If they are all 0, the origin is the mean already.
        shift = 0.0
        if self._squared_residuals != 0:
            shift = self._total / self._cases - self._origin
        weighted = self._weighted_residuals - shift * self._squared_sizes
        squared = self._squared_residuals - 2 * shift * self._weighted_residuals + shift * shift * self._squared_sizes
        return Sums(
            units=self._units,
            n=self._cases,
            total=self._total,
            squared_sizes=self._squared_sizes,
            weighted_residuals=weighted,
            squared_residuals=max(0.0, squared),
        )


def sum_units(units: Iterable[Unit]) -> Sums | None:
    """Return the sums of some units, or None if they have no cases."""
    accumulator = SumsAccumulator()
    accumulator.add(units)
    return accumulator.sums()


def mean_interval(units: Iterable[Unit], binary: bool) -> Interval | None:
    """Return the mean of values from 0 to 1 with its interval, or None if there are no cases.

    `binary` says that each unit is one case with one pass or fail.
    """
    sums = sum_units(units)
    if sums is None:
        return None
    return mean_interval_from_sums(sums, binary)


def mean_interval_from_sums(sums: Sums, binary: bool) -> Interval:
    """Do the same as `mean_interval`, for units that have already been summed."""
    if not -ROUNDING_TOLERANCE <= sums.mean <= 1 + ROUNDING_TOLERANCE:
        raise ValueError(f"this interval is for values from 0 to 1, and their mean is {sums.mean}")
    mean = min(1.0, max(0.0, sums.mean))
    if binary:
        low, high = _wilson_interval(mean, sums.n)
    else:
        low, high = _clopper_pearson_interval(mean, _estimate_effective_sample_size(sums))
    return Interval(mean, low, high, sums.stderr, sums.n)


def _wilson_interval(rate: float, n: int) -> tuple[float, float]:
    z_squared = Z_95 * Z_95
    centre = (n * rate + z_squared / 2) / (n + z_squared)
    half_width = Z_95 * math.sqrt(n * rate * (1 - rate) + z_squared / 4) / (n + z_squared)
    # At a rate of 0 or 1, the formula gives that same bound, but only to within a rounding error.
    low = centre - half_width if rate > 0 else 0.0
    high = centre + half_width if rate < 1 else 1.0
    return low, high


def _estimate_effective_sample_size(sums: Sums) -> float:
    """Return how many independent passes and fails would carry as much information as these units do."""
    padded = sums.pad_with_extremes(0, 1)
    typical_units = sums.n / padded.added_size
    squared_sizes = sums.squared_sizes + 2 * padded.added_size * padded.added_size
    # The number of units is scaled by the spread that all-or-nothing units would have, over the observed spread.
    return typical_units * padded.mean * (1 - padded.mean) * squared_sizes / padded.squared_residuals


def _clopper_pearson_interval(rate: float, sample_size: float) -> tuple[float, float]:
    """Return the exact binomial interval, extended to a sample size that need not be a whole number."""
    from scipy.special import betaincinv

    passes = rate * sample_size
    fails = (1 - rate) * sample_size
    low = 0.0
    if passes > ROUNDING_TOLERANCE:
        low = float(betaincinv(passes, fails + 1, TAIL_PROBABILITY))
    high = 1.0
    if fails > ROUNDING_TOLERANCE:
        high = float(betaincinv(passes + 1, fails, 1 - TAIL_PROBABILITY))
    return low, high
