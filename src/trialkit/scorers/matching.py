"""Scorers that look for given text."""

import contextlib
import re
from typing import Any

import msgspec

from trialkit.records.scores import Score
from trialkit.scorers.answers import answer_in, mentions_think_tag
from trialkit.scorers.leaks import refuse_unreadable, searchable_text
from trialkit.scorers.reading import NO_OUTPUT, as_text, comparable, items_of, normal, shown
from trialkit.scorers.typography import contains_whole_words, plain_typography
from trialkit.values.jsonable import to_jsonable, to_text
from trialkit.values.literals import parse_container

_EQUAL = Score(True, "equals what is expected")
# A bracket and then a quote, as in `["a", "b"`, or commas between brackets, as in `[a, b]`.
_LOOKS_LIKE_A_LIST = r"""(?s)\s*\[\s*["'‘“].*|\s*\[[^\[\],]*,[^\[\]]*\]\s*"""


def exact(output: Any, expected: Any, *, ignore_case: bool = False) -> Score:
    """Pass if the two are equal, apart from typography and white space around text. True is not 1.

    Replies and CSV cells are always text, so text also equals the number, bool, list or dict that it spells in JSON.
    """
    if type(output) is str and type(expected) is str and output == expected:
        return _EQUAL
    want = to_jsonable(expected)
    got = _answer(output, want)
    if got is None and output is not None:
        return NO_OUTPUT
    if isinstance(got, str) != isinstance(want, str) and got is not None and want is not None:
        got, want = _spelled(got), _spelled(want)
    elif isinstance(got, str) and isinstance(want, str):
        got, want = plain_typography(got).strip(), plain_typography(want).strip()
    if comparable(got, ignore_case) == comparable(want, ignore_case):
        return _EQUAL
    return Score(False, f"expected {shown(expected)}, got {shown(output)}{_where(got, want, ignore_case)}")


def _answer(output: Any, expected: Any) -> Any:
    """The part of the output to compare: all of it if `expected` is about the tags, or else all but its reasoning."""
    if mentions_think_tag(expected):
        return to_jsonable(output)
    return answer_in(output)


def _spelled(value: Any) -> Any:
    if isinstance(value, str):
        text = value.strip()
        with contextlib.suppress(msgspec.DecodeError, RecursionError):
            return to_jsonable(msgspec.json.decode(text.lower() if text.lower() in ("true", "false") else text))
    return value


def _where(got: Any, want: Any, ignore_case: bool) -> str:
    """Long texts are quoted in part, so say where they part."""
    if not (isinstance(got, str) and isinstance(want, str) and len(got) > 80):
        return ""
    got, want = normal(got, ignore_case), normal(want, ignore_case)
    at = next((i for i, (a, b) in enumerate(zip(got, want, strict=False)) if a != b), min(len(got), len(want)))
    return f"; from character {at + 1}, expected {shown(want[at:])}, got {shown(got[at:])}" if at > 80 else ""


def contains(output: Any, expected: Any, *, ignore_case: bool = False, whole_words: bool = False) -> Score:
    """Pass if the output holds `expected`, or every item of a list. A model's reasoning does not count."""
    items = items_of(_cell_as_list(expected, output), "contains")
    answer = _answer(output, items)
    found, missing = _search(answer, items, ignore_case, whole_words)
    if answer is None:
        return NO_OUTPUT
    return Score(False, f"lacks {_listed(missing)}") if missing else Score(True, f"contains {_listed(found)}")


def contains_any(output: Any, expected: Any, *, ignore_case: bool = False, whole_words: bool = False) -> Score:
    """Pass if the output holds at least one item of `expected`. A model's reasoning does not count."""
    items = items_of(_cell_as_list(expected, output), "contains_any")
    answer = _answer(output, items)
    found, missing = _search(answer, items, ignore_case, whole_words)
    if answer is None:
        return NO_OUTPUT
    return Score(True, f"contains {_listed(found)}") if found else Score(False, f"contains none of {_listed(missing)}")


def contains_none(output: Any, forbidden: Any, *, ignore_case: bool = False, whole_words: bool = False) -> Score:
    """Pass if there is an output, and no part of it, reasoning included, holds an item of `forbidden`."""
    found, missing = _search(searchable_text(output), _forbidden_items(forbidden), ignore_case, whole_words)
    if output is None:
        return NO_OUTPUT
    if found:
        return Score(False, f"contains {_listed(found)}")
    refuse_unreadable(output)
    return Score(True, f"contains none of {_listed(missing)}")


def _cell_as_list(expected: Any, output: Any) -> Any:
    """Read text that spells a list of texts, as a CSV cell does, as that list. Anything else is left as it is."""
    if not isinstance(expected, str) or not expected.lstrip().startswith("["):
        return expected
    items = parse_container(expected)
    if not isinstance(items, list) or not all(isinstance(item, str) for item in items):
        return expected
    # If the output writes such a list too, the list itself is the answer, and its order matters.
    if re.search(r"""\[\s*["']""", as_text(output)):
        return expected
    return items


def _forbidden_items(forbidden: Any) -> list[str | int | float]:
    """A list that was taken for one text would never be found, and every output would pass. So this never guesses."""
    if isinstance(forbidden, str):
        container = parse_container(forbidden)
        if isinstance(container, list):
            return items_of(container, "contains_none")
        if re.fullmatch(_LOOKS_LIKE_A_LIST, forbidden):
            raise ValueError(
                f'contains_none cannot read {shown(forbidden)} as a list. Write it as ["one", "two"] or, '
                "to forbid this very text, pass it as an item of a list"
            )
    return items_of(forbidden, "contains_none")


def _search(output: Any, items: list[Any], ignore_case: bool, whole_words: bool) -> tuple[list[Any], list[Any]]:
    """The items that the output holds, and those that it lacks."""
    text = as_text(output, ignore_case)
    typed_text = plain_typography(text)
    found: list[Any] = []
    missing: list[Any] = []
    for item in items:
        part = normal(to_text(item), ignore_case)
        if any(character.isalnum() for character in part):
            holds = _holds(typed_text, item, plain_typography(part), whole_words)
        else:
            # An item such as a curly quote is a check of the typography itself.
            holds = _holds(text, item, part, whole_words)
        (found if holds else missing).append(item)
    return found, missing


def _holds(text: str, item: Any, part: str, whole_words: bool) -> bool:
    """`part` is the item as text, in the same form as `text`."""
    if not part:
        raise ValueError('every text contains ""; remove the empty item, or use exact to expect an empty output')
    if isinstance(item, bool):
        return bool(re.search(rf"(?i)\b{part}\b", text))
    if not isinstance(item, str):  # 5 is not in 25, -5 or 5.5.
        digits = part.removesuffix(".0")
        zeros = "0*" if "." in digits else r"(?:\.0+)?"
        return bool(re.search(rf"(?<!\d)(?<!\d[.,])(?<!(?<!\w)[-−.]){re.escape(digits)}{zeros}(?![.,]?\d)", text))
    if whole_words:
        return contains_whole_words(text, part)
    return part in text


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
    if not full and _matches_everything(compiled):
        raise ValueError(
            f"/{source}/ matches every output, since all of it is optional; require a part, or use full=True"
        )
    answer = to_jsonable(output) if "think>" in source else answer_in(output)
    if answer is None:
        return NO_OUTPUT
    found = _match(compiled, as_text(answer), full)
    # A negative lookahead forbids text, and forbidden text counts in a model's reasoning too.
    if found and ("(?!" not in source or _match(compiled, as_text(output), full)):
        return Score(True, f"{shown(found[0])} matches /{source}/")
    return Score(False, f"{shown(output)} does not match /{source}/")


def _matches_everything(pattern: re.Pattern[str]) -> bool:
    """A pattern that matches empty text also matches at the start of any text, unless an assertion stops it."""
    has_assertion = any(mark in pattern.pattern for mark in ("$", "\\Z", "\\z", "\\B", "(?!", "(?<!"))
    return not has_assertion and pattern.search("") is not None


def _match(pattern: re.Pattern[str], text: str, full: bool) -> re.Match[str] | None:
    forms = [text]
    # A pattern that lists or excludes characters may be a check of the typography itself.
    if not any(mark in pattern.pattern for mark in ("[", "(?!", "(?<!")):
        forms.append(plain_typography(text))
    for form in forms:
        if found := pattern.fullmatch(form.strip()) if full else pattern.search(form):
            return found
    return None
