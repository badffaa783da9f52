"""Telling a broken case from a flaky one, by running it again on both sides. One rerun of both sides is a round."""

from collections.abc import Iterable
from typing import Literal

_FALSE_ALARM_ODDS = 100


def rounds_to_confirm(regressed: int) -> int:
    """Return how many rounds keep the chance of confirming any of `regressed` flaky cases to 1 in 100.

    By chance alone, base passes and head fails in at most 1 round in 4. So this is the least N for which
    regressed × 4^−N ≤ 0.01.
    """
    rounds = 0
    while 4**rounds < regressed * _FALSE_ALARM_ODDS:
        rounds += 1
    return rounds


def classify_rounds(rounds: Iterable[tuple[bool, bool]], needed: int) -> Literal["confirmed", "flaky"] | None:
    """Return what a case's rounds show, or None if it needs another. Each round is (base passed, head passed)."""
    for count, (base_passed, head_passed) in enumerate(rounds, 1):
        if head_passed or not base_passed:
            return "flaky"
        if count >= needed:
            return "confirmed"
    return None
