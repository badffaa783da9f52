"""Converts any Python value to JSON data, the only form in which values are stored, hashed or sent to a worker."""

import dataclasses
import math
from collections import deque
from collections.abc import Mapping, Set
from datetime import date, datetime
from enum import Enum
from hashlib import blake2b
from os import PathLike
from typing import Any

import msgspec

MAX_DEPTH = 100
_MAX_INT_BITS = 14_000  # Python refuses to write an integer of over 4,300 digits.

_sorted_json = msgspec.json.Encoder(order="sorted").encode


class NotPlain(ValueError):
    """A value cannot be represented as JSON data without losing information."""


def to_jsonable(value: Any, *, strict: bool = False) -> Any:
    """Copy `value` as JSON data.

    Bytes become base64, sets sorted lists, dates ISO text, models and dataclasses dicts, NaN and the infinities their
    names, and lone surrogates their escapes. Anything else (a cycle, an arbitrary object) is described in text or, with
    `strict`, raises NotPlain.
    """
    if type(value) is str and value.isascii():
        return value
    return _convert(value, strict, ())


def is_ascii_row(row: dict[Any, Any]) -> bool:
    """Whether all keys and values are ASCII text, as in most CSV rows. Such a row needs no conversion."""
    parts = (*row, *row.values())
    return set(map(type, parts)) == {str} and "".join(parts).isascii()


def _convert(value: Any, strict: bool, parents: tuple[int, ...]) -> Any:
    """`parents` holds the ids of the containers that enclose `value`."""
    value_type = type(value)
    if value_type is str:
        return value if value.isascii() else value.encode("utf-8", "backslashreplace").decode()
    if value is None or value_type is bool:
        return value
    if value_type is int:
        return value if value.bit_length() < _MAX_INT_BITS else hex(value)
    if value_type is float:
        return value if math.isfinite(value) else _name_non_finite(value)

    if id(value) in parents:
        return _placeholder("<cycle>", strict, "a value that contains itself")
    if len(parents) >= MAX_DEPTH:
        return _placeholder("<too deep>", strict, f"a value nested over {MAX_DEPTH} deep")
    try:
        return _convert_object(value, strict, (*parents, id(value)))
    except NotPlain:
        raise
    except (Exception, SystemExit):  # The object's own methods ran, and they can raise anything.
        description = to_jsonable(_safe_repr(value))
        return _placeholder(description, strict, f"a value of type {value_type.__name__}")


def _name_non_finite(number: float) -> str:
    if math.isnan(number):
        return "NaN"
    return "Infinity" if number > 0 else "-Infinity"


def _convert_object(value: Any, strict: bool, parents: tuple[int, ...]) -> Any:
    if type(value) is dict or isinstance(value, Mapping):
        converted = {}
        # Copy the items first, because another thread may be changing the mapping.
        for key, item in list(value.items()):
            if type(key) is not str or not key.isascii():
                key = to_text(_convert(key, strict, parents))
            converted[key] = _convert(item, strict, parents)
        return converted
    if isinstance(value, list | tuple | deque | range):
        return [_convert(item, strict, parents) for item in value]
    if isinstance(value, Set):
        items = [_convert(item, strict, parents) for item in value]
        return sorted(items, key=_numbers_first)
    return _convert(_unwrap(value), strict, parents)


def _numbers_first(item: Any) -> tuple[int, Any]:
    """A sort key for items of mixed types."""
    if isinstance(item, int | float):
        return 0, item
    return 1, to_text(item)


def _unwrap(value: Any) -> Any:
    """Return the built-in value that an object stands for. Its contents may still need converting."""
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, str):
        return str.__str__(value)  # A subclass may override __str__.
    if isinstance(value, int):
        return int(value)
    if isinstance(value, float):
        return float(value)
    if isinstance(value, date) and type(value) not in (date, datetime):  # A subclass, such as pandas' Timestamp.
        return value.isoformat()
    if isinstance(value, PathLike):
        return value.__fspath__()
    if isinstance(value, msgspec.Struct):
        return {field.encode_name: getattr(value, field.name) for field in msgspec.structs.fields(value)}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(type(value), "model_dump"):  # A pydantic model.
        return value.model_dump()
    if hasattr(type(value), "tolist") and not isinstance(value, memoryview):  # An array or a NumPy scalar.
        return value.tolist()
    return msgspec.to_builtins(value)


def _placeholder(text: str, strict: bool, what: str) -> str:
    """Return the text that stands in for a value with no JSON form, or raise NotPlain in strict mode."""
    if strict:
        raise NotPlain(f"{what} cannot be stored as JSON")
    return text


def _safe_repr(value: Any) -> str:
    try:
        return repr(value)
    except (Exception, SystemExit):
        return f"<{type(value).__name__}>"


def canonical_json(data: Any) -> str:
    """Return JSON text with sorted keys, so that equal data gives equal text."""
    return _sorted_json(data).decode()


def digest(data: Any) -> str:
    """Return a 16-digit hex hash of bytes, or of JSON data regardless of the order of its keys."""
    content = data if isinstance(data, bytes) else _sorted_json(data)
    return blake2b(content, digest_size=8).hexdigest()


def copy_jsonable(data: Any) -> Any:
    """Return a deep copy of JSON data."""
    if isinstance(data, (list, dict)):
        return msgspec.json.decode(msgspec.json.encode(data))
    return data


def to_text(data: Any) -> str:
    """Format JSON data for a person to read: text as it is, and anything else as one line of JSON."""
    if isinstance(data, str):
        return data
    return msgspec.json.format(msgspec.json.encode(data), indent=0).decode()
