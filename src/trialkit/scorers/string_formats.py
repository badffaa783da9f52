"""Checks the `format` keyword for the `json_schema` scorer.

The jsonschema library checks many formats only if optional packages happen to be installed, and otherwise accepts any
text. A score must neither depend on that nor pass unchecked. So each format that the JSON Schema standard defines is
either checked, or raises an error. Other names, such as pydantic's "password", are only annotations.
"""

import re
from collections.abc import Callable
from datetime import date
from functools import cache, partial
from typing import Any

_CHECKED_BY_JSONSCHEMA = ("date", "email", "ipv4", "ipv6", "regex", "uuid")
_UNSUPPORTED = (
    "idn-email",
    "idn-hostname",
    "iri",
    "iri-reference",
    "json-pointer",
    "relative-json-pointer",
    "uri-reference",
    "uri-template",
)

# RFC 3339, which requires a time zone and allows a leap second.
_HOUR_AND_MINUTE = r"(?:[01]\d|2[0-3]):[0-5]\d"
_TIME = rf"{_HOUR_AND_MINUTE}:(?:[0-5]\d|60)(?:\.\d+)?(?:[Zz]|[+-]{_HOUR_AND_MINUTE})"
# ISO 8601, such as P2W, P1DT12H or PT0.5S.
_DURATION = r"P(?:\d+W|(?=.)(?:\d+Y)?(?:\d+M)?(?:\d+D)?(?:T(?=.)(?:\d+H)?(?:\d+M)?(?:\d+(?:\.\d+)?S)?)?)"
# A scheme, and then only the characters and the percent escapes that RFC 3986 allows.
_URI = r"[A-Za-z][A-Za-z\d+.-]*+:(?:[\w.~:/?#\[\]@!$&'()*+,;=-]|%[\dA-Fa-f]{2})*+"
_HOSTNAME_LABEL = r"(?!-)[A-Za-z\d-]{1,63}(?<!-)"
_MAX_HOSTNAME_LENGTH = 253


@cache
def build_format_checker() -> Any:
    """Return a `jsonschema.FormatChecker`. It raises ValueError for text whose format it cannot check."""
    from jsonschema import FormatChecker

    checks: dict[str, Callable[[str], bool]] = {
        "date-time": _is_date_time,
        "duration": partial(_matches, _DURATION),
        "hostname": _is_hostname,
        "time": partial(_matches, _TIME),
        "uri": partial(_matches, _URI),
    }
    for name in _UNSUPPORTED:
        checks[name] = partial(_raise_unsupported, name)

    checker = FormatChecker(_CHECKED_BY_JSONSCHEMA)
    for name, check in checks.items():
        checker.checks(name)(partial(_check_if_text, check))
    return checker


def _check_if_text(check: Callable[[str], bool], value: object) -> bool:
    """A format says nothing about values of other types."""
    return not isinstance(value, str) or check(value)


def _matches(pattern: str, text: str) -> bool:
    return re.fullmatch(pattern, text, re.ASCII) is not None


def _is_date_time(text: str) -> bool:
    if not _matches(rf"\d{{4}}-\d\d-\d\d[Tt]{_TIME}", text):
        return False
    try:
        date.fromisoformat(text[:10])
    except ValueError:
        return False
    return True


def _is_hostname(text: str) -> bool:
    return len(text) <= _MAX_HOSTNAME_LENGTH and all(_matches(_HOSTNAME_LABEL, label) for label in text.split("."))


def _raise_unsupported(name: str, text: str) -> bool:
    raise ValueError(f'json_schema cannot check the format "{name}"; remove it from the schema, or use a "pattern"')
