"""Average-linkage clustering, in plain Python because a run's summary uses it and numpy is slow to import."""

import heapq
from collections.abc import Sequence


def merge_similar(similarities: Sequence[Sequence[float]], threshold: float) -> list[list[int]]:
    """Return the indexes in each cluster, given a symmetric matrix of similarities.

    The two most similar clusters merge, until no two reach the threshold. The similarity of two clusters is the average
    over their members.
    """
    rows = [list(row) for row in similarities]
    clusters = {index: [index] for index in range(len(rows))}
    candidates = [
        (-rows[first][second], first, second)  # Negated, since a heap gives its smallest item first.
        for second in clusters
        for first in range(second)
        if rows[first][second] >= threshold
    ]
    heapq.heapify(candidates)

    while candidates:
        negated_similarity, kept, merged = heapq.heappop(candidates)
        is_current = kept in clusters and merged in clusters and rows[kept][merged] == -negated_similarity
        if not is_current:
            continue
        merged_share = len(clusters[merged]) / (len(clusters[kept]) + len(clusters[merged]))
        clusters[kept] += clusters.pop(merged)
        for other in clusters:
            similarity = (1 - merged_share) * rows[kept][other] + merged_share * rows[merged][other]
            rows[kept][other] = rows[other][kept] = similarity
            if other != kept and similarity >= threshold:
                heapq.heappush(candidates, (-similarity, min(kept, other), max(kept, other)))
    return list(clusters.values())
