"""The difference between two sides on the same units. A unit's total is that of its cases' head minus base."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from trialkit.stats.intervals import TAIL, Interval, Sums, Unit, sums_of

# The test ignores scale, so it would take rounding errors that lean one way for a real change.
_ROUNDING = 1e-12


class Signs(NamedTuple):
    """Differences as so many equal coin tosses, of which `fewer` fell on the rarer side."""

    tosses: float
    fewer: float

    @property
    def p(self) -> float:
        if not self.tosses:
            return 1.0
        from scipy.special import betainc

        return min(1.0, 2 * float(betainc(self.tosses - self.fewer, self.fewer + 1, 0.5)))


def paired_difference(units: Iterable[Unit]) -> Interval | None:
    """The mean of differences from −1 to 1, with its interval. For a metric, use `bootstrap_mean`."""
    sums = sums_of(units)
    return None if sums is None else difference_of(sums)


def difference_of(sums: Sums) -> Interval:
    if abs(sums.mean) > 1 + 1e-9:
        raise ValueError(f"this interval is for differences from -1 to 1, and their mean is {sums.mean}")
    if sums.units < 2:
        return Interval(sums.mean, -1.0, 1.0, None, sums.n)
    from scipy.special import stdtrit

    size, centre, spread = sums.padded(-1, 1)
    half = float(stdtrit(sums.units - 1, 1 - TAIL)) * math.sqrt(spread) / (sums.n + 2 * size)
    return Interval(sums.mean, max(-1.0, centre - half), min(1.0, centre + half), sums.stderr, sums.n)


def paired_test(units: Iterable[Unit]) -> float:
    """The two-sided p value for no change. With one pass or fail a side, it is McNemar's exact test."""
    return signs_of(units).p


def signs_of(units: Iterable[Unit]) -> Signs:
    up = down = squares = 0.0
    for total, _ in units:
        if total > _ROUNDING:
            up += total
        elif total < -_ROUNDING:
            down -= total
        squares += total * total
    if not math.isfinite(squares):
        raise ValueError("a test needs finite differences")
    if not up + down:
        return Signs(0.0, 0.0)
    per_toss = squares / (up + down)
    return Signs((up + down) / per_toss, min(up, down) / per_toss)


def holm(p_values: Sequence[float]) -> list[float]:
    """The p values, in the same order, raised so that all together give a false alarm no more often than one."""
    adjusted = [1.0] * len(p_values)
    highest = 0.0
    for rank, index in enumerate(sorted(range(len(p_values)), key=p_values.__getitem__)):
        adjusted[index] = highest = max(highest, min(1.0, p_values[index] * (len(p_values) - rank)))
    return adjusted
