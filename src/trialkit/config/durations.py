"""Parses lengths of time such as `30d`, `12h` or `2 weeks`."""

import re

from trialkit.errors import UsageError

DURATION_PATTERN = r"^(\d+(?:\.\d+)?) ?([smhdw]|(?:second|minute|hour|day|week)s?)?$"
_SECONDS_PER_UNIT = {"s": 1, "m": 60, "h": 3600, "d": 86_400, "w": 604_800}


def parse_duration(duration: float | str) -> float:
    """Return the duration in seconds. A number without a unit is a number of days."""
    if not isinstance(duration, str):
        return duration * _SECONDS_PER_UNIT["d"]
    match = re.match(DURATION_PATTERN, duration.strip().lower())
    if match is None:
        raise UsageError(f'"{duration}" is not a length of time: write it as 30d, 12h or 2w')
    amount, unit = match.groups(default="days")
    return float(amount) * _SECONDS_PER_UNIT[unit[0]]
