"""How scorers read an output or an expected value, and quote it in a reason."""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec

from trialkit.records.scores import Score
from trialkit.values.jsonable import to_jsonable, to_text
from trialkit.values.text import truncate

NO_OUTPUT = Score(False, "there is no output")

_WIDTH = 120


def shown(value: Any) -> str:
    """A value as short JSON, where "5" and 5 look different."""
    data = to_jsonable(value[: _WIDTH * 2] if isinstance(value, str) else value)
    text = msgspec.json.encode(data).decode() if isinstance(data, str) else to_text(data)
    return text if len(text) <= _WIDTH else truncate(text, _WIDTH)


def normal(text: str, ignore_case: bool = False) -> str:
    """Without the differences that nobody can see: line endings, and how accents are encoded."""
    return unicodedata.normalize("NFC", text.casefold() if ignore_case else text).replace("\r\n", "\n")


def comparable(data: Any, ignore_case: bool = False) -> Any:
    """Plain data in a form for `==`, where True is not 1."""
    if isinstance(data, dict):
        return {key: comparable(value, ignore_case) for key, value in data.items()}
    if isinstance(data, list):
        return [comparable(item, ignore_case) for item in data]
    return normal(data, ignore_case) if isinstance(data, str) else (isinstance(data, bool), data)


def as_text(value: Any, ignore_case: bool = False) -> str:
    """Text as it is. Other data gives its keys and values a line each, so that JSON's escapes hide nothing."""
    data = to_jsonable(value)
    return normal(data if isinstance(data, str) else "\n".join(leaves(data)), ignore_case)


def leaves(data: Any) -> Iterator[str]:
    """Every key and value in plain data, as text."""
    if isinstance(data, dict):
        data = [part for pair in data.items() for part in pair]
    if isinstance(data, list):
        for item in data:
            yield from leaves(item)
    else:
        yield to_text(data)


def items_of(expected: Any, scorer: str) -> list[str | int | float]:
    """One expected text or number, or several."""
    if type(expected) is str:
        return [to_jsonable(expected)]
    several = isinstance(expected, Iterable) and not isinstance(expected, str | bytes | Mapping)
    items = list(expected) if several else [expected]
    if not items:
        raise ValueError(f"{scorer} was given an empty list; give at least one item, or return tk.skip(why)")
    for item in items:
        if item is None or item != item or isinstance(item, bytes) or isinstance(to_jsonable(item), list | dict):
            raise ValueError(f"{scorer} cannot look for {shown(item)}; give text, a number, or a list of them")
    return [to_jsonable(item) for item in items]
