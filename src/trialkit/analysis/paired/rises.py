"""Finds large, significant rises in cost, tokens and duration. The headline mentions them, gated or not."""

from collections.abc import Iterator, Sequence

from trialkit.analysis.paired.differences import PairedTest
from trialkit.analysis.paired.matching import Pair
from trialkit.records.comparisons import Difference

LARGE_RISE_FACTOR = 1.5
LARGE_RISE_SECONDS = 0.05
"""A duration must also rise by this much. Multiplying a tiny one is of no interest."""


def find_large_rises(pairs: Sequence[Pair], margin: float) -> Iterator[Difference]:
    for pair in pairs:
        for resource in pair.resources:
            if not _may_have_risen(pair, resource):
                continue
            test = PairedTest(pair, resource)
            if not _is_large_rise(test):
                continue
            difference = test.difference(test.result().p, margin, confirmations={})
            if difference.verdict == "worse":
                yield difference


def _may_have_risen(pair: Pair, resource: str) -> bool:
    """Rule out what the summaries can, which saves reading the trials again."""
    head = pair.head.summary
    if resource != "duration":
        return head.usage.calls > 0
    return (head.duration or 0) >= LARGE_RISE_SECONDS


def _is_large_rise(test: PairedTest) -> bool:
    base, head = test.overall_means
    if base is None or head is None:
        return False
    if test.measure == "duration" and head - base < LARGE_RISE_SECONDS:
        return False
    return head > base and head >= base * LARGE_RISE_FACTOR
