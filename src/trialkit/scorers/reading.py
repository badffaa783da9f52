"""How scorers read an output or an expected value, and quote it in a reason."""

import unicodedata
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import msgspec

from trialkit.records.scores import Score
from trialkit.values.jsonable import to_jsonable, to_text
from trialkit.values.text import truncate

NO_OUTPUT = Score(False, "there is no output")

_MAX_QUOTE_LENGTH = 120


def quote(value: Any) -> str:
    """Format a value as short JSON for a message, so that "5" and 5 look different."""
    if isinstance(value, str):
        value = value[: _MAX_QUOTE_LENGTH * 2]  # Do not encode a huge text only to truncate it.
    data = to_jsonable(value)
    text = msgspec.json.encode(data).decode() if isinstance(data, str) else to_text(data)
    if len(text) > _MAX_QUOTE_LENGTH:
        return truncate(text, _MAX_QUOTE_LENGTH)
    return text


def normalize_text(text: str, ignore_case: bool = False) -> str:
    """Remove the differences that a reader cannot see: line endings, and how accents are encoded."""
    if ignore_case:
        text = text.casefold()
    return unicodedata.normalize("NFC", text).replace("\r\n", "\n")


def to_comparable(data: Any, ignore_case: bool = False) -> Any:
    """Convert plain data to a form for `==`, in which text is normalized and True does not equal 1."""
    if isinstance(data, dict):
        return {key: to_comparable(value, ignore_case) for key, value in data.items()}
    if isinstance(data, list):
        return [to_comparable(item, ignore_case) for item in data]
    if isinstance(data, str):
        return normalize_text(data, ignore_case)
    return (isinstance(data, bool), data)


def flatten_to_text(value: Any, ignore_case: bool = False) -> str:
    """Return a value as normalized text. Each key and value of a container gets a line, with no JSON escapes."""
    data = to_jsonable(value)
    text = data if isinstance(data, str) else "\n".join(iter_leaves(data))
    return normalize_text(text, ignore_case)


def iter_leaves(data: Any) -> Iterator[str]:
    """Yield every key and value in plain data, at any depth, as text."""
    if isinstance(data, dict):
        for key, value in data.items():
            yield to_text(key)
            yield from iter_leaves(value)
    elif isinstance(data, list):
        for item in data:
            yield from iter_leaves(item)
    else:
        yield to_text(data)


def read_expected_items(expected: Any, scorer: str) -> list[str | int | float]:
    """Return an expected text or number, or a collection of them, as a list. `scorer` is named in errors."""
    if type(expected) is str:
        return [to_jsonable(expected)]
    is_collection = isinstance(expected, Iterable) and not isinstance(expected, str | bytes | Mapping)
    items = list(expected) if is_collection else [expected]
    if not items:
        raise ValueError(f"{scorer} was given an empty list; give at least one item, or return tk.skip(why)")
    for item in items:
        if not _is_text_or_number(item):
            raise ValueError(f"{scorer} cannot look for {quote(item)}; give text, a number, or a list of them")
    return [to_jsonable(item) for item in items]


def _is_text_or_number(item: Any) -> bool:
    if item is None or isinstance(item, bytes):
        return False
    if item != item:  # Only NaN differs from itself. pandas reads an empty cell as NaN.
        return False
    return not isinstance(to_jsonable(item), list | dict)
