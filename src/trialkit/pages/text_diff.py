"""A word-level diff of two texts, for showing them side by side. Long stretches that they share are folded."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from rapidfuzz.distance import Indel, Postfix, Prefix

from trialkit.pages.folding import Segment, fold, limit_segments

MAX_DIFF_CHARACTERS = 20_000
"""The most that one side shows of what changed, and the most that it can unfold. All of the text is compared."""

# Aligning two lists takes time and memory in proportion to the product of their lengths.
_MAX_ALIGNED_TOKENS = 10_000
_SHORT_TEXT_WORDS = 15
_MIN_SIMILARITY = 0.4

# Each pattern splits a text into tokens that give the text again when they are joined.
_WORDS = re.compile(r"\w+|\s+|\W")
_SENTENCES = re.compile(r"[^.\n]*[.\n]|[^.\n]+")


class TextDiff(NamedTuple):
    """Each side's whole text, in segments."""

    base: list[Segment]
    head: list[Segment]

    @property
    def changes(self) -> tuple[str, ...]:
        """The text that only one of the sides has."""
        return tuple(segment.text for segment in [*self.base, *self.head] if segment.kind == "changed")


class _Block(NamedTuple):
    """A stretch of base's text, and the stretch of head's that takes its place."""

    base: str
    head: str

    @property
    def is_changed(self) -> bool:
        return self.base != self.head


def diff_words(base: str, head: str, *, mark_unrelated: bool = False) -> TextDiff:
    """Compare two texts. If they have little in common, their changes are marked only with `mark_unrelated`."""
    blocks = _merge_blocks(list(_align(base, head)))
    # Highlights on two texts that have little in common only make them harder to read.
    if not mark_unrelated and _are_unrelated(blocks):
        diff = TextDiff([Segment(base)], [Segment(head)])
    else:
        diff = _fold_unchanged(blocks)
    return TextDiff(limit_segments(diff.base, MAX_DIFF_CHARACTERS), limit_segments(diff.head, MAX_DIFF_CHARACTERS))


def _align(base: str, head: str) -> Iterator[_Block]:
    """Align two texts word by word. If they are too long for that, first find the sentences that changed."""
    for block in _align_tokens(base, head, _WORDS):
        if not block.is_changed or len(block.base) + len(block.head) <= _MAX_ALIGNED_TOKENS:
            yield block
            continue
        for sentences in _merge_blocks(list(_align_tokens(block.base, block.head, _SENTENCES))):
            yield from _align_tokens(sentences.base, sentences.head, _WORDS)


def _align_tokens(base: str, head: str, pattern: re.Pattern[str]) -> Iterator[_Block]:
    """Yield the two texts in blocks. If too much lies between their common start and end, that is a single block."""
    base_tokens = pattern.findall(base)
    head_tokens = pattern.findall(head)
    start = Prefix.similarity(base_tokens, head_tokens)
    end = Postfix.similarity(base_tokens[start:], head_tokens[start:])
    base_middle = base_tokens[start : len(base_tokens) - end]
    head_middle = head_tokens[start : len(head_tokens) - end]

    common_start = "".join(base_tokens[:start])
    yield _Block(common_start, common_start)
    if max(len(base_middle), len(head_middle)) > _MAX_ALIGNED_TOKENS:
        yield _Block("".join(base_middle), "".join(head_middle))
    else:
        for opcode in Indel.opcodes(base_middle, head_middle):
            base_text = "".join(base_middle[opcode.src_start : opcode.src_end])
            head_text = "".join(head_middle[opcode.dest_start : opcode.dest_end])
            yield _Block(base_text, head_text)
    common_end = "".join(base_tokens[len(base_tokens) - end :])
    yield _Block(common_end, common_end)


def _merge_blocks(blocks: list[_Block]) -> list[_Block]:
    """Join neighbours, so that changed and unchanged blocks alternate."""
    merged = []
    not_empty = [block for block in blocks if block.base or block.head]
    for _, group in groupby(not_empty, key=lambda block: block.is_changed):
        base_parts, head_parts = zip(*group, strict=True)
        merged.append(_Block("".join(base_parts), "".join(head_parts)))
    return merged


def _are_unrelated(blocks: list[_Block]) -> bool:
    base_words = "".join(block.base for block in blocks).split()
    head_words = "".join(block.head for block in blocks).split()
    shorter = min(base_words, head_words, key=len)
    shared_characters = sum(len("".join(block.base.split())) for block in blocks if not block.is_changed)
    return len(shorter) > _SHORT_TEXT_WORDS and shared_characters < _MIN_SIMILARITY * len("".join(shorter))


def _fold_unchanged(blocks: list[_Block]) -> TextDiff:
    diff = TextDiff([], [])
    for index, block in enumerate(blocks):
        if block.is_changed:
            diff.base.append(Segment(block.base, "changed"))
            diff.head.append(Segment(block.head, "changed"))
            continue
        # What is next to a change stays visible. So do both ends of a text with no change at all.
        is_whole_text = len(blocks) == 1
        follows_change = index > 0
        precedes_change = index < len(blocks) - 1
        segments = fold(
            block.base, keep_start=follows_change or is_whole_text, keep_end=precedes_change or is_whole_text
        )
        diff.base.extend(segments)
        diff.head.extend(segments)
    return diff
