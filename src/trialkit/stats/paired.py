"""Comparing two sides that ran the same units. Here, a unit's total is the sum of head minus base over its cases."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from trialkit.stats.intervals import ROUNDING_TOLERANCE, TAIL_PROBABILITY, Interval, Sums, Unit, sum_units

# Smaller differences count as zero. The test ignores scale, so it would otherwise mistake rounding errors that all go
# one way for a real change.
_MIN_DIFFERENCE = 1e-12


class SignCounts(NamedTuple):
    """The input of a sign test: a set of differences, expressed as an equivalent number of fair coin tosses."""

    tosses: float
    minority: float
    """How many of the tosses fell on the less common side."""

    @property
    def p(self) -> float:
        """The two-sided p value of the binomial test, extended to counts that need not be whole numbers."""
        if self.tosses == 0:
            return 1.0
        from scipy.special import betainc

        one_sided = float(betainc(self.tosses - self.minority, self.minority + 1, 0.5))
        return min(1.0, 2 * one_sided)


def paired_difference(units: Iterable[Unit]) -> Interval | None:
    """Return the mean of differences from −1 to 1, with its interval. For a metric, use `bootstrap_mean` instead."""
    sums = sum_units(units)
    if sums is None:
        return None
    return paired_difference_from_sums(sums)


def paired_difference_from_sums(sums: Sums) -> Interval:
    """Do the same as `paired_difference`, for units that have already been summed."""
    if abs(sums.mean) > 1 + ROUNDING_TOLERANCE:
        raise ValueError(f"this interval is for differences from -1 to 1, and their mean is {sums.mean}")
    if sums.units < 2:
        return Interval(sums.mean, low=-1.0, high=1.0, stderr=None, n=sums.n)
    from scipy.special import stdtrit

    # This is a t interval around the padded mean. The mean that is reported is the real one.
    padded = sums.pad_with_extremes(-1, 1)
    padded_cases = sums.n + 2 * padded.added_size
    t_quantile = float(stdtrit(sums.units - 1, 1 - TAIL_PROBABILITY))
    half_width = t_quantile * math.sqrt(padded.squared_residuals) / padded_cases
    low = max(-1.0, padded.mean - half_width)
    high = min(1.0, padded.mean + half_width)
    return Interval(sums.mean, low, high, sums.stderr, sums.n)


def paired_test(units: Iterable[Unit]) -> float:
    """Return the two-sided p value for "no change". With one pass or fail on each side, it is McNemar's exact test."""
    return count_signs(units).p


def count_signs(units: Iterable[Unit]) -> SignCounts:
    """Express the units' differences as coin tosses. If they are all equally large, each one is exactly one toss."""
    gains = 0.0
    losses = 0.0
    sum_of_squares = 0.0
    for difference, _ in units:
        if difference > _MIN_DIFFERENCE:
            gains += difference
        elif difference < -_MIN_DIFFERENCE:
            losses -= difference
        sum_of_squares += difference * difference
    if not math.isfinite(sum_of_squares):
        raise ValueError("a test needs finite differences")

    total_change = gains + losses
    if total_change == 0:
        return SignCounts(tosses=0.0, minority=0.0)
    # Tosses of this size have the same total change, and the same variance, as the real differences.
    change_per_toss = sum_of_squares / total_change
    return SignCounts(tosses=total_change / change_per_toss, minority=min(gains, losses) / change_per_toss)


def holm_adjust(p_values: Sequence[float]) -> list[float]:
    """Apply Holm's correction for multiple comparisons, and return the p values in their original order.

    After it, all the tests together raise a false alarm no more often than a single test would.
    """
    count = len(p_values)
    smallest_first = sorted(range(count), key=lambda index: p_values[index])
    adjusted = [1.0] * count
    running_max = 0.0
    for rank, index in enumerate(smallest_first):
        scaled = min(1.0, p_values[index] * (count - rank))
        running_max = max(running_max, scaled)
        adjusted[index] = running_max
    return adjusted
