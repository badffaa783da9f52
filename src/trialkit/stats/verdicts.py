"""From a difference and its test to a word."""

from collections.abc import Iterable
from typing import Literal

from trialkit.stats.intervals import Interval

ALPHA = 0.05
MARGIN = 0.02

Verdict = Literal["worse", "inconclusive", "better", "same"]
_GRAVEST_FIRST: tuple[Verdict, ...] = ("worse", "inconclusive", "better", "same")


def verdict(
    difference: Interval | None,
    p_adjusted: float,
    *,
    margin: float = MARGIN,
    identical: bool = False,
    equal_repeats: bool = True,
    lower_is_better: bool = False,
) -> Verdict:
    """The verdict on one measure. `identical` says that all paired outputs are, and None that nothing paired."""
    if difference is None:
        return "inconclusive"
    # Unequal repeats skew the differences even with no change, and the test assumes that they are symmetric.
    if p_adjusted < ALPHA and (equal_repeats or difference.low > 0 or difference.high < 0):
        return "worse" if (difference.mean < 0) != lower_is_better else "better"
    if identical or (-margin <= difference.low and difference.high <= margin):
        return "same"
    return "inconclusive"


def overall(verdicts: Iterable[Verdict]) -> Verdict:
    """The gravest of the gated verdicts. With none, nothing has been shown."""
    return min(verdicts, key=_GRAVEST_FIRST.index, default="inconclusive")
