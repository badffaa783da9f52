"""The list of runs, and the page that shows one eval over time."""

from itertools import islice

from trialkit.errors import UsageError
from trialkit.pages.query import Query, get_page_number
from trialkit.pages.site import RECENT_RUNS, Page, Site
from trialkit.pages.trends import draw_trend_charts
from trialkit.records.cases import format_variant
from trialkit.records.runs import Run
from trialkit.views.measures import collect_measures

_MAX_CHARTED_MEASURES = 7


def build_history_page(site: Site, query: Query) -> Page:
    """List the runs that match the search `text`, with trend charts for the eval named by `eval`."""
    search_text = query.get("text", "")
    words = search_text.casefold().split()
    matching_runs = (run for run in site.history() if _matches_all_words(run, words))

    page = get_page_number(query)
    start = page * RECENT_RUNS
    # One extra run is read, to find out whether there is a next page.
    fetched_runs = list(islice(matching_runs, start, start + RECENT_RUNS + 1))
    runs = fetched_runs[:RECENT_RUNS]

    eval_names = list(dict.fromkeys(info.name for run in fetched_runs for info in run.evals))
    charted_eval = query.get("eval", "")
    if charted_eval not in eval_names:
        charted_eval = eval_names[0] if eval_names else ""

    context = {
        "runs": runs,
        "page": page,
        "has_next": len(fetched_runs) > RECENT_RUNS,
        "search_text": search_text,
        "eval_names": eval_names,
        "charted_eval": charted_eval,
        "charts": draw_trend_charts(site, runs, charted_eval, ["pass_rate"]),
    }
    return Page("history.html", "Runs", context)


def _matches_all_words(run: Run, words: list[str]) -> bool:
    """Search a run's id, project, branch, commit, eval names and labels. `words` must be case-folded."""
    if not words:
        return True
    parts = [run.id, run.project, format_variant(run.labels)]
    parts.extend(info.name for info in run.evals)
    if run.git:
        parts.extend([run.git.branch or "", run.git.commit or ""])
    text = " ".join(parts).casefold()
    return all(word in text for word in words)


def build_eval_page(site: Site, query: Query) -> Page:
    """Show the eval named by `name`, with its recent runs and trend charts."""
    name = query.get("name", "")
    runs = [run for run in site.recent_runs if any(info.name == name for info in run.evals)]
    if not runs:
        raise UsageError(f'none of the last {RECENT_RUNS} runs has an eval "{name}"')

    latest_run = runs[0]
    info = next(info for info in latest_run.evals if info.name == name)
    measures = {}
    for result in site.variant_results(latest_run, name):
        measures.update(collect_measures(result))
    charts = draw_trend_charts(site, runs, name, list(measures)[:_MAX_CHARTED_MEASURES])
    return Page("eval.html", name, {"info": info, "runs": runs, "charts": charts})
