"""The `cache_ignore` setting: leaves text that changes on every run, such as the time, out of a model call's key."""

import re
from collections.abc import Iterable, Sequence
from typing import Any

_WEEKDAY = r"(?:(?:Mon|Tue|Wed|Thu|Fri|Sat|Sun)[a-z]*,? )?"
_MONTH = r"(?:Jan|Feb|Mar|Apr|May|Jun|Jul|Aug|Sep|Oct|Nov|Dec)[a-z]*"

SUGGESTED_PATTERNS = (
    r"[0-9a-fA-F]{8}(?:-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}",  # A UUID.
    r"\b[0-9a-f]{32}\b",  # A UUID without hyphens.
    r"\d{4}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?)?",  # 2026-01-31, or 2026-01-31T09:30:00.123
    rf"{_WEEKDAY}(?:\d\d? {_MONTH}|{_MONTH} +\d\d?\b)(?:,? \d{{4}})?",  # Saturday, January 31, 2026
    r"\b\d{1,4}/\d\d?/\d{2,4}\b",  # 31/01/2026
    r"\b\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[AP]M)?",  # 9:30 AM
    r"\b1\d{9}(?:\d{3}|\.\d+)?\b",  # A Unix time.
)
"""The patterns that a miss may suggest, in the order in which they must be applied."""


def remove_ignored(key: Any, patterns: Sequence[str]) -> Any:
    """Return a cache key without the patterns' matches in the text of its request body.

    The model's name is left alone, because it often holds a date. So is a `tk.cached` key, which has no body.
    """
    if not patterns or not isinstance(key.get("body"), dict):
        return key
    body = {name: value if name == "model" else _remove_from(value, patterns) for name, value in key["body"].items()}
    return key | {"body": body}


def _remove_from(data: Any, patterns: Sequence[str]) -> Any:
    if isinstance(data, str):
        for pattern in patterns:
            data = re.sub(pattern, "", data)
        return data
    if isinstance(data, dict):
        return {name: _remove_from(value, patterns) for name, value in data.items()}
    if isinstance(data, list):
        return [_remove_from(item, patterns) for item in data]
    return data


def has_date_or_uuid(text: str) -> bool:
    return any(re.search(pattern, text) for pattern in SUGGESTED_PATTERNS)


def find_patterns_to_ignore(differences: Sequence[tuple[Any, Any]]) -> list[str]:
    """Return the fewest suggested patterns that make both values of each pair equal, or [] if none do."""

    def are_equal_without(patterns: Sequence[str]) -> bool:
        return all(_remove_from(old, patterns) == _remove_from(new, patterns) for old, new in differences)

    needed = list(SUGGESTED_PATTERNS)
    if not are_equal_without(needed):
        return []
    for pattern in reversed(SUGGESTED_PATTERNS):
        others = [other for other in needed if other != pattern]
        if are_equal_without(others):
            needed = others
    return needed


def describe_suggestion(patterns: Iterable[str]) -> str:
    """Return advice with a setting that can be pasted into a TOML file."""
    setting = ", ".join(f"'''{pattern}'''" if "'" in pattern else f"'{pattern}'" for pattern in patterns)
    return (
        "Only a date, a time or a UUID differs. If the reply does not depend on it, "
        f"set cache_ignore = [{setting}] in the config"
    )
