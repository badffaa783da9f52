"""The pivot table on a run's overview, which shows one measure against two of an eval's axes."""

from itertools import permutations
from statistics import fmean
from typing import NamedTuple

from trialkit.pages.query import Query
from trialkit.records.run_summaries import VariantSummary
from trialkit.values.jsonable import to_text
from trialkit.views.measures import Measure, choose_ranking_measure, collect_measures


class PivotTable(NamedTuple):
    """One measure, with the values of one axis as rows and those of another as columns."""

    row_axis: str
    column_axis: str
    measure: Measure
    axis_pairs: list[tuple[str, str]]
    """Every (row axis, column axis) pair that the reader can choose."""
    column_labels: list[str]
    cells: dict[str, dict[str, list[Measure]]]
    """The measures by row label and column label. A cell has several if the eval has more than two axes."""

    @staticmethod
    def mean(cell: list[Measure]) -> float | None:
        """Return the mean over a cell's variants, or None if any of them has no value."""
        means = [measure.estimate.mean for measure in cell if measure.estimate.mean is not None]
        if not means or len(means) < len(cell):
            return None
        return fmean(means)


def build_pivot_table(results: list[VariantSummary], query: Query) -> PivotTable | None:
    """Build the table that `rows`, `columns` and `measure` ask for. Return None if fewer than two axes vary."""
    varying_axes = [axis for axis in results[0].variant if len(_distinct_labels(results, axis)) > 1]
    axis_pairs = list(permutations(varying_axes, 2))
    if not axis_pairs:
        return None

    requested_axes = (query.get("rows", ""), query.get("columns", ""))
    row_axis, column_axis = requested_axes if requested_axes in axis_pairs else axis_pairs[0]
    available_measures = collect_measures(results[0])
    default_measure = available_measures[choose_ranking_measure(results)]
    chosen_measure = available_measures.get(query.get("measure", ""), default_measure)

    cells: dict[str, dict[str, list[Measure]]] = {}
    for result in results:
        measure = collect_measures(result).get(chosen_measure.name)
        if measure:
            row = cells.setdefault(_label(result, row_axis), {})
            row.setdefault(_label(result, column_axis), []).append(measure)
    column_labels = _distinct_labels(results, column_axis)
    return PivotTable(row_axis, column_axis, chosen_measure, axis_pairs, column_labels, cells)


def _label(result: VariantSummary, axis: str) -> str:
    return to_text(result.variant.get(axis))


def _distinct_labels(results: list[VariantSummary], axis: str) -> list[str]:
    return list(dict.fromkeys(_label(result, axis) for result in results))
