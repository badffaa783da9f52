"""Finds the stock sentences that a judge puts around reasons of every kind, such as "Verdict: fail"."""

from collections import Counter, defaultdict
from collections.abc import Sequence

from trialkit.analysis.reason_terms import Terms, extract_sentences

_MIN_COMPANIONS = 3
_MAX_SHARE_ALONE = 0.05


class Boilerplate:
    """The stock sentences in a sample of reasons.

    A sentence's companions are the other sentences of the reasons that it is in. A stock sentence is hardly ever a
    whole reason, and has several companions that also occur without it. So a label such as "Hallucination:" is not one,
    if the sentences that follow it follow nothing else.
    """

    def __init__(self, reasons: Sequence[str]) -> None:
        counts: Counter[Terms] = Counter()
        counts_alone: Counter[Terms] = Counter()
        counts_together: defaultdict[Terms, Counter[Terms]] = defaultdict(Counter)
        for sentences in map(extract_sentences, reasons):
            counts.update(sentences)
            if len(sentences) == 1:
                counts_alone.update(sentences)
            for sentence in sentences:
                counts_together[sentence].update(sentences - {sentence})

        self._companion_counts: dict[Terms, int] = {}
        for sentence, companions in counts_together.items():
            independent = [other for other, together in companions.items() if together < counts[other]]
            is_in_every_reason = counts[sentence] == len(reasons)
            is_rarely_alone = counts_alone[sentence] <= _MAX_SHARE_ALONE * counts[sentence]
            if is_rarely_alone and (is_in_every_reason or len(independent) >= _MIN_COMPANIONS):
                self._companion_counts[sentence] = len(companions)

    def extract_own_terms(self, reason: str) -> Terms:
        """Return a reason's terms, without those of its stock sentences.

        If all its sentences look like stock, the one with the fewest companions is the most specific, and is kept.
        """
        companion_counts = {sentence: self._companion_counts.get(sentence, 0) for sentence in extract_sentences(reason)}
        fewest = min(companion_counts.values(), default=0)
        return frozenset(term for sentence, count in companion_counts.items() if count == fewest for term in sentence)
