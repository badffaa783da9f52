"""The assertions that compare an output's text with a value, and the readers of those values."""

import math
import re
import unicodedata
from typing import Any

from trialkit.promptfoo.assertions.check import Check, is_number
from trialkit.promptfoo.assertions.patterns import compile_pattern, matches
from trialkit.promptfoo.assertions.results import Result
from trialkit.promptfoo.js_values import parse_json, to_number, to_string
from trialkit.promptfoo.scripts.property_paths import to_code_units
from trialkit.scorers.reading import quote

_LIST_ITEM = re.compile(r'[\s,]*+(?:"(?P<quoted>(?:\\["\\]|""|[^"])*+)"\s*(?=,|\Z)|(?P<plain>[^",][^,]*)|\Z)')
_ESCAPED_QUOTE = re.compile(r'\\(["\\])|"(")')


def read_text(value: Any) -> str:
    if not isinstance(value, str):
        raise ValueError(f"the value must be text, not {quote(value)}")
    return value


def read_nonempty_text(value: Any) -> str:
    if value == "":
        raise ValueError("the value is empty")
    return read_text(value)


def read_text_or_number(value: Any) -> str:
    return to_string(value) if is_number(value) else read_nonempty_text(value)


def read_pattern(value: Any) -> str:
    pattern = read_nonempty_text(value)
    compile_pattern(pattern)
    return pattern


def read_list(value: Any) -> list[str]:
    """Read a list, or text whose items are separated by commas and may be in double quotes."""
    items = value if isinstance(value, list) else _split_at_commas(read_text(value))
    if not items:
        raise ValueError("the value is empty")
    return [to_string(item) for item in items]


def _split_at_commas(text: str) -> list[str]:
    items = []
    offset = 0
    while offset < len(text):
        match = _LIST_ITEM.match(text, offset)
        if match is None:
            raise ValueError(f"in {quote(text)}, a quoted item must end with a quotation mark and then a comma")
        if match["quoted"] is not None:
            items.append(_ESCAPED_QUOTE.sub(r"\1\2", match["quoted"]))
        elif match["plain"]:
            items.append(match["plain"].strip())
        offset = match.end()
    return items


def read_word_range(value: Any) -> tuple[float, float]:
    if isinstance(value, dict) and value and set(value) <= {"min", "max"}:
        lowest = to_number(value.get("min", 0))
        highest = to_number(value.get("max", math.inf))
    else:
        lowest = highest = math.nan if value is None else to_number(value)
    if not lowest <= highest:
        raise ValueError(f"the value must be a number, or a range with min and max, not {quote(value)}")
    return lowest, highest


def contains(check: Check) -> Result:
    return check.expect(
        _normalize(check, check.value) in _normalize(check, check.text), f"contain {quote(check.value)}"
    )


def icontains(check: Check) -> Result:
    return check.expect(check.value.lower() in check.text.lower(), f"contain {quote(check.value)} in any case")


def contains_any(check: Check) -> Result:
    missing = _find_missing(check)
    return check.expect(len(missing) < len(check.value), f"contain one of {quote(check.value)}")


def contains_all(check: Check) -> Result:
    missing = _find_missing(check)
    found = f"{quote(check.text)} lacks {quote(missing)}" if missing else ""
    return check.expect(not missing, f"contain all of {quote(check.value)}", found)


def equals(check: Check) -> Result:
    """A mapping, a list or null is compared with the output as JSON, and anything else as text."""
    if check.value is None or isinstance(check.value, dict | list):
        try:
            holds = _is_same_json(check.value, parse_json(check.text))
        except ValueError:
            holds = False
    else:
        holds = _normalize(check, to_string(check.value)) == _normalize(check, check.text)
    return check.expect(holds, f"equal {quote(check.value)}")


def starts_with(check: Check) -> Result:
    return check.expect(check.text.startswith(check.value), f"start with {quote(check.value)}")


def regex(check: Check) -> Result:
    return check.expect(matches(check.value, check.text), f"match /{check.value}/")


def levenshtein(check: Check) -> Result:
    from rapidfuzz.distance import Levenshtein

    distance = Levenshtein.distance(to_code_units(check.text), to_code_units(check.value))
    most = check.threshold(5)
    expectation = f"be within {most:g} edits of {quote(check.value)}"
    return check.expect(distance <= most, expectation, f"{quote(check.text)} is {distance} away")


def word_count(check: Check) -> Result:
    lowest, highest = check.value
    count = len(check.text.split())
    if lowest == highest:
        wanted = f"{lowest:g}"
    elif highest == math.inf:
        wanted = f"at least {lowest:g}"
    else:
        wanted = f"{lowest:g} to {highest:g}"
    return check.expect(lowest <= count <= highest, f"have {wanted} words", f"it has {count}")


def _find_missing(check: Check) -> list[str]:
    if check.assertion.type.startswith("icontains"):
        text = check.text.lower()
        return [item for item in check.value if item.lower() not in text]
    text = check.text
    return [item for item in check.value if item not in text]


def _normalize(check: Check, text: str) -> str:
    form = check.assertion.written.get("normalizeUnicode")
    if not form:
        return text
    return unicodedata.normalize("NFC" if form is True else form, text)


def _is_same_json(first: Any, second: Any) -> bool:
    """Unlike with `==`, true is not 1."""
    if isinstance(first, dict) and isinstance(second, dict):
        return first.keys() == second.keys() and all(_is_same_json(first[key], second[key]) for key in first)
    if isinstance(first, list) and isinstance(second, list):
        return len(first) == len(second) and all(map(_is_same_json, first, second))
    return isinstance(first, bool) == isinstance(second, bool) and bool(first == second)
