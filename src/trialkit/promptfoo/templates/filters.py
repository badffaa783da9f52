"""The filters of Nunjucks, and the methods of JavaScript's strings and arrays, that a template can use."""

import math
import re
from collections.abc import Callable
from decimal import ROUND_HALF_UP, Decimal
from functools import reduce
from typing import Any
from urllib.parse import quote

from trialkit.promptfoo.js_values import is_truthy, parse_float, parse_json, stringify, to_number, to_string
from trialkit.promptfoo.templates.operators import (
    TESTS,
    UNDEFINED,
    add,
    as_output,
    as_text,
    contains,
    get_member,
    is_missing,
)

_HTML_ESCAPES = str.maketrans(
    {"&": "&amp;", '"': "&quot;", "'": "&#39;", "<": "&lt;", ">": "&gt;", "`": "&#96;", "\\": "&#92;"}
)


def _default(value: Any, fallback: Any = UNDEFINED, if_falsy: Any = False) -> Any:
    if value is UNDEFINED or (if_falsy and not is_truthy(value)):
        return fallback
    return value


def _dump(value: Any, indent: Any = None) -> Any:
    if value is UNDEFINED:
        return UNDEFINED
    if isinstance(indent, int | float):
        indent = min(int(indent), 10)
    return stringify(value, indent)


def _length(value: Any) -> Any:
    if is_missing(value) or value is False:
        return 0
    return len(value) if isinstance(value, str | list | dict) else UNDEFINED


def _join(items: list[Any], separator: str = "", attribute: Any = None) -> str:
    if not isinstance(items, list):
        raise TypeError(f"{as_text(items)} is not a list")
    if attribute:
        items = [get_member(item, attribute) for item in items]
    return separator.join(map(as_output, items))


def _list(value: Any) -> list[Any]:
    if isinstance(value, dict):
        return [{"key": key, "value": item} for key, item in value.items()]
    return list(value)


def _replace(value: Any, old: Any, new: Any, count: float = -1) -> Any:
    if not isinstance(value, str | int | float):
        return value
    return to_string(value).replace(as_text(old), as_text(new), int(count))


def _indent(value: Any, width: float = 4, indent_first: bool = False) -> str:
    text = as_output(value)
    spaces = " " * min(int(width), 1000)
    indented = text.replace("\n", "\n" + spaces)
    return spaces + indented if text and indent_first else indented


def _truncate(value: Any, length: float = 255, within_words: bool = False, ending: str = "...") -> str:
    text = as_output(value)
    end = int(length)
    if len(text) <= end:
        return text
    last_space = text.rfind(" ", 0, end + 1)
    if not within_words and last_space >= 0:
        end = last_space
    return text[:end] + ending


def _round(value: Any, digits: float = 0, method: str = "") -> float:
    factor = math.pow(10, digits)
    scaled = to_number(value) * factor
    if method == "ceil":
        return math.ceil(scaled) / factor
    if method == "floor":
        return math.floor(scaled) / factor
    return math.floor(scaled + 0.5) / factor


def _int(value: Any, default: Any = UNDEFINED) -> Any:
    digits = re.match(r"\s*[+-]?[0-9]+", as_text(value))
    return int(digits[0]) if digits else default


def _float(value: Any, default: Any = UNDEFINED) -> Any:
    number = parse_float(as_text(value))
    return default if math.isnan(number) else number


def _sort(items: list[Any], reverse: bool = False, case_sensitive: bool = False, attribute: Any = None) -> list[Any]:
    def sort_key(item: Any) -> Any:
        if attribute:
            item = reduce(get_member, as_text(attribute).split("."), item)
        if isinstance(item, str) and not case_sensitive:
            return item.lower()
        return item

    return sorted(items, key=sort_key, reverse=reverse)


def _sum(items: list[Any], attribute: Any = None, start: Any = 0) -> Any:
    if attribute:
        items = [get_member(item, attribute) for item in items]
    return add(start, reduce(add, items, 0))


def _urlencode(value: Any) -> str:
    if isinstance(value, dict):
        return "&".join(f"{_urlencode(key)}={_urlencode(item)}" for key, item in value.items())
    return quote(as_output(value), safe="!*'()")


def _escape(value: Any) -> str:
    return as_output(value).translate(_HTML_ESCAPES)


FILTERS: dict[str, Callable[..., Any]] = {
    "abs": lambda value: abs(to_number(value)),
    "capitalize": lambda value: as_output(value).capitalize(),
    "d": _default,
    "default": _default,
    "dictsort": lambda mapping: [[key, mapping[key]] for key in sorted(mapping, key=str.upper)],
    "dump": _dump,
    "e": _escape,
    "escape": _escape,
    "first": lambda items: get_member(items, 0),
    "float": _float,
    "indent": _indent,
    "int": _int,
    "join": _join,
    "last": lambda items: get_member(items, len(items) - 1),
    "length": _length,
    "list": _list,
    "load": parse_json,
    "lower": lambda value: as_output(value).lower(),
    "nl2br": lambda value: re.sub(r"\r?\n", "<br />\n", as_output(value)),
    "reject": lambda items, test="truthy", *rest: [item for item in items if not TESTS[test](item, *rest)],
    "rejectattr": lambda items, name: [item for item in items if not is_truthy(get_member(item, name))],
    "replace": _replace,
    "reverse": lambda items: items[::-1],
    "round": _round,
    "safe": as_output,
    "select": lambda items, test="truthy", *rest: [item for item in items if TESTS[test](item, *rest)],
    "selectattr": lambda items, name: [item for item in items if is_truthy(get_member(item, name))],
    "sort": _sort,
    "string": as_output,
    "sum": _sum,
    "title": lambda value: " ".join(word.capitalize() for word in as_output(value).split(" ")),
    "trim": lambda text: text.strip(),
    "truncate": _truncate,
    "upper": lambda value: as_output(value).upper(),
    "urlencode": _urlencode,
    "wordcount": lambda value: len(re.findall(r"\w+", as_output(value), re.ASCII)) or None,
}


def _slice(items: Any, start: float = 0, end: float | None = None) -> Any:
    return items[int(start) : None if end is None else int(end)]


def _substring(text: str, start: float = 0, end: float | None = None) -> str:
    if end is None:
        end = len(text)
    low, high = sorted([max(int(start), 0), max(int(end), 0)])
    return text[low:high]


def _to_fixed(number: float, digits: float = 0) -> str:
    return f"{Decimal(number).quantize(Decimal(10) ** -int(digits), ROUND_HALF_UP):f}"


METHODS: dict[str, Callable[..., Any]] = {
    "concat": lambda items, more: items + (more if isinstance(more, type(items)) else [more]),
    "endsWith": str.endswith,
    "includes": contains,
    "indexOf": lambda items, item: items.index(item) if item in items else -1,
    "join": lambda items, separator=",": _join(items, separator),
    "replace": lambda text, old, new: text.replace(old, new, 1),
    "replaceAll": lambda text, old, new: text.replace(old, new),
    "slice": _slice,
    "split": lambda text, separator: text.split(separator) if separator else list(text),
    "startsWith": str.startswith,
    "substring": _substring,
    "toFixed": _to_fixed,
    "toLowerCase": str.lower,
    "toString": as_text,
    "toUpperCase": str.upper,
    "trim": lambda text: text.strip(),
}
