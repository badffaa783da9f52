"""JavaScript's rules for turning JSON values into text, numbers and truth values."""

import json
import math
import re
from decimal import Decimal
from typing import Any

import msgspec

_DECIMAL_NUMBER = re.compile(r"[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?|[+-]?Infinity", re.ASCII)


class _LargeNumber(float):
    """A number that JavaScript writes with a signed exponent, as in 6e+23. msgspec would write 6e23."""


def is_truthy(value: Any) -> bool:
    """Unlike in Python, an empty list or mapping is true, and NaN is false."""
    if isinstance(value, list | dict):
        return True
    if isinstance(value, float) and math.isnan(value):
        return False
    return bool(value)


def to_string(value: Any) -> str:
    """Return what `String(value)` gives."""
    if isinstance(value, str):
        return value
    if value is None:
        return "null"
    if isinstance(value, bool):
        return "true" if value else "false"
    if isinstance(value, int | float):
        return _format_number(value)
    if isinstance(value, list | tuple):
        return ",".join("" if item is None else to_string(item) for item in value)
    return "[object Object]"


def to_number(value: Any) -> float:
    """Return what `Number(value)` gives."""
    if value is None:
        return 0
    if isinstance(value, bool):
        return int(value)
    if isinstance(value, int | float):
        return value
    text = to_string(value).strip()
    if not text:
        return 0
    return float(text) if _DECIMAL_NUMBER.fullmatch(text) else math.nan


def parse_float(text: str) -> float:
    """Return what `parseFloat(text)` gives: the number that the text starts with, or NaN."""
    match = _DECIMAL_NUMBER.match(text.lstrip())
    return float(match[0]) if match else math.nan


def stringify(value: Any, indent: int | str | None = None) -> str:
    """Return what `JSON.stringify(value, null, indent)` gives."""
    data = _as_javascript_holds(value)
    if indent:
        return json.dumps(data, ensure_ascii=False, indent=indent)
    try:
        return msgspec.json.encode(data, enc_hook=_encode_large_number).decode()
    except (UnicodeEncodeError, TypeError):
        # msgspec is several times as fast, but refuses a lone surrogate, a subclass of str, and None as a key.
        return json.dumps(data, ensure_ascii=False, separators=(",", ":"))


def parse_json(text: str) -> Any:
    """Return what `JSON.parse(text)` gives. Raises ValueError if the text is not JSON."""
    try:
        return json.loads(text, parse_constant=_refuse_constant)
    except RecursionError:
        raise ValueError("the JSON is nested too deeply") from None


def ordered_keys(mapping: dict[str, Any]) -> list[str]:
    """Return the keys in an object's order: whole numbers from the lowest up, and then the others as they came."""
    numbers = [key for key in mapping if _is_array_index(key)]
    if not numbers:
        return list(mapping)
    others = [key for key in mapping if not _is_array_index(key)]
    return sorted(numbers, key=int) + others


def _is_array_index(key: object) -> bool:
    if not isinstance(key, str) or not key.isascii() or not key.isdigit() or len(key) > 10:
        return False
    return str(int(key)) == key and int(key) < 2**32 - 1


def _refuse_constant(name: str) -> None:
    raise ValueError(f"{name} is not valid in JSON")


def _encode_large_number(value: Any) -> msgspec.Raw:
    if not isinstance(value, _LargeNumber):
        raise TypeError(f"{type(value).__name__} is not supported")
    return msgspec.Raw(_format_number(value))


def _as_javascript_holds(value: Any) -> Any:
    """JavaScript has one type of number, so 1.0 is written as 1."""
    if isinstance(value, str):
        return value
    if isinstance(value, dict):
        return {key: _as_javascript_holds(value[key]) for key in ordered_keys(value)}
    if isinstance(value, list | tuple):
        return [_as_javascript_holds(item) for item in value]
    if isinstance(value, float):
        if not math.isfinite(value):
            return None
        if abs(value) >= 1e21:
            return _LargeNumber(value)
        if value.is_integer():
            return int(Decimal(repr(value)))
    return value


def _format_number(number: float) -> str:
    if isinstance(number, int):
        return str(number)
    if math.isnan(number):
        return "NaN"
    if math.isinf(number):
        return "Infinity" if number > 0 else "-Infinity"
    if number == 0:
        return "0"
    shortest = Decimal(repr(number)).normalize()
    if 1e-6 <= abs(number) < 1e21:
        return f"{shortest:f}"
    return f"{shortest:e}"
