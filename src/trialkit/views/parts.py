"""The table that sets the development and the held-out part of a run's results side by side."""

from collections.abc import Iterable

from trialkit.records.comparisons import MeasureKind
from trialkit.records.run_summaries import Estimate, PartSummary, VariantSummary
from trialkit.views.numbers import format_interval, format_measure_name, format_number
from trialkit.views.run_summary import format_result_title
from trialkit.views.sections import Section

PARTS_TITLE = "Development and held-out cases"


def build_parts_section(results: Iterable[VariantSummary]) -> Section:
    """Return the pass rate, and each score that is not a pass or a fail, in each part. Without parts it is empty."""
    rows = []
    for result in results:
        title = format_result_title(result)
        graded_scores = [name for name, score in result.scores.items() if not score.binary]
        for part in result.parts:
            rows.append([title, *_build_cells(part, "pass_rate", "rate", part.pass_rate)])
            title = ""  # Only a variant's first row names it.
        for name in graded_scores:
            for part in result.parts:
                rows.append(["", *_build_cells(part, name, "score", part.scores.get(name, Estimate()))])
    return Section(PARTS_TITLE, headers=["eval", "measure", "part", "cases", "mean", "95% interval"], rows=rows)


def _build_cells(part: PartSummary, measure: str, kind: MeasureKind, estimate: Estimate) -> list[str]:
    mean = format_number(estimate.mean, kind)
    interval = format_interval(estimate.low, estimate.high, kind)
    return [format_measure_name(measure), part.part, f"{estimate.n:,}", mean, interval]
