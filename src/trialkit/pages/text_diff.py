"""A word-level diff of two outputs, for showing them side by side."""

import re
from typing import NamedTuple

from rapidfuzz.distance import Indel

_MAX_TOKENS = 5000
_SHORT_TEXT_TOKENS = 30
_MIN_SIMILARITY = 0.4


class Segment(NamedTuple):
    """A piece of one side's text. It is `changed` if the other side does not have it."""

    text: str
    changed: bool


class TextDiff(NamedTuple):
    """Each side's whole text, in segments."""

    base: list[Segment]
    head: list[Segment]


def diff_words(base: str, head: str) -> TextDiff:
    """Compare two texts. If they are very long or have little in common, nothing is marked as changed."""
    base_tokens = _tokenize(base)
    head_tokens = _tokenize(head)
    too_long = max(len(base_tokens), len(head_tokens)) > _MAX_TOKENS
    # Highlights on two long texts that have little in common only make them harder to read.
    if too_long or (len(base_tokens) > _SHORT_TEXT_TOKENS and _are_unrelated(base, head)):
        return TextDiff([Segment(base, changed=False)], [Segment(head, changed=False)])

    diff = TextDiff([], [])
    for opcode in Indel.opcodes(base_tokens, head_tokens):
        changed = opcode.tag != "equal"
        diff.base.append(Segment("".join(base_tokens[opcode.src_start : opcode.src_end]), changed))
        diff.head.append(Segment("".join(head_tokens[opcode.dest_start : opcode.dest_end]), changed))
    return diff


def _tokenize(text: str) -> list[str]:
    """Split text into words, runs of whitespace and single punctuation marks. Joining them restores the text."""
    return re.findall(r"\w+|\s+|\W", text)


def _are_unrelated(base: str, head: str) -> bool:
    return Indel.normalized_similarity(base.split(), head.split()) < _MIN_SIMILARITY
