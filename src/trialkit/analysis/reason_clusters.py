"""Sorts failures' reasons into kinds by the words that they share, with no model.

The kinds are learnt from a sample, by average-linkage clustering on cosine similarity. Every other reason then goes to
the nearest kind. So time grows linearly with the failures, and the same failures always give the same kinds.
"""

from collections import Counter
from collections.abc import Sequence
from random import Random

import numpy as np
from numpy.typing import NDArray

from trialkit.analysis.reason_terms import extract_terms, mask_specifics
from trialkit.values.text import truncate

OTHER_REASONS = "other reasons"
SAMPLE_SIZE = 600
MAX_KINDS = 12

_MIN_KIND_SIZE = 2
_MAX_NAME_LENGTH = 100
_MIN_TERM_SHARE = 0.01
"""A rarer term is most likely a name or a topic, and is ignored."""
_BOILERPLATE_SHARE = 0.95
"""Terms that are in this share of the reasons, such as a judge's opening words, together count as one."""

# Two clusters merge if their similarity is at least this share of the average, kept within these bounds.
_SHARE_OF_AVERAGE = 0.8
_MIN_SIMILARITY = 0.08
_MAX_SIMILARITY = 0.45

_Terms = frozenset[str]
_Array = NDArray[np.float64]


class ReasonSample:
    """A uniform sample of the reasons that are added, drawn by reservoir sampling with a fixed seed."""

    def __init__(self) -> None:
        self.reasons: list[str] = []
        self._seen = 0
        self._random = Random(0)

    def add(self, reason: str) -> None:
        self._seen += 1
        if len(self.reasons) < SAMPLE_SIZE:
            self.reasons.append(reason)
            return
        index = self._random.randrange(self._seen)
        if index < SAMPLE_SIZE:
            self.reasons[index] = reason


class ReasonKinds:
    """The kinds that a sample of reasons falls into. Each is named after its most typical reason."""

    def __init__(self, reasons: Sequence[str]) -> None:
        self._term_weights = _weigh_terms(reasons)
        self._columns = {term: column for column, term in enumerate(self._term_weights)}

        # Reasons with the same terms have the same wording for our purposes, and are clustered as one.
        reasons_by_wording: dict[_Terms, list[str]] = {}
        for reason in reasons:
            reasons_by_wording.setdefault(self._find_known_terms(reason), []).append(reason)
        wordings = list(reasons_by_wording)
        counts = np.array([len(reasons_by_wording[wording]) for wording in wordings], dtype=float)
        vectors = np.array([self._to_vector(wording) for wording in wordings])

        clusters = _cluster(vectors)
        clusters.sort(key=lambda members: -counts[members].sum())
        self._centres: dict[str, _Array] = {}
        self._kinds_by_wording = dict.fromkeys(wordings, OTHER_REASONS)
        for members in clusters[:MAX_KINDS]:
            has_terms = bool(wordings[members[0]])
            if not has_terms or counts[members].sum() < _MIN_KIND_SIZE:
                continue
            centre = np.average(vectors[members], axis=0, weights=counts[members])
            typical = wordings[members[int(np.argmax(vectors[members] @ centre))]]
            name = self._choose_name(reasons_by_wording[typical])
            self._centres[name] = centre
            for member in members:
                self._kinds_by_wording[wordings[member]] = name

    def __len__(self) -> int:
        """The number of kinds, not counting `OTHER_REASONS`."""
        return len(self._centres)

    def classify(self, reason: str) -> str:
        """Return the name of a reason's kind, or `OTHER_REASONS`."""
        wording = self._find_known_terms(reason)
        if wording in self._kinds_by_wording:
            return self._kinds_by_wording[wording]
        vector = self._to_vector(wording)
        similarities = {name: float(centre @ vector) for name, centre in self._centres.items()}
        nearest = max(similarities, key=similarities.__getitem__, default=OTHER_REASONS)
        if similarities.get(nearest, 0.0) < _MIN_SIMILARITY:
            return OTHER_REASONS
        return nearest

    def _find_known_terms(self, reason: str) -> _Terms:
        return frozenset(term for term in extract_terms(reason) if term in self._columns)

    def _to_vector(self, terms: _Terms) -> _Array:
        """Return a vector of length 1, or of zeros if there are no terms."""
        vector = np.zeros(len(self._columns))
        for term in terms:
            vector[self._columns[term]] = self._term_weights[term]
        if terms:
            vector /= np.linalg.norm(vector)
        return vector

    def _choose_name(self, reasons: list[str]) -> str:
        most_common, _ = Counter(map(mask_specifics, reasons)).most_common(1)[0]
        name = truncate(most_common, _MAX_NAME_LENGTH)
        if name in self._centres or name == OTHER_REASONS:
            name += f" ({len(self._centres) + 1})"
        return name


def _weigh_terms(reasons: Sequence[str]) -> dict[str, float]:
    """Return the weight of each term that is worth comparing, in alphabetical order.

    Unlike in a search, a common term weighs a little more: the words that name a kind recur in all its wordings.
    """
    counts = Counter(term for reason in reasons for term in extract_terms(reason))
    min_count = max(_MIN_KIND_SIZE, _MIN_TERM_SHARE * len(reasons))
    weights = {term: float(count**0.25) for term, count in sorted(counts.items()) if count >= min_count}

    boilerplate = [term for term in weights if counts[term] >= _BOILERPLATE_SHARE * len(reasons)]
    for term in boilerplate:
        weights[term] /= 2 * len(boilerplate) ** 0.5
    return weights


def _cluster(vectors: _Array) -> list[list[int]]:
    """Return the indexes of the vectors in each cluster. The two most similar merge, until no two are alike enough."""
    similarity = vectors @ vectors.T
    threshold = np.clip(_SHARE_OF_AVERAGE * similarity.mean(), _MIN_SIMILARITY, _MAX_SIMILARITY)
    np.fill_diagonal(similarity, -np.inf)

    clusters = {index: [index] for index in range(len(vectors))}
    while True:
        kept, merged = divmod(int(np.argmax(similarity)), len(vectors))
        if similarity[kept, merged] < threshold:
            return list(clusters.values())
        sizes = [len(clusters[kept]), len(clusters[merged])]
        similarity[kept] = similarity[:, kept] = np.average(similarity[[kept, merged]], axis=0, weights=sizes)
        similarity[merged] = similarity[:, merged] = -np.inf
        clusters[kept] += clusters.pop(merged)
