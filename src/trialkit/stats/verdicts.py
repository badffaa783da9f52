"""Turning a difference and its p value into a verdict: worse, better, same or inconclusive."""

from collections.abc import Iterable
from typing import Literal

from trialkit.stats.intervals import Interval

ALPHA = 0.05
"""The significance level."""
MARGIN = 0.02
"""The default equivalence margin. Two sides are the same if the whole interval is this close to zero."""

Verdict = Literal["worse", "inconclusive", "better", "same"]
_MOST_SEVERE_FIRST: tuple[Verdict, ...] = ("worse", "inconclusive", "better", "same")


def decide_verdict(
    difference: Interval | None,
    p_adjusted: float,
    *,
    margin: float = MARGIN,
    identical: bool = False,
    equal_repeats: bool = True,
    lower_is_better: bool = False,
) -> Verdict:
    """Return the verdict on one measure.

    `difference` is None if no cases could be paired. `identical` says that every pair of outputs is the same.
    """
    if difference is None:
        return "inconclusive"

    is_significant = p_adjusted < ALPHA
    if is_significant and not equal_repeats:
        # The test assumes symmetric differences, but unequal repeats skew them even when nothing has changed.
        # So the interval must exclude zero too.
        is_significant = difference.low > 0 or difference.high < 0
    if is_significant:
        decreased = difference.mean < 0
        if lower_is_better:
            return "better" if decreased else "worse"
        return "worse" if decreased else "better"

    is_within_margin = -margin <= difference.low and difference.high <= margin
    if identical or is_within_margin:
        return "same"
    return "inconclusive"


def combine_verdicts(verdicts: Iterable[Verdict]) -> Verdict:
    """Return the most severe of the gated measures' verdicts. With none, nothing is proven, so it is inconclusive."""
    return min(verdicts, key=_MOST_SEVERE_FIRST.index, default="inconclusive")
