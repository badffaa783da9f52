"""Power analysis for an inconclusive comparison: what it could have detected, and how much more data would settle it.

In each function, `gated` is the number of measures that can fail the comparison. They share the significance level.
"""

import math
from bisect import bisect_left
from statistics import NormalDist

from trialkit.stats.intervals import Sums
from trialkit.stats.paired import SignCounts, paired_difference_from_sums
from trialkit.stats.verdicts import ALPHA, MARGIN, decide_verdict

POWER = 0.8
MAX_EXTRA_CASES = 10_000_000
MAX_EXTRA_REPEATS = 100


def detectable_drop(sums: Sums, *, gated: int = 1) -> float | None:
    """Estimate the smallest drop that would be called "worse" 4 times in 5.

    Returns None if not even a drop from 1 to 0 would be.
    """
    if sums.stderr is None:
        return None
    alpha = ALPHA / gated
    # This is the share of all the cases that a typical unit holds. For equal units, it is 1 / their number.
    unit_share = sums.squared_sizes / sums.n**2
    every_unit_fails = SignCounts(tosses=1 / unit_share, minority=0)
    if every_unit_fails.p >= alpha:
        return None

    # A drop breaks whole units, which adds their variance to the present one. That gives a quadratic equation:
    # drop² = z² × (stderr² + drop × unit_share).
    normal = NormalDist()
    z_squared = (normal.inv_cdf(1 - alpha / 2) + normal.inv_cdf(POWER)) ** 2
    half_linear_term = z_squared * unit_share / 2
    drop = half_linear_term + math.sqrt(half_linear_term * half_linear_term + z_squared * sums.stderr**2)
    return min(1.0, drop)


def cases_to_settle(sums: Sums, signs: SignCounts, *, margin: float = MARGIN, gated: int = 1) -> int | None:
    """Estimate how many more cases would give a verdict, if they behaved like these.

    Returns None if `MAX_EXTRA_CASES` would not be enough.
    """
    if sums.units < 2:
        return None

    def is_enough(extra_cases: int) -> bool:
        scale = 1 + extra_cases / sums.n
        scaled_sums = Sums(
            units=round(sums.units * scale),
            n=sums.n + extra_cases,
            total=sums.total * scale,
            squared_sizes=round(sums.squared_sizes * scale),
            weighted_residuals=sums.weighted_residuals * scale,
            squared_residuals=sums.squared_residuals * scale,
        )
        scaled_signs = SignCounts(tosses=signs.tosses * scale, minority=signs.minority * scale)
        return _is_conclusive(scaled_sums, scaled_signs, margin, gated)

    # This is a binary search for the first number that is enough.
    needed = bisect_left(range(MAX_EXTRA_CASES + 1), True, key=is_enough)
    return needed if needed <= MAX_EXTRA_CASES else None


def repeats_to_settle(sums: Sums, repeats: int, noise: float, *, margin: float = MARGIN, gated: int = 1) -> int | None:
    """Estimate how many more repeats of each case would give a verdict.

    Returns None if `MAX_EXTRA_REPEATS` would not be enough, or if there has been only one repeat so far.

    `noise` is the sample variance of a case's repeats divided by their number, summed over the cases and both sides.
    It is the part of the spread that more repeats would shrink. The rest is real difference between the cases.
    """
    if repeats < 2 or noise == 0:
        return None
    for extra_repeats in range(1, MAX_EXTRA_REPEATS + 1):
        remaining_share = 0.0
        if sums.squared_residuals != 0:
            noise_share = min(1.0, noise / sums.squared_residuals)
            remaining_share = 1 - noise_share * extra_repeats / (repeats + extra_repeats)
        expected_sums = sums._replace(
            squared_residuals=sums.squared_residuals * remaining_share,
            weighted_residuals=sums.weighted_residuals * math.sqrt(remaining_share),
        )
        if _is_conclusive(expected_sums, _approximate_signs(expected_sums), margin, gated):
            return extra_repeats
    return None


def _is_conclusive(sums: Sums, signs: SignCounts, margin: float, gated: int) -> bool:
    # Multiplying by the number of tests is the most that Holm's correction can do to a p value.
    p_adjusted = signs.p * gated
    return decide_verdict(paired_difference_from_sums(sums), p_adjusted, margin=margin) != "inconclusive"


def _approximate_signs(sums: Sums) -> SignCounts:
    """Return what the sign test would see if every unit had moved equally far, with this total and this spread."""
    sum_of_squares = (
        sums.squared_residuals + 2 * sums.mean * sums.weighted_residuals + sums.mean**2 * sums.squared_sizes
    )
    # The lead is how many more units moved in one direction than in the other.
    lead = 0.0
    if sum_of_squares > 0:
        lead = abs(sums.total) * math.sqrt(sums.units / sum_of_squares)
    return SignCounts(tosses=sums.units, minority=max(0.0, sums.units - lead) / 2)
