"""Scorers that give partial credit for text near the expected text."""

import re
import unicodedata
from collections import Counter
from itertools import pairwise
from typing import Any

from trialkit.records.scores import Score
from trialkit.scorers.answers import strip_reasoning
from trialkit.scorers.reading import flatten_to_text, quote, read_expected_items
from trialkit.scorers.typography import CHINESE_AND_JAPANESE, SOUTHEAST_ASIAN, plain_typography
from trialkit.values.text import pluralize

MAX_LENGTH_PRODUCT = 10**11
"""The time to compute an edit distance grows with the product of the two lengths, so that is limited."""

_ARTICLES = frozenset({"a", "an", "the"})
_NO_OUTPUT = Score(0.0, "there is no output")


def token_f1(output: Any, expected: Any) -> Score:
    """The F1 of the words that the two share, ignoring case, punctuation and "a", "an" and "the".

    With a list of accepted answers, the best one counts.
    """
    answers = read_expected_items(expected, "token_f1")
    output = strip_reasoning(output)
    if output is None:
        return _NO_OUTPUT
    got = _count_tokens(output)
    scores = [_score_overlap(got, answer) for answer in answers]
    return max(scores, key=float)


def _score_overlap(output_tokens: Counter[str], answer: Any) -> Score:
    answer_tokens = _count_tokens(answer)
    shared_count = (output_tokens & answer_tokens).total()
    total_count = output_tokens.total() + answer_tokens.total()
    f1 = 2 * shared_count / total_count if total_count else 1.0
    answer_words = pluralize(answer_tokens.total(), "word")
    return Score(f1, f"has {shared_count} of the {answer_words} of {quote(answer)}, among {output_tokens.total()}")


def _count_tokens(value: Any) -> Counter[str]:
    text = _to_plain_text(value, ignore_case=True)
    if not text.isascii():
        # These scripts have no spaces between words. Each Chinese or Japanese character counts as a token.
        text = re.sub(f"([{CHINESE_AND_JAPANESE}])", r" \1 ", text)
        text = re.sub(f"[{SOUTHEAST_ASIAN}][ {SOUTHEAST_ASIAN}]*", _split_into_letter_pairs, text)
    pieces = text.split()
    words = [word for word in map(_strip_punctuation, pieces) if word]
    content_words = [word for word in words if word not in _ARTICLES]
    # An answer such as "A" or "?" must not shrink to nothing, which would equal an empty output.
    return Counter(content_words or words or pieces)


def _split_into_letter_pairs(run: re.Match[str]) -> str:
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


def _strip_punctuation(piece: str) -> str:
    if piece.isalnum():
        return piece
    # A number keeps its sign and its inner punctuation: -5 is not 5, and 5.5 is not 55.
    numeral = re.fullmatch(r"[^\w.-]*+(-?[\d.][\d.,/:-]*\d|-\d)\W{0,9}", piece[:200])
    if numeral:
        return numeral[1].replace(",", "")
    return "".join(character for character in piece if not _is_punctuation(character))


def _is_punctuation(character: str) -> bool:
    return unicodedata.category(character).startswith("P") or character in "$`"


def edit_similarity(output: Any, expected: Any, *, ignore_case: bool = False) -> Score:
    """1 − the Levenshtein distance over the longer length. With a list of accepted answers, the best one counts."""
    answers = read_expected_items(expected, "edit_similarity")
    output = strip_reasoning(output)
    if output is None:
        return _NO_OUTPUT
    got = _to_plain_text(output, ignore_case)
    scores = [_score_edit_distance(got, _to_plain_text(answer, ignore_case)) for answer in answers]
    return max(scores, key=float)


def _to_plain_text(value: Any, ignore_case: bool) -> str:
    return plain_typography(flatten_to_text(value, ignore_case)).strip()


def _score_edit_distance(got: str, want: str) -> Score:
    from rapidfuzz.distance import Levenshtein

    if len(got) * len(want) > MAX_LENGTH_PRODUCT:
        raise ValueError(f"texts of {len(got):,} and {len(want):,} characters are too long to align; use token_f1")
    edits = Levenshtein.distance(got, want)
    longer_length = max(len(got), len(want), 1)
    similarity = (longer_length - edits) / longer_length
    return Score(similarity, f"{quote(got)} is {pluralize(edits, 'edit')} from {quote(want)}")
