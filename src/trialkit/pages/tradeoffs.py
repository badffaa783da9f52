"""Scatter plots of the trade-offs among an eval's variants: pass rate, cost, time and steps."""

from typing import NamedTuple

from trialkit.pages.charts import DOLLAR_FORMAT, NUMBER_FORMAT, PERCENT_FORMAT, Chart, Point, draw_scatter_plot
from trialkit.records.run_summaries import VariantSummary
from trialkit.views.measures import (
    choose_ranking_measure,
    collect_measures,
    cost_per_trial,
    sort_best_first,
    variant_label,
)
from trialkit.views.numbers import format_measure_name

_MIN_CHARTED_SECONDS = 0.01


class _Axis(NamedTuple):
    """A quantity for the x-axis. `values` has one item for each variant, which is None if it was not measured."""

    name: str
    title: str
    format: str
    values: list[float | None]


def draw_tradeoff_charts(results: list[VariantSummary]) -> list[Chart]:
    """Plot quality against cost, time and steps, and cost against time and steps. A plot needs two points."""
    measure = choose_ranking_measure(results)
    series_names = [variant_label(result) for result in sort_best_first(results)]
    cost = _Axis("cost", "dollars per trial", DOLLAR_FORMAT, [cost_per_trial(result) for result in results])
    time = _build_time_axis(results)
    steps = _Axis("steps", "steps", NUMBER_FORMAT, [_metric_mean(result, "steps") for result in results])

    charts = []
    for axis in (cost, time, steps):
        points = _quality_points(results, measure, axis)
        if len(points) < 2:
            continue
        if axis is time and max(point.x for point in points) < _MIN_CHARTED_SECONDS:
            continue
        title = f"{format_measure_name(measure).capitalize()} against {axis.name}"
        charts.append(draw_scatter_plot(title, points, axis.title, axis.format, PERCENT_FORMAT, series_names))

    for axis in (time, steps):
        points = _cost_points(results, axis)
        if len(points) < 2:
            continue
        title = f"Cost against {axis.name}"
        charts.append(draw_scatter_plot(title, points, axis.title, axis.format, DOLLAR_FORMAT, series_names))
    return charts


def _build_time_axis(results: list[VariantSummary]) -> _Axis:
    is_benchmark = all("agent" in result.variant and "seconds" in result.metrics for result in results)
    if is_benchmark:
        # A benchmark's trial also includes its set-up and its tests, which may take longer than the agent.
        agent_seconds = [_metric_mean(result, "seconds") for result in results]
        return _Axis("time", "the agent's own seconds", NUMBER_FORMAT, agent_seconds)
    return _Axis("time", "seconds per trial", NUMBER_FORMAT, [result.duration for result in results])


def _metric_mean(result: VariantSummary, name: str) -> float | None:
    return result.metrics[name].mean if name in result.metrics else None


def _quality_points(results: list[VariantSummary], measure: str, axis: _Axis) -> list[Point]:
    points = []
    for result, x in zip(results, axis.values, strict=True):
        rate = collect_measures(result)[measure].estimate
        if x is not None and rate.mean is not None:
            points.append(Point(variant_label(result), x, rate.mean, rate.low, rate.high))
    return points


def _cost_points(results: list[VariantSummary], axis: _Axis) -> list[Point]:
    points = []
    for result, x in zip(results, axis.values, strict=True):
        cost = cost_per_trial(result)
        if x is not None and cost is not None:
            points.append(Point(variant_label(result), x, cost))
    return points
