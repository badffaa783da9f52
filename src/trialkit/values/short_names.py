"""Shortens names that are shown together, so that they still differ."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache
from itertools import groupby

from trialkit.values.jsonable import digest
from trialkit.values.text import truncate

# A word is up to 12 letters and digits, or any other single character. A name is cut only between words.
_WORD = re.compile(r"[^\W_]{1,12}|.")
_END_OF_NAME = ""
_DIGEST_LENGTH = 6

_WordTree = dict[str, "_WordTree"]
"""Maps each word that can come next in a name to the words that can follow it."""


def shorten_names(names: Iterable[str], width: int) -> Mapping[str, str]:
    """Map each name to one line of at most `width` characters. Different names get different lines.

    A long name keeps the words that tell it from the others, its two ends, and as much around those as fits.
    """
    return _shorten_distinct_names(tuple(dict.fromkeys(names)), width)


@lru_cache(32)
def _shorten_distinct_names(names: tuple[str, ...], width: int) -> Mapping[str, str]:
    words_by_name = {name: _WORD.findall(" ".join(name.split())) for name in names}
    tree: _WordTree = {}
    for words in words_by_name.values():
        branch = tree
        for word in [*words, _END_OF_NAME]:
            branch = branch.setdefault(word, {})

    short_names = {name: _shorten(words, tree, width) for name, words in words_by_name.items()}

    # Names can still look alike if they differ only in whitespace, or in more places than fit.
    uses = Counter(short_names.values())
    for name, short_name in short_names.items():
        if uses[short_name] > 1:
            suffix = f" #{digest(name)[:_DIGEST_LENGTH]}"
            short_names[name] = truncate(short_name, width - len(suffix)) + suffix
    return short_names


def _shorten(words: list[str], tree: _WordTree, width: int) -> str:
    whole = "".join(words)
    if len(whole) <= width:
        return whole

    kept: set[int] = set()
    for index in _order_by_importance(words, tree)[:width]:
        if len(_join_kept_words(words, kept | {index})) > width:
            break
        kept.add(index)
    return _join_kept_words(words, kept)


def _order_by_importance(words: list[str], tree: _WordTree) -> list[int]:
    """Return the indexes of a name's words: first those where it parts from other names, then those near them."""
    forks = []
    branch = tree
    for index, word in enumerate(words):
        if len(branch) > 1:
            forks.append(index)
        branch = branch[word]

    anchors = [*forks, 0, len(words) - 1]
    nearest_first = sorted(range(len(words)), key=lambda index: min(abs(index - anchor) for anchor in anchors))
    return list(dict.fromkeys([*anchors, *nearest_first]))


def _join_kept_words(words: Sequence[str], kept: set[int]) -> str:
    """Join the words whose indexes are in `kept`, with an ellipsis for each gap."""
    parts = []
    for is_kept, indexes in groupby(range(len(words)), key=kept.__contains__):
        text = "".join(words[index] for index in indexes)
        parts.append(text if is_kept or len(text) == 1 else "…")
    return "".join(parts)
