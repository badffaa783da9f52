"""Clusters the wordings of reasons, each a set of terms, in two steps.

1. Wordings that are nearly the same, such as one sentence about different topics, become one template.
2. Templates that share terms become one cluster. Each template counts once, however many failures have it, so a
   frequent kind cannot crowd out a rare one.

Both steps use average-linkage clustering on cosine similarity.
"""

from collections import Counter
from collections.abc import Sequence

from trialkit.analysis.average_linkage import merge_similar
from trialkit.analysis.reason_terms import Terms
from trialkit.analysis.wording_index import WordingIndex

_TEMPLATE_SIMILARITY = 0.7
_NEGLIGIBLE_SIMILARITY = 0.06
"""Templates that are less similar share only a vague word, or boilerplate."""
_MIN_AFFINITY = 0.45
"""Clusters merge if they are at least this share as similar as chance would make them."""
_FEW_TEMPLATES = 3
_FEW_TEMPLATES_SIMILARITY = 0.4
"""A few templates cannot show what chance is, so they merge only if they are plainly alike."""


def cluster_wordings(wordings: Sequence[Terms]) -> list[list[Terms]]:
    """Return the wordings in each cluster. They must all differ, and none may be empty."""
    index = WordingIndex(wordings)
    near_copies = merge_similar([index.compare(wording) for wording in wordings], _TEMPLATE_SIMILARITY)
    wordings_by_template = [[wordings[position] for position in positions] for positions in near_copies]
    templates = [_find_common_terms(members) for members in wordings_by_template]
    return [
        [wording for position in positions for wording in wordings_by_template[position]]
        for positions in _cluster_templates(templates)
    ]


def _find_common_terms(wordings: Sequence[Terms]) -> Terms:
    """Return the terms that are in more than half as many wordings as the most frequent term."""
    counts = Counter(term for wording in wordings for term in wording)
    highest = max(counts.values())
    return frozenset(term for term, count in counts.items() if count > highest / 2)


def _cluster_templates(templates: Sequence[Terms]) -> list[list[int]]:
    has_few = len(templates) <= _FEW_TEMPLATES
    index = WordingIndex(templates, favour_recurring=not has_few)
    similarities = [index.compare(template) for template in templates]
    if has_few:
        return merge_similar(similarities, _FEW_TEMPLATES_SIMILARITY)
    return merge_similar(_compare_with_chance(similarities), _MIN_AFFINITY)


def _compare_with_chance(similarities: list[list[float]]) -> list[list[float]]:
    """Divide each similarity by what chance would give, as a graph's modularity does.

    By chance, two templates are similar in proportion to each one's total similarity to all templates.
    """
    rows = [[value if value >= _NEGLIGIBLE_SIMILARITY else 0.0 for value in row] for row in similarities]
    totals = [sum(row) for row in rows]
    grand_total = sum(totals)
    return [
        [value * grand_total / (row_total * column_total) for value, column_total in zip(row, totals, strict=True)]
        for row, row_total in zip(rows, totals, strict=True)
    ]
