"""Scorers that look for given text."""

import contextlib
import re
from typing import Any

import msgspec

from trialkit.core.scores import Score
from trialkit.core.values import plain, text_of
from trialkit.scorers.reading import NO_OUTPUT, as_text, comparable, items_of, normal, shown

_EQUAL = Score(True, "equals what is expected")


def exact(output: Any, expected: Any, *, ignore_case: bool = False) -> Score:
    """Pass if the two are equal, apart from white space around text. True is not 1.

    Replies and CSV cells are always text, so text also equals the number, bool, list or dict that it spells in JSON.
    """
    if type(output) is str and type(expected) is str and output == expected:
        return _EQUAL
    got, want = plain(output), plain(expected)
    if isinstance(got, str) != isinstance(want, str) and got is not None and want is not None:
        got, want = _spelled(got), _spelled(want)
    elif isinstance(got, str) and isinstance(want, str):
        got, want = got.strip(), want.strip()
    if comparable(got, ignore_case) == comparable(want, ignore_case):
        return _EQUAL
    return Score(False, f"expected {shown(expected)}, got {shown(output)}{_where(got, want, ignore_case)}")


def _spelled(value: Any) -> Any:
    if isinstance(value, str):
        text = value.strip()
        with contextlib.suppress(msgspec.DecodeError, RecursionError):
            return plain(msgspec.json.decode(text.lower() if text.lower() in ("true", "false") else text))
    return value


def _where(got: Any, want: Any, ignore_case: bool) -> str:
    """Long texts are quoted in part, so say where they part."""
    if not (isinstance(got, str) and isinstance(want, str) and len(got) > 80):
        return ""
    got, want = normal(got, ignore_case), normal(want, ignore_case)
    at = next((i for i, (a, b) in enumerate(zip(got, want, strict=False)) if a != b), min(len(got), len(want)))
    return f"; from character {at + 1}, expected {shown(want[at:])}, got {shown(got[at:])}" if at > 80 else ""


def contains(output: Any, expected: Any, *, ignore_case: bool = False, whole_words: bool = False) -> Score:
    """Pass if the output holds `expected`, or every item of a list."""
    found, missing = _search(output, items_of(expected, "contains"), ignore_case, whole_words)
    if output is None:
        return NO_OUTPUT
    return Score(False, f"lacks {_listed(missing)}") if missing else Score(True, f"contains {_listed(found)}")


def contains_any(output: Any, expected: Any, *, ignore_case: bool = False, whole_words: bool = False) -> Score:
    """Pass if the output holds at least one item of `expected`."""
    found, missing = _search(output, items_of(expected, "contains_any"), ignore_case, whole_words)
    if output is None:
        return NO_OUTPUT
    return Score(True, f"contains {_listed(found)}") if found else Score(False, f"contains none of {_listed(missing)}")


def contains_none(output: Any, forbidden: Any, *, ignore_case: bool = False, whole_words: bool = False) -> Score:
    """Pass if there is an output, and it holds no item of `forbidden`."""
    found, missing = _search(output, items_of(forbidden, "contains_none"), ignore_case, whole_words)
    if output is None:
        return NO_OUTPUT
    return Score(False, f"contains {_listed(found)}") if found else Score(True, f"contains none of {_listed(missing)}")


def _search(output: Any, items: list[Any], ignore_case: bool, whole_words: bool) -> tuple[list[Any], list[Any]]:
    text = as_text(output, ignore_case)
    found: list[Any] = []
    missing: list[Any] = []
    for item in items:
        (found if _holds(text, item, ignore_case, whole_words) else missing).append(item)
    return found, missing


def _holds(text: str, item: Any, ignore_case: bool, whole_words: bool) -> bool:
    part = normal(text_of(item), ignore_case)
    if not part:
        raise ValueError('every text contains ""; remove the empty item, or use exact to expect an empty output')
    if isinstance(item, bool):
        return bool(re.search(rf"(?i)\b{part}\b", text))
    if not isinstance(item, str):  # 5 is not in 25, -5 or 5.5.
        digits = part.removesuffix(".0")
        zeros = "0*" if "." in digits else r"(?:\.0+)?"
        return bool(re.search(rf"(?<!\d)(?<!\d[.,])(?<!(?<!\w)[-−.]){re.escape(digits)}{zeros}(?![.,]?\d)", text))
    return part in text and (not whole_words or bool(re.search(rf"(?<!\w){re.escape(part)}(?!\w)", text)))


def _listed(items: list[Any]) -> str:
    return ", ".join(map(shown, items[:5])) + (f" and {len(items) - 5} more" if len(items) > 5 else "")


def regex(output: Any, pattern: str | re.Pattern[str], *, full: bool = False, ignore_case: bool = False) -> Score:
    """Pass if `pattern` is found in the output or, with `full`, matches all of it but the white space around it."""
    source, flags = (pattern.pattern, pattern.flags) if isinstance(pattern, re.Pattern) else (pattern, 0)
    if not isinstance(source, str) or not (source or full):
        raise ValueError(f"regex needs a pattern as text that is not empty, and was given {shown(source)}")
    try:
        compiled = re.compile(source, flags | (re.IGNORECASE if ignore_case else 0))
    except re.error as error:
        raise ValueError(f"/{source}/ is not a regular expression: {error}; to find plain text, use contains") from None
    if output is None:
        return NO_OUTPUT
    text = as_text(output)
    found = compiled.fullmatch(text.strip()) if full else compiled.search(text)
    if found:
        return Score(True, f"{shown(found[0])} matches /{source}/")
    return Score(False, f"{shown(output)} does not match /{source}/")
