"""The list of runs, and the page that shows one eval over time."""

from itertools import islice
from typing import NamedTuple

from trialkit.analysis.base_choice import local_date
from trialkit.errors import UsageError
from trialkit.pages.query import Query, get_page_number
from trialkit.pages.site import RECENT_RUNS, Page, Site
from trialkit.pages.trends import draw_trend_charts
from trialkit.records.cases import format_variant
from trialkit.records.runs import Run
from trialkit.views.measures import collect_measures

_MAX_CHARTED_MEASURES = 7


class _ProjectEval(NamedTuple):
    """Two projects may each have an eval of the same name, and those have nothing to do with each other."""

    project: str
    name: str

    @property
    def label(self) -> str:
        return f"{self.project}: {self.name}" if self.project else self.name


def build_history_page(site: Site, query: Query) -> Page:
    """List the runs that match the search `text`, with trend charts for the eval named by `eval` and `project`."""
    search_text = query.get("text", "")
    words = search_text.casefold().split()
    matching_runs = (run for run in site.history() if matches_all_words(run, words))

    page = get_page_number(query)
    start = page * RECENT_RUNS
    # One extra run is read, to find out whether there is a next page.
    fetched_runs = list(islice(matching_runs, start, start + RECENT_RUNS + 1))
    runs = fetched_runs[:RECENT_RUNS]

    evals = list(dict.fromkeys(_ProjectEval(run.project, info.name) for run in runs for info in run.evals))
    charted_eval = _ProjectEval(query.get("project", ""), query.get("eval", ""))
    if evals and charted_eval not in evals:
        charted_eval = evals[0]
    charted_runs = [run for run in runs if run.project == charted_eval.project]

    context = {
        "runs": runs,
        "page": page,
        "has_next": len(fetched_runs) > RECENT_RUNS,
        "search_text": search_text,
        "evals": evals,
        "charted_eval": charted_eval,
        "charts": draw_trend_charts(site, charted_runs, charted_eval.name, ["pass_rate"]),
    }
    return Page("history.html", "Runs", context)


def matches_all_words(run: Run, words: list[str]) -> bool:
    """Search a run's id, date, project, branch, commit, eval names and labels. `words` must be case-folded."""
    if not words:
        return True
    parts = [run.id, str(local_date(run)), run.project, format_variant(run.labels)]
    parts.extend(info.name for info in run.evals)
    if run.git:
        parts.extend([run.git.branch or "", run.git.commit or ""])
    text = " ".join(parts).casefold()
    return all(word in text for word in words)


def build_eval_page(site: Site, query: Query) -> Page:
    """Show the eval named by `name` and `project`, with its recent runs and trend charts."""
    name = query.get("name", "")
    runs = _find_runs_of_eval(site, name, query.get("project", ""))
    if not runs and "project" not in query:
        runs = _find_runs_of_eval(site, name, project=None)
    if not runs:
        raise UsageError(f'no run has an eval "{name}"')
    project = runs[0].project
    if any(run.project != project for run in runs):
        raise UsageError(f'several projects have an eval "{name}". Choose one on the Evals page.')

    latest_run = runs[0]
    info = next(info for info in latest_run.evals if info.name == name)
    measures = {}
    for result in site.variant_results(latest_run, name):
        measures.update(collect_measures(result))
    charts = draw_trend_charts(site, runs, name, list(measures)[:_MAX_CHARTED_MEASURES])
    context = {"info": info, "project": project, "runs": runs, "charts": charts}
    return Page("eval.html", _ProjectEval(project, name).label, context)


def _find_runs_of_eval(site: Site, name: str, project: str | None) -> list[Run]:
    """Return the recent runs of an eval or, if there are none, its older ones. A `project` of None matches any."""

    def has_eval(run: Run) -> bool:
        return project in (None, run.project) and any(info.name == name for info in run.evals)

    return list(filter(has_eval, site.recent_runs)) or list(islice(filter(has_eval, site.history()), RECENT_RUNS))
