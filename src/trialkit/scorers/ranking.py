"""Scorers for a ranked list of retrieved documents. They follow the definitions of NIST's trec_eval.

`retrieved` is a list of ids, best first, or a dict of each id's retrieval score. `relevant` is a list of ids, or a dict
of each id's grade. A document that `relevant` does not name is not relevant.
"""

import math
import re
from collections.abc import Iterable, Mapping
from numbers import Integral, Real
from typing import Any, NamedTuple
from uuid import UUID

from trialkit.records.scores import Score
from trialkit.scorers.reading import quote

_NOTHING_IS_RELEVANT = Score(0.0, "no document is graded as relevant")


class _Ranking(NamedTuple):
    """The retrieved documents, compared with the relevant ones."""

    grades: dict[str, float]
    """The grade of each relevant document, by its id."""
    hits: dict[str, int]
    """The rank, from 1, of each relevant document that was retrieved. The best rank comes first."""
    depth: int
    """The number of ranks that count."""

    def describe(self) -> str:
        text = f"{len(self.hits)} of {len(self.grades)} relevant documents in the top {self.depth}"
        if self.hits:
            text += f", at ranks {quote(list(self.hits.values()))}"
        missing = [document for document in self.grades if document not in self.hits]
        if missing:
            text += f"; missing {quote(missing)}"
        return text


def recall_at_k(retrieved: Any, relevant: Any, k: int | None = None, *, min_grade: float | None = None) -> Score:
    """The share of the relevant documents that are among the first `k` retrieved."""
    ranking = _compare(retrieved, relevant, k, min_grade)
    if not ranking.grades:
        return _NOTHING_IS_RELEVANT
    return Score(len(ranking.hits) / len(ranking.grades), ranking.describe())


def precision_at_k(retrieved: Any, relevant: Any, k: int | None = None, *, min_grade: float | None = None) -> Score:
    """The share of the first `k` ranks that hold a relevant document. An empty rank counts against it."""
    ranking = _compare(retrieved, relevant, k, min_grade)
    if ranking.depth == 0:
        return Score(0.0, "nothing was retrieved")
    return Score(len(ranking.hits) / ranking.depth, ranking.describe())


def reciprocal_rank(retrieved: Any, relevant: Any, k: int | None = None, *, min_grade: float | None = None) -> Score:
    """1 over the rank of the first relevant document, or 0 if none is among the first `k`. Its mean is the MRR."""
    ranking = _compare(retrieved, relevant, k, min_grade)
    first_rank = min(ranking.hits.values(), default=math.inf)
    return Score(1 / first_rank, ranking.describe())


def average_precision(retrieved: Any, relevant: Any, k: int | None = None, *, min_grade: float | None = None) -> Score:
    """The precision at each relevant document's rank, averaged over all of them, found or not. Its mean is the MAP."""
    ranking = _compare(retrieved, relevant, k, min_grade)
    if not ranking.grades:
        return _NOTHING_IS_RELEVANT
    precisions = [found / rank for found, rank in enumerate(ranking.hits.values(), start=1)]
    return Score(math.fsum(precisions) / len(ranking.grades), ranking.describe())


def ndcg(retrieved: Any, relevant: Any, k: int | None = None) -> Score:
    """Normalized discounted cumulative gain. A document's gain is its grade, and its discount is log2(rank + 1)."""
    ranking = _compare(retrieved, relevant, k, min_grade=None)
    if not ranking.grades:
        return _NOTHING_IS_RELEVANT
    gain = _sum_discounted_gains((rank, ranking.grades[document]) for document, rank in ranking.hits.items())
    best_grades = sorted(ranking.grades.values(), reverse=True)[:k]
    best_gain = _sum_discounted_gains(enumerate(best_grades, start=1))
    return Score(min(1.0, gain / best_gain), ranking.describe())


def read_ranked_ids(retrieved: Any) -> list[str]:
    """Return the ids of retrieved documents, best first."""
    if retrieved is None:
        return []
    if isinstance(retrieved, Mapping):
        scores = _read_numbers(retrieved, "retrieved")
        # trec_eval breaks a tie in favour of the id that sorts last.
        return sorted(scores, key=lambda document: (scores[document], document), reverse=True)
    if isinstance(retrieved, str | bytes | set | frozenset) or not isinstance(retrieved, Iterable):
        raise ValueError(f"retrieved is a list of ids, best first, not {quote(retrieved)}")
    return [read_id(document) for document in retrieved]


def read_id(document: Any) -> str:
    """Return an id as text, so that 7 equals "7". A document may stand for its `id`, as a key or an attribute."""
    value = document.get("id") if isinstance(document, Mapping) else getattr(document, "id", document)
    if isinstance(value, float) and value.is_integer():  # A data frame may turn integers into floats.
        value = int(value)
    if isinstance(value, bool) or not isinstance(value, str | Integral | UUID):
        raise ValueError(
            f'a document is an id, or has an "id" that is text or a whole number, unlike {quote(document)}'
        )
    return str(value)


def _compare(retrieved: Any, relevant: Any, k: int | None, min_grade: float | None) -> _Ranking:
    if k is not None and (isinstance(k, bool) or not isinstance(k, Integral) or k < 1):
        raise ValueError(f"k is the number of ranks that count, a whole number from 1 up, not {k!r}")
    grades = {}
    for document, grade in _read_grades(relevant).items():
        if grade > 0 and (min_grade is None or grade >= min_grade):
            grades[document] = grade

    ranked_ids = read_ranked_ids(retrieved)[:k]
    hits: dict[str, int] = {}
    for rank, document in enumerate(ranked_ids, start=1):
        if document in grades:
            hits.setdefault(document, rank)  # A document that is retrieved again takes up a rank, and gains nothing.
    return _Ranking(grades, hits, depth=len(ranked_ids) if k is None else int(k))


def _read_grades(relevant: Any) -> dict[str, float]:
    if isinstance(relevant, str) and re.search(r"^[\[{]|[,;]", relevant):
        raise ValueError(
            f"relevant is the text {quote(relevant)}. To read a table's cell as a list, annotate the parameter: "
            "relevant: list[str]"
        )
    grades = {}
    if isinstance(relevant, Mapping):
        grades = _read_numbers(relevant, "relevant")
    elif isinstance(relevant, Iterable) and not isinstance(relevant, str):
        grades = {read_id(document): 1.0 for document in relevant}
    elif relevant not in (None, ""):
        grades = {read_id(relevant): 1.0}
    if not grades:
        raise ValueError("relevant names no document; give at least one id, or return tk.skip(why)")
    return grades


def _read_numbers(numbers_by_id: Mapping[Any, Any], name: str) -> dict[str, float]:
    for document, number in numbers_by_id.items():
        if not isinstance(number, Real) or not math.isfinite(number):
            raise ValueError(f"as a dict, {name} has a number for each id, but {quote(document)} has {quote(number)}")
    return {read_id(document): float(number) for document, number in numbers_by_id.items()}


def _sum_discounted_gains(ranks_and_grades: Iterable[tuple[int, float]]) -> float:
    return math.fsum(grade / math.log2(rank + 1) for rank, grade in ranks_and_grades)
