"""Measures how alike the wordings of reasons are, as the cosine similarity of their weighted terms."""

import math
from collections import Counter, defaultdict
from collections.abc import Sequence

from trialkit.analysis.reason_terms import FAULT_TERMS, VAGUE_TERMS, Terms

_VAGUE_WEIGHT = 0.3
_FAULT_WEIGHT = 1.3
_RECURRENCE_POWER = 0.4
_UNIVERSAL_SHARE = 0.95
_UNIVERSAL_WEIGHT = 0.5


class WordingIndex:
    """Some wordings, to compare others with. With `favour_recurring`, a term that more of them have weighs more."""

    def __init__(self, wordings: Sequence[Terms], *, favour_recurring: bool = False) -> None:
        self._size = len(wordings)
        self._weights = _weigh_terms(wordings, favour_recurring)
        self._occurrences: defaultdict[str, list[tuple[int, float]]] = defaultdict(list)
        for position, wording in enumerate(wordings):
            for term, weight in self._to_unit_vector(wording).items():
                self._occurrences[term].append((position, weight))

    def compare(self, wording: Terms) -> list[float]:
        """Return a wording's similarity, from 0 to 1, to each wording in the index."""
        similarities = [0.0] * self._size
        for term, weight in self._to_unit_vector(wording).items():
            for position, other_weight in self._occurrences[term]:
                similarities[position] += weight * other_weight
        return similarities

    def _to_unit_vector(self, wording: Terms) -> dict[str, float]:
        # Sorted, so that sums round in the same way in every process.
        vector = {term: self._weights[term] for term in sorted(wording) if term in self._weights}
        length = math.hypot(*vector.values())
        return {term: weight / length for term, weight in vector.items()}


def _weigh_terms(wordings: Sequence[Terms], favour_recurring: bool) -> dict[str, float]:
    counts = Counter(term for wording in wordings for term in wording)
    universal = {term for term, count in counts.items() if count >= _UNIVERSAL_SHARE * len(wordings)} - FAULT_TERMS

    weights = dict.fromkeys(counts, 1.0)
    for term, count in counts.items():
        if term in universal:  # These tell no kinds apart, so together they count as less than one term.
            weights[term] = _UNIVERSAL_WEIGHT / math.sqrt(len(universal))
        elif term in VAGUE_TERMS:
            weights[term] = _VAGUE_WEIGHT
        elif favour_recurring:  # Unlike in a search: the words that name a kind recur in its wordings.
            weights[term] = count**_RECURRENCE_POWER
        if term in FAULT_TERMS:
            weights[term] *= _FAULT_WEIGHT
    return weights
