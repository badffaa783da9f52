"""Scorers that give partial credit for text near the expected text."""

import re
import unicodedata
from collections import Counter
from itertools import pairwise
from typing import Any

from trialkit.records.scores import Score
from trialkit.scorers.answers import answer_in
from trialkit.scorers.reading import as_text, items_of, shown
from trialkit.scorers.typography import CHINESE_AND_JAPANESE, SOUTHEAST_ASIAN, plain_typography
from trialkit.values.text import pluralize

MAX_LENGTH_PRODUCT = 10**11

_ARTICLES = frozenset({"a", "an", "the"})
_NO_OUTPUT = Score(0.0, "there is no output")


def token_f1(output: Any, expected: Any) -> Score:
    """The F1 of the words that the two share, ignoring case, punctuation and "a", "an" and "the".

    With a list of accepted answers, the best one counts.
    """
    answers = items_of(expected, "token_f1")
    output = answer_in(output)
    if output is None:
        return _NO_OUTPUT
    got = _tokens(output)
    return max((_overlap(got, answer) for answer in answers), key=float)


def _overlap(got: Counter[str], answer: Any) -> Score:
    want = _tokens(answer)
    common = (got & want).total()
    value = 2 * common / (got.total() + want.total()) if got or want else 1.0
    return Score(
        value, f"has {common} of the {pluralize(want.total(), 'word')} of {shown(answer)}, among {got.total()}"
    )


def _tokens(value: Any) -> Counter[str]:
    text = _text(value, ignore_case=True)
    if not text.isascii():
        text = re.sub(f"([{CHINESE_AND_JAPANESE}])", r" \1 ", text)
        text = re.sub(f"[{SOUTHEAST_ASIAN}][ {SOUTHEAST_ASIAN}]*", _letter_pairs, text)
    pieces = text.split()
    words = [word for word in map(_bare, pieces) if word]
    # An answer such as "A" or "?" must not shrink to nothing, which would equal an empty output.
    return Counter([word for word in words if word not in _ARTICLES] or words or pieces)


def _letter_pairs(run: re.Match[str]) -> str:
    """Split text in an alphabet without spaces, such as Thai, into overlapping pairs of letters.

    Finding its words would take a dictionary, and single letters would make unrelated sentences look alike.
    """
    letters: list[str] = []
    for character in run[0].replace(" ", ""):
        if letters and unicodedata.category(character).startswith("M"):
            letters[-1] += character  # A vowel sign or a tone mark belongs to the letter before it.
        else:
            letters.append(character)
    pairs = [first + second for first, second in pairwise(letters)]
    return f" {' '.join(pairs or letters)} "


def _bare(piece: str) -> str:
    if piece.isalnum():
        return piece
    if numeral := re.fullmatch(r"[^\w.-]*+(-?[\d.][\d.,/:-]*\d|-\d)\W{0,9}", piece[:200]):
        return numeral[1].replace(",", "")  # -5 is not 5, and 5.5 is not 55.
    return "".join(each for each in piece if unicodedata.category(each)[0] != "P" and each not in "$`")


def edit_similarity(output: Any, expected: Any, *, ignore_case: bool = False) -> Score:
    """1 − the Levenshtein distance over the longer length. With a list of accepted answers, the best one counts."""
    answers = items_of(expected, "edit_similarity")
    output = answer_in(output)
    if output is None:
        return _NO_OUTPUT
    got = _text(output, ignore_case)
    return max((_nearness(got, _text(answer, ignore_case)) for answer in answers), key=float)


def _text(value: Any, ignore_case: bool) -> str:
    return plain_typography(as_text(value, ignore_case)).strip()


def _nearness(got: str, want: str) -> Score:
    from rapidfuzz.distance import Levenshtein

    if len(got) * len(want) > MAX_LENGTH_PRODUCT:
        raise ValueError(f"texts of {len(got):,} and {len(want):,} characters are too long to align; use token_f1")
    edits, longer = Levenshtein.distance(got, want), max(len(got), len(want), 1)
    return Score((longer - edits) / longer, f"{shown(got)} is {pluralize(edits, 'edit')} from {shown(want)}")
