"""The page that lists a run's trials in a table that can be searched, filtered and sorted."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from trialkit.analysis.queries import FoundTrial, TrialFilter, search_stored_trials
from trialkit.pages.filters import preview_case
from trialkit.pages.query import ROWS_PER_PAGE, Query, get_int, get_page_number
from trialkit.pages.site import Page, Site
from trialkit.records.runs import Run
from trialkit.records.trials import TRIAL_STATUSES, GradedTrial

_MAX_COLUMNS = 12  # This applies separately to scores and to recorded outputs.
_FILTER_PARAMETERS = ("text", "status", "result", "cause", "sort")


class _TrialRow(NamedTuple):
    """A row in the table."""

    found: FoundTrial
    input_preview: str
    result: GradedTrial


class _VariantOption(NamedTuple):
    """An option in the menu that filters by eval and variant."""

    value: str
    """The indexes of the eval and the variant, such as `0.2`."""
    eval_name: str
    variant: dict[str, Any]


def build_trial_list_page(site: Site, query: Query, run_id: str) -> Page:
    run = site.get_run(run_id)
    summary = site.summary(run)
    page = get_page_number(query)
    if site.is_static:
        # An export lists all the trials that it includes, and app.js filters and sorts them in the browser.
        trials = site.exported_trials[run.id]
        has_next = False
    else:
        # One extra trial is read, to find out whether there is a next page.
        fetched = list(_search_trials(site, run, query, offset=page * ROWS_PER_PAGE, limit=ROWS_PER_PAGE + 1))
        trials = fetched[:ROWS_PER_PAGE]
        has_next = len(fetched) > ROWS_PER_PAGE

    rows = [_TrialRow(found, preview_case(found.case()), found.result()) for found in trials]
    score_names = list(dict.fromkeys(name for result in summary.results for name in result.scores))
    outputs = {}
    for row in rows:
        for name, output in row.result.trial.outputs.items():
            if not output.hidden:
                outputs[name] = output

    context = {
        "run": run,
        "rows": rows,
        "query": {key: query.get(key, "") for key in _FILTER_PARAMETERS},
        "page": page,
        "has_next": has_next,
        "unfinished_count": summary.count("cancelled"),
        "variant_options": list(_variant_options(run)),
        "score_columns": score_names[:_MAX_COLUMNS],
        "output_columns": dict(islice(outputs.items(), _MAX_COLUMNS)),
        "omitted_columns": score_names[_MAX_COLUMNS:] + list(outputs)[_MAX_COLUMNS:],
    }
    return Page("trials.html", f"Trials of run {run.id}", context)


def _variant_options(run: Run) -> Iterator[_VariantOption]:
    for eval_index, info in enumerate(run.evals):
        for variant_index, variant in enumerate(info.variants):
            yield _VariantOption(f"{eval_index}.{variant_index}", info.name, variant)


def _search_trials(site: Site, run: Run, query: Query, offset: int, limit: int) -> Iterator[FoundTrial]:
    """Return up to `limit` of the trials that match the query, after skipping `offset` of them."""
    sort = query.get("sort", "")
    statuses = [status for status in TRIAL_STATUSES if status == query.get("status")]
    indexes = dict(zip(("eval", "variant"), query.get("result", "").split("."), strict=False))
    return search_stored_trials(
        site.store,
        run,
        TrialFilter(status=statuses, text=query.get("text")),
        eval=get_int(indexes, "eval"),
        variant=get_int(indexes, "variant"),
        cause=query.get("cause", ""),
        order_by=_parse_sort_key(sort.removeprefix("-")),
        descending=sort.startswith("-"),
        offset=offset,
        limit=limit,
    )


def _parse_sort_key(key: str) -> list[str]:
    """Convert `duration` or `score:NAME` to the store's sort path. Any other key leaves the trials in run order."""
    if key.startswith("score:"):
        return ["scores", key.removeprefix("score:")]
    if key == "duration":
        return ["duration"]
    return []
