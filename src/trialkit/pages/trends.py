"""Charts of an eval's results over time."""

from collections import defaultdict
from typing import NamedTuple

from trialkit.pages.charts import DOLLAR_FORMAT, NUMBER_FORMAT, PERCENT_FORMAT, Chart, Point, draw_line_chart
from trialkit.pages.site import Site
from trialkit.records.run_summaries import VariantSummary
from trialkit.records.runs import Run
from trialkit.views.measures import collect_measures, cost_per_trial, variant_label
from trialkit.views.numbers import format_measure_name

_ALL_CASES = ""  # The selection flags of a run that selected every case.


class _Observation(NamedTuple):
    """One variant's result in one run, with the time at which the run started."""

    time: float
    result: VariantSummary


def draw_trend_charts(site: Site, runs: list[Run], eval_name: str, measure_names: list[str]) -> list[Chart]:
    """Draw a chart for each measure, and for the cost and duration of a trial.

    Only finished results that selected the same cases are drawn, because any other would show a change where there is
    none. These are the runs of all the cases or, if there are fewer than two, the runs of the most common selection.
    """
    by_selection = _group_by_selection(site, runs, eval_name)
    run_counts = {flags: _count_runs(observations) for flags, observations in by_selection.items()}
    if run_counts.get(_ALL_CASES, 0) > 1:
        selection = _ALL_CASES
    else:
        selection = max(run_counts, key=lambda flags: run_counts[flags], default=_ALL_CASES)
    if run_counts.get(selection, 0) < 2:
        return []
    observations = by_selection[selection]

    title_suffix = ""
    if selection != _ALL_CASES:
        title_suffix += f", with {selection}"
    if _datasets_differ(runs, observations, eval_name):
        title_suffix += " (the cases differ)"
    charts = _draw_charts(observations, measure_names)
    return [chart._replace(title=chart.title + title_suffix) for chart in charts]


def _group_by_selection(site: Site, runs: list[Run], eval_name: str) -> dict[str, list[_Observation]]:
    """Group an eval's finished results by the flags that selected their cases."""
    by_selection = defaultdict(list)
    for run in runs:
        flags = _selection_flags(run)
        if flags is None:
            continue
        for result in site.variant_results(run, eval_name):
            if not result.counts["cancelled"]:
                by_selection[flags].append(_Observation(run.started, result))
    return by_selection


def _selection_flags(run: Run) -> str | None:
    """Return the flags that selected the run's cases, or None if no other run would select the same ones."""
    selection = run.selection
    if selection.failed or selection.case or selection.input or run.stopped_early:
        return None
    flags = {"part": selection.part, "tag": selection.tag, "limit": selection.limit, "sample": selection.sample}
    if selection.sample:
        flags["seed"] = selection.seed
    return " ".join(f"--{name} {value}" for name, value in flags.items() if value)


def _count_runs(observations: list[_Observation]) -> int:
    return len({observation.time for observation in observations})


def _datasets_differ(runs: list[Run], observations: list[_Observation], eval_name: str) -> bool:
    times = {observation.time for observation in observations}
    datasets: set[str] = set()
    for run in runs:
        if run.started in times:
            datasets.update(info.dataset for info in run.evals if info.name == eval_name)
    return len(datasets) > 1


def _draw_charts(observations: list[_Observation], measure_names: list[str]) -> list[Chart]:
    series_names = list(dict.fromkeys(variant_label(observation.result) for observation in observations))
    charts = []
    for name in measure_names:
        chart = _draw_measure_chart(observations, name, series_names)
        if chart:
            charts.append(chart)

    cost_points = []
    duration_points = []
    for time, result in observations:
        cost = cost_per_trial(result)
        if cost is not None:
            cost_points.append(Point(variant_label(result), time, cost))
        if result.duration is not None:
            duration_points.append(Point(variant_label(result), time, result.duration))
    if cost_points:
        charts.append(draw_line_chart("Cost per trial", cost_points, DOLLAR_FORMAT, series_names))
    if duration_points:
        charts.append(draw_line_chart("Seconds per trial", duration_points, NUMBER_FORMAT, series_names))
    return charts


def _draw_measure_chart(observations: list[_Observation], name: str, series_names: list[str]) -> Chart | None:
    """Draw one measure over time. Return None if no run has a value for it."""
    measures = []
    points = []
    for time, result in observations:
        measure = collect_measures(result).get(name)
        if measure is None:
            continue
        measures.append(measure)
        estimate = measure.estimate
        if estimate.mean is not None:
            points.append(Point(variant_label(result), time, estimate.mean, estimate.low, estimate.high))
    if not points:
        return None

    newest = measures[0]
    title = "Pass rate" if name == "pass_rate" else format_measure_name(name, newest.unit)
    y_format = PERCENT_FORMAT if newest.kind == "rate" else "~g"
    return draw_line_chart(title, points, y_format, series_names)
