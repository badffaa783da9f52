"""Splits a long text into segments, of which a page folds away those that matter least."""

from collections.abc import Iterable
from typing import Any, Literal, NamedTuple

import msgspec

from trialkit.values.jsonable import to_text

_CONTEXT_CHARACTERS = 160
"""How much stays visible on each side of a fold."""
_MIN_FOLDED_CHARACTERS = 300
_MAX_SINGLE_LINE_JSON = 60


class Segment(NamedTuple):
    """A piece of a text."""

    text: str
    kind: Literal["plain", "changed", "folded", "omitted"] = "plain"
    """A reader can unfold a folded segment. Of an omitted one, the page gives only the length."""


def format_trial_output(output: Any) -> str:
    """Return the whole of an output as text. A conversation has a paragraph for each message."""
    if output is None:
        return ""
    if _is_transcript(output):
        return format_messages(output["messages"])
    text = to_text(output)
    if isinstance(output, dict | list) and len(text) > _MAX_SINGLE_LINE_JSON:
        return msgspec.json.format(text, indent=2)
    return text


def _is_transcript(output: Any) -> bool:
    """A stored `Transcript` is a plain dict. One with any other key is the user's own, and is shown in full."""
    if not isinstance(output, dict) or not output.keys() <= {"messages", "ended", "tools_hidden", "why_hidden"}:
        return False
    return is_message_list(output.get("messages"))


def is_message_list(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and all(isinstance(item, dict) and "role" in item for item in value)


def format_messages(messages: Iterable[dict[str, Any]]) -> str:
    return "\n\n".join(_format_message(message) for message in messages)


def _format_message(message: dict[str, Any]) -> str:
    text = f"{message['role']}: {to_text(message.get('content') or '')}"
    if message.get("tool_calls"):
        text += f"\ntool calls: {to_text(message['tool_calls'])}"
    return text


def fold_middle(text: str, max_characters: int) -> list[Segment]:
    """Fold the middle of a long text, since an answer often comes last. Past `max_characters`, omit the middle."""
    return limit_segments(fold(text, keep_start=True, keep_end=True), max_characters)


def fold(text: str, *, keep_start: bool, keep_end: bool) -> list[Segment]:
    """Fold a text, apart from a little at the ends that are kept. A short text is not folded."""
    start = _next_word_start(text, _CONTEXT_CHARACTERS) if keep_start else 0
    end = _next_word_start(text, max(0, len(text) - _CONTEXT_CHARACTERS)) if keep_end else len(text)
    if end - start < _MIN_FOLDED_CHARACTERS:
        return [Segment(text)]
    return [Segment(text[:start]), Segment(text[start:end], "folded"), Segment(text[end:])]


def _next_word_start(text: str, index: int) -> int:
    """Move an index forward to the start of a word, if there is one close by."""
    space = text.find(" ", index, index + 20)
    return index if space < 0 else space + 1


def limit_segments(segments: list[Segment], max_characters: int) -> list[Segment]:
    """Keep up to `max_characters` of folded text and as much of visible text. What does not fit is omitted."""
    limited = []
    folded_left = visible_left = max_characters
    for index, segment in enumerate(segments):
        if segment.kind == "folded" and len(segment.text) > folded_left:
            limited.append(Segment(segment.text, "omitted"))
        elif segment.kind == "folded":
            folded_left -= len(segment.text)
            limited.append(segment)
        elif len(segment.text) <= visible_left:
            visible_left -= len(segment.text)
            limited.append(segment)
        else:
            rest = "".join(later.text for later in segments[index:])
            limited.append(Segment(rest[:visible_left], segment.kind))
            limited.append(Segment(rest[visible_left:], "omitted"))
            break
    return [segment for segment in limited if segment.text]
