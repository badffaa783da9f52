"""Sorts failures' reasons into kinds by the words that they share, with no model.

The kinds are learnt from a sample: each reason is reduced to its terms, without boilerplate, and these wordings are
clustered. Every other reason then goes to the kind of the nearest wording. So time grows linearly with the failures,
and the same failures always give the same kinds.
"""

from collections import Counter
from collections.abc import Sequence
from random import Random

from trialkit.analysis.reason_boilerplate import Boilerplate
from trialkit.analysis.reason_terms import FAULT_TERMS, Terms, mask_specifics
from trialkit.analysis.wording_clusters import cluster_wordings
from trialkit.analysis.wording_index import WordingIndex
from trialkit.values.text import truncate

OTHER_REASONS = "other reasons"
SAMPLE_SIZE = 600
MAX_KINDS = 12

_MIN_KIND_SIZE = 2
_MAX_NAME_LENGTH = 100
_MIN_TERM_SHARE = 0.01
"""A rarer term is most likely a name or a topic, and is ignored unless it names a fault."""
_MIN_SIMILARITY = 0.25
"""A reason that is less like every wording in the sample has no kind."""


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
        self._boilerplate = Boilerplate(reasons)
        term_counts = Counter(term for reason in reasons for term in self._boilerplate.extract_own_terms(reason))
        min_count = max(_MIN_KIND_SIZE, _MIN_TERM_SHARE * len(reasons))
        self._known_terms = FAULT_TERMS | {term for term, count in term_counts.items() if count >= min_count}

        reasons_by_wording: dict[Terms, list[str]] = {}
        for reason in reasons:
            if wording := self._find_wording(reason):
                reasons_by_wording.setdefault(wording, []).append(reason)
        self._wordings = list(reasons_by_wording)
        self._index = WordingIndex(self._wordings)

        def count_reasons(cluster: list[Terms]) -> int:
            return sum(len(reasons_by_wording[wording]) for wording in cluster)

        self._names: list[str] = []
        self._kinds_by_wording = dict.fromkeys(self._wordings, OTHER_REASONS)
        clusters = [cluster for cluster in cluster_wordings(self._wordings) if count_reasons(cluster) >= _MIN_KIND_SIZE]
        clusters.sort(key=count_reasons, reverse=True)
        for cluster in clusters[:MAX_KINDS]:
            typical = self._find_typical({wording: len(reasons_by_wording[wording]) for wording in cluster})
            name = self._choose_name(reasons_by_wording[typical])
            self._names.append(name)
            self._kinds_by_wording.update(dict.fromkeys(cluster, name))

    def __len__(self) -> int:
        """The number of kinds, not counting `OTHER_REASONS`."""
        return len(self._names)

    def classify(self, reason: str) -> str:
        """Return the name of a reason's kind, or `OTHER_REASONS`."""
        wording = self._find_wording(reason)
        if wording in self._kinds_by_wording:
            return self._kinds_by_wording[wording]
        similarities = self._index.compare(wording)
        highest = max(similarities, default=0.0)
        if highest < _MIN_SIMILARITY:
            return OTHER_REASONS
        nearest = self._wordings[similarities.index(highest)]
        return self._kinds_by_wording[nearest]

    def _find_wording(self, reason: str) -> Terms:
        return self._boilerplate.extract_own_terms(reason) & self._known_terms

    def _find_typical(self, counts: dict[Terms, int]) -> Terms:
        """Return the wording that is most like a cluster's reasons, given how many of them have each wording."""
        weights = [counts.get(wording, 0) for wording in self._wordings]

        def total_similarity(wording: Terms) -> float:
            pairs = zip(self._index.compare(wording), weights, strict=True)
            return round(sum(similarity * weight for similarity, weight in pairs), 9)

        return max(counts, key=total_similarity)

    def _choose_name(self, reasons: list[str]) -> str:
        most_common, _ = Counter(map(mask_specifics, reasons)).most_common(1)[0]
        name = truncate(most_common, _MAX_NAME_LENGTH)
        if name in self._names or name == OTHER_REASONS:
            name += f" ({len(self._names) + 1})"
        return name
