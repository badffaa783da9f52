"""Adjust the p values of tests that pool several evals."""

from collections.abc import Sequence

from trialkit.stats.paired import holm_adjust

FEWEST_CHANGED_UNITS = 6
"""With fewer, the paired test cannot give p < 0.05."""


def adjust_pooled(pooled: Sequence[float], single_tests: Sequence[tuple[float, int]]) -> list[float]:
    """Holm's p values of the pooled tests, in a family that also holds the evals' own tests.

    Each of `single_tests` is a p value and its number of changed units. Those with too few changed units cannot raise
    a false alarm, so they stay out of the family. Otherwise many one-case evals would hide their own common drop.
    """
    testable = [p for p, changed_units in single_tests if changed_units >= FEWEST_CHANGED_UNITS]
    return holm_adjust([*pooled, *testable])[: len(pooled)]
