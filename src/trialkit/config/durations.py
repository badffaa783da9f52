"""Lengths of time, as people type them."""

import re

from trialkit.errors import UsageError

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}
DURATION_PATTERN = r"^(\d+(?:\.\d+)?) ?([smhdw]|(?:second|minute|hour|day|week)s?)?$"


def parse_duration(age: float | str) -> float:
    """A bare number is days."""
    if not isinstance(age, str):
        return age * _SECONDS["d"]
    if not (found := re.match(DURATION_PATTERN, age.strip().lower())):
        raise UsageError(f'"{age}" is not a length of time: write it as 30d, 12h or 2w')
    return float(found[1]) * _SECONDS[(found[2] or "d")[0]]
