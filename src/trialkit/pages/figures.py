"""A result's measures, in the one shape that tables and charts take."""

from collections.abc import Iterator
from typing import NamedTuple

from trialkit.core.cases import variant_text
from trialkit.core.comparisons import Kind
from trialkit.core.summaries import Estimate, Tally


class Measure(NamedTuple):
    name: str
    kind: Kind
    estimate: Estimate
    unit: str = ""


def measures(tally: Tally) -> dict[str, Measure]:
    def each() -> Iterator[Measure]:
        yield Measure("pass_rate", "rate", tally.pass_rate)
        yield from (Measure(name, "rate" if score.binary else "score", score) for name, score in tally.scores.items())
        yield from (Measure(name, "aggregate", estimate) for name, estimate in tally.aggregates.items())
        yield from (Measure(name, "metric", metric, metric.unit) for name, metric in tally.metrics.items())

    return {measure.name: measure for measure in each()}


def label(tally: Tally) -> str:
    return variant_text(tally.variant) or tally.eval


def trial_cost(tally: Tally) -> float | None:
    """Dollars for a trial that ran, at the price that its calls had when they were made."""
    ran = tally.trials - tally.counts["cancelled"] - tally.counts["skipped"]
    return tally.first_cost.usd / ran if ran and tally.first_cost.usd is not None else None
