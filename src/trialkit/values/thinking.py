"""Separates a reasoning model's `<think>` blocks from its answer."""

import re
from typing import NamedTuple

import msgspec

# A tag between backticks is one that the text is talking about.
_TAG = re.compile(r"(?<!`)</?think>|</?think>(?!`)")


class SplitReply(NamedTuple):
    """A model's reply, with its reasoning apart from its answer."""

    answer: str
    reasoning: str


def has_think_tag(text: str) -> bool:
    return "think>" in text and _TAG.search(text) is not None


def split_thinking(text: str) -> SplitReply:
    """Text with no tags is all answer, and is returned unchanged.

    Everything before a lone `</think>` is reasoning, because some chat templates put the opening tag in the prompt.
    So is everything after a `<think>` that is never closed, because the reply was cut off there.
    """
    if not has_think_tag(text):
        return SplitReply(text, "")
    answer: list[str] = []
    reasoning: list[str] = []
    thinking = False
    position = 0
    for tag in _TAG.finditer(text):
        before = text[position : tag.start()]
        position = tag.end()
        if thinking:
            reasoning.append(before)
        elif tag[0] == "<think>":
            answer.append(before)
        else:  # A closing tag with no opening tag.
            reasoning += [*answer, before]
            answer.clear()
        thinking = tag[0] == "<think>"

    if thinking:
        reasoning.append(text[position:])
    else:
        answer.append(text[position:])
    thoughts = [part.strip() for part in reasoning if part.strip()]
    return SplitReply("".join(answer).strip(), "\n\n".join(thoughts))


def split_reply(text: str) -> SplitReply:
    """Like `split_thinking`, but an answer in JSON stays whole, even if its strings hold tags."""
    if not has_think_tag(text) or _is_json_container(text):
        return SplitReply(text, "")
    thought, closing_tag, rest = text.partition("</think>")
    if _is_json_container(rest):
        return SplitReply(rest.strip(), split_thinking(thought + closing_tag).reasoning)
    return split_thinking(text)


def _is_json_container(text: str) -> bool:
    try:
        return isinstance(msgspec.json.decode(text), dict | list)
    except (ValueError, RecursionError):
        return False
