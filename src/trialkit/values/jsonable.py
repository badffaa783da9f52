"""Any Python value as plain JSON data, which is all that is stored, hashed or sent to a worker."""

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
    """A value has no faithful form in JSON."""


def to_jsonable(value: Any, *, strict: bool = False) -> Any:
    """Copy `value` as JSON data.

    Bytes become base64, sets sorted lists, dates ISO text, models and dataclasses dicts, NaN and the infinities their
    names, and lone surrogates their escapes. What is left (a cycle, an arbitrary object) is described in text or, with
    `strict`, raises NotPlain.
    """
    return value if type(value) is str and value.isascii() else _plain(value, strict, ())


def is_ascii_row(record: dict[Any, Any]) -> bool:
    """Whether it holds only ASCII text, as most rows do. Then it is plain as it stands."""
    parts = (*record, *record.values())
    return set(map(type, parts)) == {str} and "".join(parts).isascii()


def _plain(value: Any, strict: bool, parents: tuple[int, ...]) -> Any:
    kind = type(value)
    if kind is str:
        return value if value.isascii() else value.encode("utf-8", "backslashreplace").decode()
    if value is None or kind is bool:
        return value
    if kind is int:
        return value if value.bit_length() < _MAX_INT_BITS else hex(value)
    if kind is float:
        return value if math.isfinite(value) else {"inf": "Infinity", "-inf": "-Infinity"}.get(str(value), "NaN")
    if id(value) in parents:
        return _described("<cycle>", strict, "a value that contains itself")
    if len(parents) >= MAX_DEPTH:
        return _described("<too deep>", strict, f"a value nested over {MAX_DEPTH} deep")
    try:
        return _composite(value, strict, (*parents, id(value)))
    except NotPlain:
        raise
    except (Exception, SystemExit):
        return _described(_plain(_safe_repr(value), strict, ()), strict, f"a value of type {kind.__name__}")


def _composite(value: Any, strict: bool, parents: tuple[int, ...]) -> Any:
    if type(value) is dict or isinstance(value, Mapping):
        return {
            k if type(k) is str and k.isascii() else to_text(_plain(k, strict, parents)): _plain(v, strict, parents)
            for k, v in list(value.items())
        }
    if isinstance(value, list | tuple | deque | range):
        return [_plain(item, strict, parents) for item in value]
    if isinstance(value, Set):
        items = [_plain(item, strict, parents) for item in value]
        return sorted(items, key=lambda item: (0, item) if isinstance(item, int | float) else (1, to_text(item)))
    return _plain(_unwrap(value), strict, parents)


def _unwrap(value: Any) -> Any:
    if isinstance(value, Enum):
        return value.value
    if isinstance(value, str):
        return str.__str__(value)
    if isinstance(value, int | float):
        return int(value) if isinstance(value, int) else float(value)
    if isinstance(value, date) and type(value) not in (date, datetime):
        return value.isoformat()
    if isinstance(value, PathLike):
        return value.__fspath__()
    if isinstance(value, msgspec.Struct):
        return {field.encode_name: getattr(value, field.name) for field in msgspec.structs.fields(value)}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if hasattr(type(value), "model_dump"):
        return value.model_dump()
    if hasattr(type(value), "tolist") and not isinstance(value, memoryview):
        return value.tolist()
    return msgspec.to_builtins(value)


def _described(text: str, strict: bool, what: str) -> str:
    if strict:
        raise NotPlain(f"{what} cannot be stored as JSON")
    return text


def _safe_repr(value: Any) -> str:
    try:
        return repr(value)
    except (Exception, SystemExit):
        return f"<{type(value).__name__}>"


def canonical_json(data: Any) -> str:
    """JSON text with sorted keys, so that equal plain data gives equal text."""
    return _sorted_json(data).decode()


def digest(data: Any) -> str:
    """16 hex digits that identify bytes, or plain data whatever the order of its keys."""
    return blake2b(data if isinstance(data, bytes) else _sorted_json(data), digest_size=8).hexdigest()


def copy_jsonable(data: Any) -> Any:
    """A copy of plain data that its receiver is free to change."""
    return msgspec.json.decode(msgspec.json.encode(data)) if isinstance(data, (list, dict)) else data


def to_text(data: Any) -> str:
    """Plain data for a person to read: text as it is, the rest as JSON."""
    return data if isinstance(data, str) else msgspec.json.format(msgspec.json.encode(data), indent=0).decode()
