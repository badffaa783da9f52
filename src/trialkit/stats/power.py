"""What an inconclusive comparison could have seen, and what would settle it. `gated` counts the gated measures."""

import math
from bisect import bisect_left
from statistics import NormalDist

from trialkit.stats.intervals import Sums
from trialkit.stats.paired import Signs, difference_of
from trialkit.stats.verdicts import ALPHA, MARGIN, verdict

POWER = 0.8
MOST_MORE_CASES = 10_000_000
MOST_MORE_REPEATS = 100


def detectable_drop(sums: Sums, *, gated: int = 1) -> float | None:
    """About the least drop that would be called worse 4 times in 5. None if not even a drop from 1 to 0 would be."""
    if sums.stderr is None:
        return None
    alpha, share = ALPHA / gated, sums.mm / sums.n**2
    if Signs(1 / share, 0).p >= alpha:
        return None
    # Whole units break, which adds their own variance to today's: drop² = z² (stderr² + drop × share).
    zz = (NormalDist().inv_cdf(1 - alpha / 2) + NormalDist().inv_cdf(POWER)) ** 2
    half = zz * share / 2
    return min(1.0, half + math.sqrt(half * half + zz * sums.stderr**2))


def cases_to_settle(sums: Sums, signs: Signs, *, margin: float = MARGIN, gated: int = 1) -> int | None:
    """How many more cases would give a verdict, if they fell as these did. None if ten million would not."""
    if sums.units < 2:
        return None

    def settled(more: int) -> bool:
        scale = 1 + more / sums.n
        grown = Sums(
            round(sums.units * scale),
            sums.n + more,
            sums.total * scale,
            round(sums.mm * scale),
            sums.rm * scale,
            sums.rr * scale,
        )
        p = Signs(signs.tosses * scale, signs.fewer * scale).p
        return verdict(difference_of(grown), p * gated, margin=margin) != "inconclusive"

    more = bisect_left(range(MOST_MORE_CASES + 1), True, key=settled)
    return more if more <= MOST_MORE_CASES else None


def repeats_to_settle(sums: Sums, repeats: int, noise: float, *, margin: float = MARGIN, gated: int = 1) -> int | None:
    """About how many more repeats of each case would give a verdict. None if 100 would not, or with 1 repeat so far.

    `noise` is the sum, over the cases and both sides, of the sample variance of a case's repeats over their number.
    It is the part of the spread that repeats shrink: the rest is real difference between the cases.
    """
    if repeats < 2 or not noise:
        return None
    for more in range(1, MOST_MORE_REPEATS + 1):
        left = 1 - min(1.0, noise / sums.rr) * more / (repeats + more) if sums.rr else 0.0
        calmer = sums._replace(rr=sums.rr * left, rm=sums.rm * math.sqrt(left))
        if verdict(difference_of(calmer), _even_signs(calmer).p * gated, margin=margin) != "inconclusive":
            return more
    return None


def _even_signs(sums: Sums) -> Signs:
    """What the test would see if all the units moved equally far, with this total and spread."""
    squares = sums.rr + 2 * sums.mean * sums.rm + sums.mean**2 * sums.mm
    lead = abs(sums.total) * math.sqrt(sums.units / squares) if squares > 0 else 0.0
    return Signs(sums.units, max(0.0, sums.units - lead) / 2)
