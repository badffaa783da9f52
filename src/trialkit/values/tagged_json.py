"""Encodes Python's common value types as JSON data that names each type, so that they can be decoded exactly.

Text, whole numbers, booleans and None stand for themselves. Any other value becomes `[type name, content]`.
"""

from base64 import b64decode, b64encode
from collections.abc import Callable
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from typing import Any, NamedTuple
from uuid import UUID
from zoneinfo import ZoneInfo

from trialkit.values.jsonable import canonical_json


class _Codec(NamedTuple):
    """Converts the values of one type to JSON content, and back."""

    encode: Callable[[Any], Any]
    decode: Callable[[Any], Any]


def to_tagged_json(value: Any) -> Any:
    """Raises TypeError for a value of any other type, including a subclass of a supported one."""
    value_type = type(value)
    if value is None or value_type in (str, int, bool):
        return value
    if value_type not in _CODECS:
        raise TypeError(f"a {value_type.__name__} has no tagged form")
    return [value_type.__name__, _CODECS[value_type].encode(value)]


def from_tagged_json(data: Any) -> Any:
    if not isinstance(data, list):
        return data
    type_name, content = data
    return _CODECS_BY_NAME[type_name].decode(content)


def _encode_items(items: Any) -> list[Any]:
    return [to_tagged_json(item) for item in items]


def _encode_set(items: Any) -> list[Any]:
    """The items are sorted, so that equal sets give equal recordings."""
    return sorted(_encode_items(items), key=canonical_json)


def _decode_items(content: list[Any]) -> list[Any]:
    return [from_tagged_json(item) for item in content]


def _encode_datetime(moment: datetime) -> list[str | None]:
    zone_name = moment.tzinfo.key if isinstance(moment.tzinfo, ZoneInfo) else None
    return [moment.isoformat(), zone_name]


def _decode_datetime(content: list[Any]) -> datetime:
    text, zone_name = content
    moment = datetime.fromisoformat(text)
    return moment.astimezone(ZoneInfo(zone_name)) if zone_name else moment


_CODECS: dict[type, _Codec] = {
    list: _Codec(_encode_items, _decode_items),
    tuple: _Codec(_encode_items, lambda content: tuple(_decode_items(content))),
    set: _Codec(_encode_set, lambda content: set(_decode_items(content))),
    frozenset: _Codec(_encode_set, lambda content: frozenset(_decode_items(content))),
    dict: _Codec(
        lambda mapping: [_encode_items(pair) for pair in mapping.items()],
        lambda content: dict(_decode_items(pair) for pair in content),
    ),
    float: _Codec(repr, float),  # JSON has no NaN or infinity.
    Decimal: _Codec(str, Decimal),
    UUID: _Codec(str, UUID),
    bytes: _Codec(lambda data: b64encode(data).decode(), b64decode),
    date: _Codec(date.isoformat, date.fromisoformat),
    time: _Codec(time.isoformat, time.fromisoformat),
    datetime: _Codec(_encode_datetime, _decode_datetime),
    timedelta: _Codec(lambda span: [span.days, span.seconds, span.microseconds], lambda parts: timedelta(*parts)),
}
_CODECS_BY_NAME = {value_type.__name__: codec for value_type, codec in _CODECS.items()}
