"""History: the runs, and each eval over time."""

from collections import Counter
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


def _part(run: Run) -> str | None:
    """The flags that chose the run's cases, or None where no other run would choose the same."""
    chosen = run.selection
    if chosen.failed or chosen.case or chosen.input or run.stopped_early:
        return None
    flags = {"tag": chosen.tag, "limit": chosen.limit, "sample": chosen.sample, "seed": chosen.sample and chosen.seed}
    return " ".join(f"--{name} {value}" for name, value in flags.items() if value)


def trends(site: Site, runs: list[Run], eval: str, names: list[str]) -> list[Chart]:
    """Of finished results on the same choice of cases: any other would show a change where there is none.

    That is all the cases or, with fewer than two such runs, the commonest choice.
    """
    finished = [
        (part, run.started, tally)
        for run in runs
        if (part := _part(run)) is not None
        for tally in site.summary(run).results
        if tally.eval == eval and not tally.counts["cancelled"]
    ]
    parts = Counter(part for part, _ in dict.fromkeys(each[:2] for each in finished))
    charted = "" if parts[""] > 1 else max(parts, key=parts.__getitem__, default="")
    results = [(time, tally) for part, time, tally in finished if part == charted]
    times = {time for time, _ in results}
    datasets = {info.dataset for run in runs for info in run.evals if run.started in times and info.name == eval}
    note = f", with {charted}" * bool(charted) + " (the cases differ)" * (len(datasets) > 1)
    return [chart._replace(title=chart.title + note) for chart in _charts(results, names)]


def _charts(results: list[tuple[float, Tally]], names: list[str]) -> list[Chart]:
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
