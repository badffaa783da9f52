"""Presents a variant's pass rate, scores, aggregates and metrics in one shape, for tables and charts."""

from collections.abc import Sequence
from typing import NamedTuple

from trialkit.records.cases import format_variant
from trialkit.records.comparisons import MeasureKind
from trialkit.records.run_summaries import Estimate, VariantSummary
from trialkit.records.stop_reasons import SUBMITTED


class Measure(NamedTuple):
    """One number that was measured for a variant, with its confidence interval."""

    name: str
    kind: MeasureKind
    estimate: Estimate
    unit: str = ""


def list_measures(result: VariantSummary) -> list[Measure]:
    """Return every measure of a variant, starting with the pass rate."""
    measures = [Measure("pass_rate", "rate", result.pass_rate)]
    for name, score in result.scores.items():
        measures.append(Measure(name, "rate" if score.binary else "score", score))
    for name, aggregate in result.aggregates.items():
        measures.append(Measure(name, "aggregate", aggregate))
    for name, metric in result.metrics.items():
        measures.append(Measure(name, "metric", metric, metric.unit))
    return measures


def collect_measures(result: VariantSummary) -> dict[str, Measure]:
    """Return every measure of a variant by name. If two have the same name, the first is kept."""
    measures: dict[str, Measure] = {}
    for measure in list_measures(result):
        measures.setdefault(measure.name, measure)
    return measures


def is_benchmark(result: VariantSummary) -> bool:
    """Return whether the result is from `trialkit bench`, whose eval always has this name and this axis."""
    return result.eval == "bench" and "agent" in result.variant


def choose_ranking_measure(results: Sequence[VariantSummary]) -> str:
    """Return the measure that ranks an eval's variants: usually the pass rate.

    A benchmark with no tests is ranked by the score `submitted`, the share of attempts that handed in their work.
    """
    has_verdicts = any(result.counts["passed"] or result.counts["failed"] for result in results)
    has_unscored = any(result.counts["unscored"] for result in results)
    has_submitted = all(is_benchmark(result) and SUBMITTED in result.scores for result in results)
    if has_submitted and has_unscored and not has_verdicts:
        return SUBMITTED
    return "pass_rate"


def sort_best_first(results: Sequence[VariantSummary]) -> list[VariantSummary]:
    measure = choose_ranking_measure(results)
    return sorted(results, key=lambda result: collect_measures(result)[measure].estimate.mean or 0, reverse=True)


def variant_label(result: VariantSummary) -> str:
    """Return the variant's axis values, or the eval's name if it has no axes."""
    return format_variant(result.variant) or result.eval


def cost_per_trial(result: VariantSummary) -> float | None:
    """Return the mean dollar cost of the trials that ran. A replayed call counts at the price of the original call."""
    trials_run = result.trials - result.counts["cancelled"] - result.counts["skipped"]
    if trials_run == 0 or result.first_cost.usd is None:
        return None
    return result.first_cost.usd / trials_run
