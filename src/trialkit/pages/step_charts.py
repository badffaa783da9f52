"""Charts of how a benchmark's attempts grow, step by step, in context size and in cost. A step is one model call."""

import math
from collections.abc import Iterator
from functools import partial
from itertools import zip_longest
from statistics import median
from typing import NamedTuple

from trialkit.pages.charts import DOLLAR_FORMAT, MAX_SERIES, TOKEN_FORMAT, Chart, Point, draw_step_chart
from trialkit.pages.memo import memoize
from trialkit.pages.site import Site
from trialkit.records.run_summaries import VariantSummary
from trialkit.records.runs import Run
from trialkit.records.trials import Trial
from trialkit.store.trial_queries import query_summaries
from trialkit.views.measures import variant_label

MAX_CHARTED_ATTEMPTS = 200
"""The most attempts that are read for one variant. Each holds a whole conversation, so reading it is slow."""


class StepMedians(NamedTuple):
    """A variant's medians at step 1, 2 and so on. Each is over the attempts that reached the step and have a value."""

    context_tokens: list[float | None]
    cumulative_cost: list[float | None]


def draw_step_charts(site: Site, run: Run, eval_index: int, results: dict[int, VariantSummary]) -> list[Chart]:
    """Draw a line for each of `results`, which are keyed by variant index and ordered as the legend should be."""
    context_points: list[Point] = []
    cost_points: list[Point] = []
    for variant_index, result in list(results.items())[:MAX_SERIES]:
        if not result.usage.calls:
            continue
        compute = partial(compute_step_medians, site, run, eval_index, variant_index)
        medians = memoize(site.store, ("steps", eval_index, variant_index), compute, [run])
        context_points.extend(_to_points(variant_label(result), medians.context_tokens))
        cost_points.extend(_to_points(variant_label(result), medians.cumulative_cost))

    series_names = [variant_label(result) for result in results.values()]
    charts = []
    if context_points:
        charts.append(draw_step_chart("Median context size by step", context_points, TOKEN_FORMAT, series_names))
    if cost_points:
        charts.append(draw_step_chart("Median cumulative cost by step", cost_points, DOLLAR_FORMAT, series_names))
    return charts


def compute_step_medians(site: Site, run: Run, eval_index: int, variant_index: int) -> StepMedians:
    stored = query_summaries(site.store.db, run, eval=eval_index, variant=variant_index)
    trial_ids = [summary.id for _, summary in stored]
    stride = max(1, math.ceil(len(trial_ids) / MAX_CHARTED_ATTEMPTS))

    contexts = []
    costs = []
    for trial_id in trial_ids[::stride]:
        result = site.store.trials.get(trial_id)
        if result:
            steps = list(_measure_steps(result.trial))
            contexts.append([context for context, _ in steps])
            costs.append([cost for _, cost in steps])
    return StepMedians(_median_by_step(contexts), _median_by_step(costs))


def _measure_steps(trial: Trial) -> Iterator[tuple[float | None, float | None]]:
    """Yield the context size and the cost so far, for each of the agent's answered calls. None means unknown."""
    total_cost: float | None = 0.0
    for span in trial.spans:
        call = span.call
        if call is None or not call.usage.calls or span.purpose != "system" or span.attempt != trial.attempt:
            continue
        if total_cost is None or call.cost.usd is None:
            total_cost = None
        else:
            total_cost += call.cost.usd
        context_tokens = call.usage.input_tokens + call.usage.output_tokens
        yield context_tokens or None, total_cost


def _median_by_step(attempts: list[list[float | None]]) -> list[float | None]:
    medians = []
    for values in zip_longest(*attempts):
        known = [value for value in values if value is not None]
        medians.append(median(known) if known else None)
    return medians


def _to_points(series: str, values: list[float | None]) -> list[Point]:
    return [Point(series, step, value) for step, value in enumerate(values, start=1) if value is not None]
