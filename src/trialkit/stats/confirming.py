"""Telling a broken case from a flaky one, by running both sides again."""

from collections.abc import Iterable
from typing import Literal

_ONE_FALSE_ALARM_IN = 100


def rounds_to_confirm(regressed: int) -> int:
    """The least N with regressed × 4^−N ≤ 0.01: by chance, base passes and head fails at most 1 round in 4."""
    rounds = 0
    while 4**rounds < regressed * _ONE_FALSE_ALARM_IN:
        rounds += 1
    return rounds


def confirmation(rounds: Iterable[tuple[bool, bool]], needed: int) -> Literal["confirmed", "flaky"] | None:
    """What a case's rounds of (base passed, head passed) show. None asks for another round."""
    for count, (base, head) in enumerate(rounds, 1):
        if head or not base:
            return "flaky"
        if count >= needed:
            return "confirmed"
    return None
