"""History: the runs, and each eval over time."""

from itertools import islice

from trialkit.core.cases import variant_text
from trialkit.core.errors import UsageError
from trialkit.core.runs import Run
from trialkit.core.summaries import Tally
from trialkit.formats.report import measure_text
from trialkit.pages.charts import Chart, Point, over_time
from trialkit.pages.figures import label, measures, trial_cost
from trialkit.pages.site import RECENT, Page, Query, Site, whole_number


def history(site: Site, query: Query) -> Page:
    words, page = query.get("text", "").casefold().split(), whole_number(query, "page") or 0
    matching = (run for run in site.history() if all(word in _searched(run) for word in words))
    runs = list(islice(matching, page * RECENT, (page + 1) * RECENT + 1))
    names = list(dict.fromkeys(info.name for run in runs for info in run.evals))
    charted = query["eval"] if query.get("eval") in names else next(iter(names), "")
    context = {"runs": runs[:RECENT], "more": len(runs) > RECENT, "page": page, "text": query.get("text", "")}
    charts = trends(site, runs[:RECENT], charted, ["pass_rate"])
    return Page("history.html", "Runs", context | {"names": names, "charted": charted, "charts": charts})


def _searched(run: Run) -> str:
    git = [run.git.branch or "", run.git.commit or ""] if run.git else []
    return " ".join([run.id, run.project, *git, *(i.name for i in run.evals), variant_text(run.labels)]).casefold()


def one_eval(site: Site, query: Query) -> Page:
    name = query.get("name", "")
    runs = [run for run in site.recent if any(info.name == name for info in run.evals)]
    if not runs:
        raise UsageError(f'none of the last {RECENT} runs has an eval "{name}"')
    info = next(info for info in runs[0].evals if info.name == name)
    names = list(dict.fromkeys(m for t in site.summary(runs[0]).results if t.eval == name for m in measures(t)))
    return Page("eval.html", name, {"info": info, "runs": runs, "charts": trends(site, runs, name, names[:7])})


def trends(site: Site, runs: list[Run], eval: str, names: list[str]) -> list[Chart]:
    """A result that lacks trials, or is of chosen cases, is left out: it would show a change where there is none."""
    results: list[tuple[float, Tally]] = [
        (run.started, tally)
        for run in runs
        if not (run.selection.failed or run.selection.case or run.selection.input)
        for tally in site.summary(run).results
        if tally.eval == eval and not tally.counts["cancelled"]
    ]
    if len({time for time, _ in results}) < 2:
        return []
    charts, series = [], list(dict.fromkeys(label(tally) for _, tally in results))
    for name in names:
        found = [(time, tally, each) for time, tally in results if (each := measures(tally).get(name))]
        points = [Point(label(t), x, e.mean, e.low, e.high) for x, t, m in found if (e := m.estimate).mean is not None]
        if points:
            measure = found[0][2]
            charts.append(
                over_time(
                    "Pass rate" if name == "pass_rate" else measure_text(name, measure.unit),
                    points,
                    ".0%" if measure.kind == "rate" else "~g",
                    series,
                )
            )
    costs = [Point(label(tally), time, cost) for time, tally in results if (cost := trial_cost(tally)) is not None]
    seconds = [Point(label(tally), time, tally.duration) for time, tally in results if tally.duration is not None]
    others = (("Cost of a trial", costs, "$.3~g"), ("Seconds for a trial", seconds, ".3~g"))
    return charts + [over_time(*each, series) for each in others if each[1]]
