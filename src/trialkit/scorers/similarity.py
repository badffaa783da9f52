"""Scorers that give partial credit for text near the expected text."""

import re
import unicodedata
from collections import Counter
from typing import Any

from trialkit.core.scores import Score
from trialkit.core.text import counted
from trialkit.scorers.reading import as_text, items_of, shown

MAX_LENGTH_PRODUCT = 10**11

_ARTICLES = frozenset({"a", "an", "the"})
_UNSPACED = "([\u3040-\u30ff\u3400-\u9fff])"
_NO_OUTPUT = Score(0.0, "there is no output")


def token_f1(output: Any, expected: Any) -> Score:
    """The F1 of the words that the two share, ignoring case, punctuation and "a", "an" and "the".

    With a list of accepted answers, the best one counts.
    """
    answers = items_of(expected, "token_f1")
    if output is None:
        return _NO_OUTPUT
    got = _tokens(output)
    return max((_overlap(got, answer) for answer in answers), key=float)


def _overlap(got: Counter[str], answer: Any) -> Score:
    want = _tokens(answer)
    common = (got & want).total()
    value = 2 * common / (got.total() + want.total()) if got or want else 1.0
    return Score(value, f"has {common} of the {counted(want.total(), 'word')} of {shown(answer)}, among {got.total()}")


def _tokens(value: Any) -> Counter[str]:
    pieces = re.sub(_UNSPACED, r" \1 ", as_text(value, ignore_case=True).replace("−", "-")).split()
    words = [word for word in map(_bare, pieces) if word]
    # An answer such as "A" or "?" must not shrink to nothing, which would equal an empty output.
    return Counter([word for word in words if word not in _ARTICLES] or words or pieces)


def _bare(piece: str) -> str:
    if piece.isalnum():
        return piece
    if numeral := re.fullmatch(r"[^\w.-]*+(-?[\d.][\d.,/:-]*\d|-\d)\W{0,9}", piece[:200]):
        return numeral[1].replace(",", "")  # -5 is not 5, and 5.5 is not 55.
    return "".join(each for each in piece if unicodedata.category(each)[0] != "P" and each not in "$`")


def edit_similarity(output: Any, expected: Any, *, ignore_case: bool = False) -> Score:
    """1 − the Levenshtein distance over the longer length. With a list of accepted answers, the best one counts."""
    answers = items_of(expected, "edit_similarity")
    if output is None:
        return _NO_OUTPUT
    got = as_text(output, ignore_case).strip()
    return max((_nearness(got, as_text(answer, ignore_case).strip()) for answer in answers), key=float)


def _nearness(got: str, want: str) -> Score:
    from rapidfuzz.distance import Levenshtein

    if len(got) * len(want) > MAX_LENGTH_PRODUCT:
        raise ValueError(f"texts of {len(got):,} and {len(want):,} characters are too long to align; use token_f1")
    edits, longer = Levenshtein.distance(got, want), max(len(got), len(want), 1)
    return Score((longer - edits) / longer, f"{shown(got)} is {counted(edits, 'edit')} from {shown(want)}")
