"""A run: its verdict, scoreboard, pivots, charts and failures."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import permutations
from statistics import fmean
from typing import Any, NamedTuple

from trialkit.core.runs import EvalInfo, Run
from trialkit.core.summaries import Tally, merged_causes
from trialkit.core.values import text_of
from trialkit.pages.charts import Chart, Point, scatter
from trialkit.pages.figures import Measure, label, measures, trial_cost
from trialkit.pages.listing import heatmap
from trialkit.pages.site import Page, Query, Site

_MOST_CAUSES = 20
_SMALL = 16  # Up to this many cases, the heatmap is on this page too.


class Pivot(NamedTuple):
    rows: str
    columns: str
    measure: Measure
    choices: list[tuple[str, str]]
    column_labels: list[str]
    cells: dict[str, dict[str, list[Measure]]]

    @staticmethod
    def mean(cell: list[Measure]) -> float | None:
        means = [each.estimate.mean for each in cell]
        return None if not means or None in means else fmean(mean or 0 for mean in means)


def overview(site: Site, query: Query, id: str) -> Page:
    run = site.run(id)
    summary = site.summary(run)
    filters = dict.fromkeys(setting for tally in summary.results for setting in _settings(tally))
    wanted = query["only"] if query.get("only") in filters else ""
    evals = []
    for index, info in enumerate(run.evals):
        tallies = list(enumerate(tally for tally in summary.results if tally.eval == info.name))
        shown = [(at, tally) for at, tally in tallies if not wanted or wanted in _settings(tally)]
        if shown:
            evals.append(_eval(site, run, index, info, shown, query))
    narrowing = [each for each in filters if any(each not in _settings(tally) for tally in summary.results)]
    narrowing.sort(key=lambda each: each.partition("=")[0])
    context = {"run": run, "summary": summary, "evals": evals, "only": wanted}
    context["filters"] = narrowing if len(summary.results) > 2 and len(narrowing) <= 24 else []
    return Page("run.html", f"Run {run.id}", context)


def _settings(tally: Tally) -> list[str]:
    return [f"{axis}={text_of(value)}" for axis, value in tally.variant.items() if value is not None]


def _eval(
    site: Site, run: Run, index: int, info: EvalInfo, shown: list[tuple[int, Tally]], query: Query
) -> dict[str, Any]:
    tallies = [tally for _, tally in shown]
    ranked = sorted(shown, key=lambda each: -(each[1].pass_rate.mean or 0))
    small = info.cases <= _SMALL and len(shown) > 1
    return {
        "index": index,
        "info": info,
        "results": [(at, tally, list(measures(tally).values())) for at, tally in ranked],
        "pivot": _pivot(tallies, query),
        "charts": list(_trade_offs(tallies)),
        "tokens": [(label(tally), parts) for tally in tallies if any((parts := _token_mix(tally)).values())],
        "causes": merged_causes(tallies)[:_MOST_CAUSES],
        "heatmap": heatmap(site, run, index, [at for at, _ in shown], range(info.cases)) if small else None,
    }


def _pivot(tallies: list[Tally], query: Query) -> Pivot | None:
    axes = [axis for axis in tallies[0].variant if len({text_of(t.variant.get(axis)) for t in tallies}) > 1]
    if not (choices := list(permutations(axes, 2))):
        return None
    asked = (query.get("rows", ""), query.get("columns", ""))
    (rows, columns), known = asked if asked in choices else choices[0], measures(tallies[0])
    measure = known.get(query.get("measure", ""), known["pass_rate"])
    cells: defaultdict[str, defaultdict[str, list[Measure]]] = defaultdict(lambda: defaultdict(list))
    for tally in tallies:
        if each := measures(tally).get(measure.name):
            cells[text_of(tally.variant.get(rows))][text_of(tally.variant.get(columns))].append(each)
    labels = list(dict.fromkeys(text_of(tally.variant.get(columns)) for tally in tallies))
    return Pivot(rows, columns, measure, choices, labels, {row: dict(cell) for row, cell in cells.items()})


def _trade_offs(tallies: list[Tally]) -> Iterator[Chart]:
    """Quality against what it takes, and cost against time and steps."""
    names = [label(tally) for tally in sorted(tallies, key=lambda each: -(each.pass_rate.mean or 0))]
    times, timed = [tally.duration for tally in tallies], "seconds for a trial"
    if all("agent" in tally.variant and "seconds" in tally.metrics for tally in tallies):
        # A benchmark's trial also holds its set-up and its tests, which may take longer than the agent.
        times, timed = [tally.metrics["seconds"].mean for tally in tallies], "the agent's own seconds"
    figures = {
        "cost": ([trial_cost(tally) for tally in tallies], "dollars for a trial", "$.3~g"),
        "time": (times, timed, ".3~g"),
        "steps": ([t.metrics["steps"].mean if "steps" in t.metrics else None for t in tallies], "steps", ".3~g"),
    }
    for name, (values, title, format) in figures.items():
        rated = [(x, t, t.pass_rate) for x, t in zip(values, tallies, strict=True) if x is not None]
        points = [Point(label(t), x, rate.mean, rate.low, rate.high) for x, t, rate in rated if rate.mean is not None]
        if len(points) > 1 and (name != "time" or max(point.x for point in points) >= 0.01):
            yield scatter(f"Pass rate against {name}", points, title, format, ".0%", names)
    for name in ("time", "steps"):
        both = zip(tallies, figures[name][0], figures["cost"][0], strict=True)
        if len(points := [Point(label(t), x, cost) for t, x, cost in both if x is not None and cost is not None]) > 1:
            yield scatter(f"Cost against {name}", points, *figures[name][1:], "$.3~g", names)


def _token_mix(tally: Tally) -> dict[str, int]:
    usage = tally.usage
    reasoning = min(usage.reasoning_tokens, usage.output_tokens)
    return {
        "input": max(0, usage.input_tokens - usage.cache_read_tokens - usage.cache_write_tokens),
        "cache read": usage.cache_read_tokens,
        "cache write": usage.cache_write_tokens,
        "output": usage.output_tokens - reasoning,
        "reasoning": reasoning,
    }
