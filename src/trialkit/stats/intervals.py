"""95% intervals that hold on small evals where nearly every case passes."""

import math
from collections.abc import Iterable
from typing import NamedTuple

Z = 1.959963984540054
TAIL = 0.025
_ROUNDING = 1e-9

Unit = tuple[float, int]
"""A case or a cluster: the sum of its cases' values, and the number of its cases."""


class Interval(NamedTuple):
    """A mean over `n` cases with its 95% interval. Fewer than 2 units give no `stderr`."""

    mean: float
    low: float
    high: float
    stderr: float | None
    n: int


class Sums(NamedTuple):
    """All that an interval needs of its units. T is a unit's total, m its size, and r = T − m × mean."""

    units: int
    n: int
    total: float
    mm: int
    rm: float
    rr: float

    @property
    def mean(self) -> float:
        return self.total / self.n

    @property
    def stderr(self) -> float | None:
        """Cluster-robust. Where each unit is one case, this is sd / √n."""
        return math.sqrt(self.rr * self.units / (self.units - 1)) / self.n if self.units > 1 else None

    def padded(self, least: float, most: float) -> tuple[float, float, float]:
        """Add a unit of the typical size at each extreme. Gives that size, the new mean, and Σr² about it."""
        size = self.mm / self.n
        centre = (self.total + size * (least + most)) / (self.n + 2 * size)
        shift = centre - self.mean
        own = self.rr - 2 * shift * self.rm + shift * shift * self.mm
        return size, centre, own + size * size * ((least - centre) ** 2 + (most - centre) ** 2)


class Summing:
    """The sums of units that come a few at a time, in constant memory."""

    def __init__(self) -> None:
        self._state = 0, 0, 0, 0.0, 0.0, 0.0, 0.0

    def add(self, units: Iterable[Unit], times: int = 1) -> None:
        count, n, mm, total, origin, rm, rr = self._state
        for value, size in units:
            if not size:
                continue
            if not count:
                origin = value / size  # Measured from one of the values, equal values have a spread of exactly 0.
            residual = value - size * origin
            count += times
            n += size * times
            total += value * times
            mm += size * size * times
            rm += residual * size * times
            rr += residual * residual * times
        self._state = count, n, mm, total, origin, rm, rr

    def sums(self) -> Sums | None:
        """None if there are no cases."""
        count, n, mm, total, origin, rm, rr = self._state
        if not count:
            return None
        if not math.isfinite(total):
            raise ValueError("a mean needs finite values")
        shift = total / n - origin if rr else 0.0
        return Sums(count, n, total, mm, rm - shift * mm, max(0.0, rr - 2 * shift * rm + shift * shift * mm))


def sums_of(units: Iterable[Unit]) -> Sums | None:
    summing = Summing()
    summing.add(units)
    return summing.sums()


def mean_interval(units: Iterable[Unit], binary: bool) -> Interval | None:
    sums = sums_of(units)
    return None if sums is None else interval_of(sums, binary)


def interval_of(sums: Sums, binary: bool) -> Interval:
    """The mean of values from 0 to 1. `binary` says that each unit is one case with one pass or fail."""
    if not -_ROUNDING <= sums.mean <= 1 + _ROUNDING:
        raise ValueError(f"this interval is for values from 0 to 1, and their mean is {sums.mean}")
    mean = min(1.0, max(0.0, sums.mean))
    low, high = _wilson(mean, sums.n) if binary else _clopper_pearson(mean, _effective_size(sums))
    return Interval(mean, low, high, sums.stderr, sums.n)


def _wilson(rate: float, n: int) -> tuple[float, float]:
    centre = (n * rate + Z * Z / 2) / (n + Z * Z)
    half = Z * math.sqrt(n * rate * (1 - rate) + Z * Z / 4) / (n + Z * Z)
    return centre - half if rate > 0 else 0.0, centre + half if rate < 1 else 1.0


def _effective_size(sums: Sums) -> float:
    """How many independent passes and fails would say as much as these units do."""
    size, centre, spread = sums.padded(0, 1)
    return sums.n / size * centre * (1 - centre) * (sums.mm + 2 * size * size) / spread


def _clopper_pearson(rate: float, size: float) -> tuple[float, float]:
    from scipy.special import betaincinv

    passes, fails = rate * size, (1 - rate) * size
    low = float(betaincinv(passes, fails + 1, TAIL)) if passes > _ROUNDING else 0.0
    high = float(betaincinv(passes + 1, fails, 1 - TAIL)) if fails > _ROUNDING else 1.0
    return low, high
