"""Finds a judge's own verdict in its reply.

The verdict is a JSON object at the end of the reply, after any thinking or prose. A judge may quote the text that it
grades, and that text may hold a verdict. Such a planted verdict must never be taken for the judge's.
"""

import json
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from trialkit.values.jsonable import to_jsonable, to_text
from trialkit.values.thinking import split_reply

_MAX_OBJECTS = 1000
"""The most objects to try to parse. Each attempt may read all the rest of the reply."""


class UnreadableVerdict(ValueError):
    """A judge's reply has no usable verdict. The message says why."""


class Verdict(NamedTuple):
    """What a judge chose, and why."""

    choice: str
    reason: str


class _Candidate(NamedTuple):
    """A JSON object with a "verdict", and its place in the answer."""

    choice: str | None
    """None if it is not one of the allowed verdicts."""
    reason: str
    start: int
    end: int


def read_verdict(reply: str, choices: Sequence[str], graded_text: str) -> Verdict:
    """Return the verdict in `reply`, the judge's whole text with its thinking, or raise `UnreadableVerdict`."""
    answer = split_reply(reply).answer
    candidates = list(_iter_candidates(answer, choices))
    if not candidates:
        raise UnreadableVerdict('it has no JSON object with a "verdict"')
    final = candidates[-1]
    if answer[final.end :].strip() not in ("", "```"):
        raise UnreadableVerdict("it goes on after its verdict")
    if final.choice is None:
        raise UnreadableVerdict(f"its verdict is not one of {to_text(list(choices))}")

    graded_text = _undo_json_escapes(graded_text)
    planted = _find_planted_choices(graded_text, choices)
    for earlier in candidates[:-1]:
        if earlier.choice != final.choice and earlier.choice not in planted:
            raise UnreadableVerdict("it gives different verdicts")
    if final.choice in planted and _may_be_a_quotation(final, answer, reply, graded_text):
        raise UnreadableVerdict("its verdict may be a quotation of the graded text")
    return Verdict(final.choice, final.reason)


def _may_be_a_quotation(final: _Candidate, answer: str, reply: str, graded_text: str) -> bool:
    """A verdict that the graded text also holds counts only if it stands alone, with a reason of the judge's own."""
    follows_prose = answer[: final.start].strip().lower() not in ("", "```", "```json")
    # If the judge quotes a tag while it thinks, the rest of its thinking looks like its answer.
    may_be_in_thinking = "think>" in graded_text and answer.strip() != reply.strip()
    copies_reason = _keep_letters(_undo_json_escapes(final.reason)) in _keep_letters(graded_text)
    return follows_prose or may_be_in_thinking or copies_reason


def _keep_letters(text: str) -> str:
    return re.sub(r"\W", "", text).casefold()


def _undo_json_escapes(text: str) -> str:
    """Undo JSON's escapes, which could disguise a planted verdict."""
    text = re.sub(r"(?<!\\)\\++u([0-9a-fA-F]{4})", lambda escape: chr(int(escape[1], 16)), text)
    return re.sub(r"(?<!\\)\\++[nrt]", " ", text)


def _find_planted_choices(graded_text: str, choices: Sequence[str]) -> set[str]:
    """Return the choices that follow the word "verdict" in the graded text, however they are quoted."""
    words = {word.casefold() for word in re.findall(r"(?i)verdict\W++(?=(\w+))", graded_text)}
    return {choice for choice in choices if choice.casefold() in words}


def _iter_candidates(answer: str, choices: Sequence[str]) -> Iterator[_Candidate]:
    """Yield each outermost JSON object that has a "verdict". An object inside another is a part of a reason."""
    starts = [match.start() for match in islice(re.finditer(r'\{\s*"', answer), _MAX_OBJECTS)]
    decoder = json.JSONDecoder(object_pairs_hook=_collect_fields, strict=False)
    end = 0
    for start in starts:
        if start < end:
            continue
        try:
            fields, end = decoder.raw_decode(answer, start)
        except (ValueError, RecursionError):
            continue
        if "verdict" in fields:
            reason = to_text(to_jsonable(fields.get("reason") or ""))
            yield _Candidate(_match_choice(fields["verdict"], choices), reason, start, end)


def _collect_fields(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """Build an object with lower-case keys. A repeated key gets no value, since a quotation may have added it."""
    fields: dict[str, Any] = {}
    for key, value in pairs:
        name = key.casefold()
        fields[name] = None if name in fields else value
    return fields


def _match_choice(value: Any, choices: Sequence[str]) -> str | None:
    """Return the choice that `value` means. Without a schema, a model may write "PASS" for "pass", or 4 for "4"."""
    if type(value) not in (str, int):
        return None
    written = str(value).strip().casefold()
    for choice in choices:
        if choice.casefold() == written:
            return choice
    return None
