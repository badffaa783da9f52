"""Scorers that look for given text."""

import re
from typing import Any

import msgspec

from trialkit.records.scores import Score
from trialkit.scorers.answers import mentions_think_tag, strip_reasoning
from trialkit.scorers.leaks import build_searchable_text, refuse_unreadable
from trialkit.scorers.reading import (
    NO_OUTPUT,
    flatten_to_text,
    normalize_text,
    quote,
    read_expected_items,
    to_comparable,
)
from trialkit.scorers.typography import contains_whole_words, plain_typography
from trialkit.values.jsonable import to_jsonable, to_text
from trialkit.values.literals import parse_container

_EQUAL = Score(True, "equals what is expected")
_LONG_TEXT_LENGTH = 80
_MAX_ITEMS_IN_REASON = 5
# A bracket and then a quote, as in `["a", "b"`, or commas between brackets, as in `[a, b]`.
_LOOKS_LIKE_A_LIST = r"""(?s)\s*\[\s*["'‘“].*|\s*\[[^\[\],]*,[^\[\]]*\]\s*"""


def exact(output: Any, expected: Any, *, ignore_case: bool = False) -> Score:
    """Pass if the two are equal, apart from typography and white space around text. True is not 1.

    Replies and CSV cells are always text, so text also equals the number, bool, list or dict that it spells in JSON.
    """
    if type(output) is str and type(expected) is str and output == expected:  # A shortcut for the usual pass.
        return _EQUAL
    want = to_jsonable(expected)
    got = _select_part_to_compare(output, want)
    if got is None and output is not None:
        return NO_OUTPUT

    if isinstance(got, str) and isinstance(want, str):
        got = plain_typography(got).strip()
        want = plain_typography(want).strip()
    elif got is not None and want is not None:
        # At most one side is text, and it may be the JSON for the other.
        got = _parse_if_json(got)
        want = _parse_if_json(want)

    if to_comparable(got, ignore_case) == to_comparable(want, ignore_case):
        return _EQUAL
    difference = _describe_first_difference(got, want, ignore_case)
    return Score(False, f"expected {quote(expected)}, got {quote(output)}{difference}")


def _select_part_to_compare(output: Any, expected: Any) -> Any:
    """Return the output without its reasoning, unless `expected` mentions a think tag."""
    if mentions_think_tag(expected):
        return to_jsonable(output)
    return strip_reasoning(output)


def _parse_if_json(value: Any) -> Any:
    """Parse text that is JSON, where "true" and "false" may be in any case. Return any other value as it is."""
    if not isinstance(value, str):
        return value
    text = value.strip()
    if text.lower() in ("true", "false"):
        text = text.lower()
    try:
        return to_jsonable(msgspec.json.decode(text))
    except (msgspec.DecodeError, RecursionError):
        return value


def _describe_first_difference(got: Any, want: Any, ignore_case: bool) -> str:
    """A reason quotes only the start of a long text. If the first difference comes later, say where it is."""
    if not isinstance(got, str) or not isinstance(want, str) or len(got) <= _LONG_TEXT_LENGTH:
        return ""
    got = normalize_text(got, ignore_case)
    want = normalize_text(want, ignore_case)
    shorter_length = min(len(got), len(want))
    differences = (index for index in range(shorter_length) if got[index] != want[index])
    index = next(differences, shorter_length)
    if index <= _LONG_TEXT_LENGTH:
        return ""
    return f"; from character {index + 1}, expected {quote(want[index:])}, got {quote(got[index:])}"


def contains(output: Any, expected: Any, *, ignore_case: bool = False, whole_words: bool = False) -> Score:
    """Pass if the output holds `expected`, or every item of a list. A model's reasoning does not count."""
    items = read_expected_items(_parse_if_list(expected, output), "contains")
    answer = _select_part_to_compare(output, items)
    found, missing = _search_for_items(answer, items, ignore_case, whole_words)
    if answer is None:
        return NO_OUTPUT
    if missing:
        return Score(False, f"lacks {_format_items(missing)}")
    return Score(True, f"contains {_format_items(found)}")


def contains_any(output: Any, expected: Any, *, ignore_case: bool = False, whole_words: bool = False) -> Score:
    """Pass if the output holds at least one item of `expected`. A model's reasoning does not count."""
    items = read_expected_items(_parse_if_list(expected, output), "contains_any")
    answer = _select_part_to_compare(output, items)
    found, missing = _search_for_items(answer, items, ignore_case, whole_words)
    if answer is None:
        return NO_OUTPUT
    if found:
        return Score(True, f"contains {_format_items(found)}")
    return Score(False, f"contains none of {_format_items(missing)}")


def contains_none(output: Any, forbidden: Any, *, ignore_case: bool = False, whole_words: bool = False) -> Score:
    """Pass if there is an output, and no part of it, reasoning included, holds an item of `forbidden`."""
    items = _read_forbidden_items(forbidden)
    found, missing = _search_for_items(build_searchable_text(output), items, ignore_case, whole_words)
    if output is None:
        return NO_OUTPUT
    if found:
        return Score(False, f"contains {_format_items(found)}")
    refuse_unreadable(output)
    return Score(True, f"contains none of {_format_items(missing)}")


def _parse_if_list(expected: Any, output: Any) -> Any:
    """Parse text such as '["a", "b"]', as a CSV cell holds a list. Return any other value as it is."""
    if not isinstance(expected, str) or not expected.lstrip().startswith("["):
        return expected
    items = parse_container(expected)
    if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
        return expected
    # If the output writes such a list too, the list itself is the answer, and its order matters.
    if re.search(r"""\[\s*["']""", flatten_to_text(output)):
        return expected
    return items


def _read_forbidden_items(forbidden: Any) -> list[str | int | float]:
    """Return the forbidden items. Text that looks like a list, but cannot be parsed as one, is an error.

    If it were taken for a single item, that item would never be found, and every output would pass.
    """
    if isinstance(forbidden, str):
        container = parse_container(forbidden)
        if isinstance(container, list):
            return read_expected_items(container, "contains_none")
        if re.fullmatch(_LOOKS_LIKE_A_LIST, forbidden):
            raise ValueError(
                f'contains_none cannot read {quote(forbidden)} as a list. Write it as ["one", "two"] or, '
                "to forbid this very text, pass it as an item of a list"
            )
    return read_expected_items(forbidden, "contains_none")


def _search_for_items(
    output: Any, items: list[Any], ignore_case: bool, whole_words: bool
) -> tuple[list[Any], list[Any]]:
    """Return the items that the output contains, and those that it lacks.

    An empty item raises ValueError. Scorers call this even when there is no output, so that the mistake is reported.
    """
    text = flatten_to_text(output, ignore_case)
    plain_text = plain_typography(text)
    found = []
    missing = []
    for item in items:
        item_text = normalize_text(to_text(item), ignore_case)
        if any(character.isalnum() for character in item_text):
            is_found = _contains_item(plain_text, item, plain_typography(item_text), whole_words)
        else:
            # An item such as a curly quote is a check of the typography itself.
            is_found = _contains_item(text, item, item_text, whole_words)
        if is_found:
            found.append(item)
        else:
            missing.append(item)
    return found, missing


def _contains_item(text: str, item: Any, item_text: str, whole_words: bool) -> bool:
    """`item_text` is the item as text, normalized in the same way as `text`."""
    if not item_text:
        raise ValueError('every text contains ""; remove the empty item, or use exact to expect an empty output')
    if isinstance(item, bool):
        return bool(re.search(rf"(?i)\b{item_text}\b", text))
    if not isinstance(item, str):
        return _contains_number(text, item_text)
    if whole_words:
        return contains_whole_words(text, item_text)
    return item_text in text


def _contains_number(text: str, number: str) -> bool:
    """Whether the whole of a number is in `text`. So 5 is found in "5.00", but not in "25", "-5" or "5.5"."""
    digits = number.removesuffix(".0")
    not_after_digits = r"(?<!\d)(?<!\d[.,])"
    not_after_sign_or_point = r"(?<!(?<!\w)[-−.])"
    trailing_zeros = "0*" if "." in digits else r"(?:\.0+)?"
    not_before_digits = r"(?![.,]?\d)"
    pattern = not_after_digits + not_after_sign_or_point + re.escape(digits) + trailing_zeros + not_before_digits
    return bool(re.search(pattern, text))


def _format_items(items: list[Any]) -> str:
    text = ", ".join(quote(item) for item in items[:_MAX_ITEMS_IN_REASON])
    if len(items) > _MAX_ITEMS_IN_REASON:
        text += f" and {len(items) - _MAX_ITEMS_IN_REASON} more"
    return text


def regex(output: Any, pattern: str | re.Pattern[str], *, full: bool = False, ignore_case: bool = False) -> Score:
    """Pass if `pattern` is found in the output or, with `full`, matches all of it but the white space around it."""
    compiled = _compile_pattern(pattern, full, ignore_case)
    source = compiled.pattern
    # A pattern that mentions a think tag is checking the reasoning too.
    answer = to_jsonable(output) if "think>" in source else strip_reasoning(output)
    if answer is None:
        return NO_OUTPUT

    match = _find_match(compiled, flatten_to_text(answer), full)
    # A negative lookahead forbids text, and forbidden text counts in a model's reasoning too.
    if match and "(?!" in source and not _find_match(compiled, flatten_to_text(output), full):
        match = None
    if match:
        return Score(True, f"{quote(match[0])} matches /{source}/")
    return Score(False, f"{quote(output)} does not match /{source}/")


def _compile_pattern(pattern: str | re.Pattern[str], full: bool, ignore_case: bool) -> re.Pattern[str]:
    """Compile a pattern. Raise ValueError if it is invalid, or if no output could fail it."""
    source, flags = (pattern.pattern, pattern.flags) if isinstance(pattern, re.Pattern) else (pattern, 0)
    if not isinstance(source, str) or (source == "" and not full):
        raise ValueError(f"regex needs a pattern as text that is not empty, and was given {quote(source)}")
    if ignore_case:
        flags |= re.IGNORECASE
    try:
        compiled = re.compile(source, flags)
    except re.error as error:
        raise ValueError(f"/{source}/ is not a regular expression: {error}; to find plain text, use contains") from None
    if not full and _matches_everything(compiled):
        raise ValueError(
            f"/{source}/ matches every output, since all of it is optional; require a part, or use full=True"
        )
    return compiled


def _matches_everything(pattern: re.Pattern[str]) -> bool:
    """A pattern that matches empty text also matches at the start of any text, unless an assertion stops it."""
    has_assertion = any(mark in pattern.pattern for mark in ("$", "\\Z", "\\z", "\\B", "(?!", "(?<!"))
    return not has_assertion and pattern.search("") is not None


def _find_match(pattern: re.Pattern[str], text: str, full: bool) -> re.Match[str] | None:
    """Match a pattern against the text as it is, and then with plain typography."""
    forms = [text]
    # A pattern that lists or excludes characters may be a check of the typography itself.
    if not any(mark in pattern.pattern for mark in ("[", "(?!", "(?<!")):
        forms.append(plain_typography(text))
    for form in forms:
        match = pattern.fullmatch(form.strip()) if full else pattern.search(form)
        if match:
            return match
    return None
