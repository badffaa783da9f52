"""Splits a long text so that a page can fold its middle, and recognises text that needs a fixed-width font."""

import re
from typing import NamedTuple

# This matches Python's tracebacks and syntax errors, and the stack traces of JavaScript and Java.
_TRACEBACK = re.compile(r'Traceback \(most recent call|^\s*File ".+", line \d|^\s+at \S.*:\d+\)?$', re.MULTILINE)
_SEARCHED_CHARACTERS = 2000


class FoldedText(NamedTuple):
    """A text in three parts. `middle` is hidden until the reader asks for it, and is empty if the text is short."""

    start: str
    middle: str = ""
    end: str = ""


def fold_text(text: str, max_characters: int) -> FoldedText:
    """Keep about `max_characters` in view, most of them from the start. A text that is little longer stays whole."""
    if len(text) <= max_characters * 1.25:
        return FoldedText(text)
    middle_start = max_characters * 3 // 4
    middle_end = len(text) - max_characters // 4
    return FoldedText(text[:middle_start], text[middle_start:middle_end], text[middle_end:])


def has_traceback(text: str) -> bool:
    return any(_TRACEBACK.search(part) for part in (text[:_SEARCHED_CHARACTERS], text[-_SEARCHED_CHARACTERS:]))
