"""A run's Cases tab: a grid with a row for each case and a column for each variant, which shows outputs and scores."""

from collections.abc import Sequence
from itertools import islice
from typing import Any, NamedTuple

from trialkit.analysis.queries import join_failure_causes
from trialkit.pages.folding import Segment, fold_middle, format_trial_output
from trialkit.pages.grid_filters import (
    GridFilter,
    Matches,
    RowOutcome,
    find_matches,
    iter_row_outcomes,
    parse_grid_filter,
)
from trialkit.pages.heatmap import HeatmapCell, fill_missing_repeats
from trialkit.pages.memo import memoize
from trialkit.pages.query import ROWS_PER_PAGE, Query, get_int, get_page_number, page_range
from trialkit.pages.site import Page, Site
from trialkit.records.cases import Case
from trialkit.records.runs import Run
from trialkit.records.scores import Grade
from trialkit.records.spans import CLOSED_EARLY
from trialkit.records.trials import GradedTrial
from trialkit.store.trial_queries import query_summaries

MAX_EXPORTED_CELLS = 6000
MAX_OUTPUT_CHARACTERS = 10_000
MAX_EXPORTED_OUTPUT_CHARACTERS = 1000


class GridCell(NamedTuple):
    """One case in one variant. The fields after `results` describe the repeat that a reader should look at first."""

    results: HeatmapCell
    output: Sequence[Segment] = ()
    grades: Sequence[Grade] = ()
    problems: Sequence[str] = ()
    """Why the trial did not pass, and the errors of its model calls."""


class GridRow(NamedTuple):
    """A case, with a cell for each variant."""

    case: Case
    cells: list[GridCell]


def build_grid_page(site: Site, query: Query, run_id: str) -> Page:
    """Show the grid of the eval whose index is `eval`. The other parameters are `page` and those of `GridFilter`."""
    run = site.get_run(run_id)
    if not run.evals:
        return Page("message.html", "No cases", {"message": f"run {run.id} has no evals, and so no cases"})
    eval_index = get_int(query, "eval", below=len(run.evals)) or 0
    info = run.evals[eval_index]
    wanted = parse_grid_filter(query, info)
    page = get_page_number(query)

    outcomes: list[RowOutcome] = []
    shown: Sequence[int]
    if site.is_static:
        # An export has all of its rows on one page, and grid.js filters them by their outcomes.
        shown = range(min(info.cases, MAX_EXPORTED_CELLS // len(info.variants)))
        matches = Matches(shown, is_complete=True)
        outcomes = [outcome for _, outcome in islice(iter_row_outcomes(site.store, run, eval_index), len(shown))]
    else:
        needed = info.cases if query.get("count") == "all" else (page + 1) * ROWS_PER_PAGE
        matches = _find_matches(site, run, eval_index, wanted, needed)
        shown = [matches.positions[index] for index in page_range(page, len(matches.positions))]

    context: dict[str, Any] = {
        "run": run,
        "eval_index": eval_index,
        "info": info,
        "results": site.variant_results(run, info.name),
        "rows": [build_grid_row(site, run, eval_index, position) for position in shown],
        "outcomes": outcomes,
        "wanted": wanted,
        "matches": matches,
        "page": page,
        "has_next": page * ROWS_PER_PAGE + len(shown) < len(matches.positions),
        "link_query": {"eval": eval_index or None, **wanted._asdict(), "count": query.get("count")},
    }
    return Page("cases.html", f"Cases of run {run.id}", context)


def _find_matches(site: Site, run: Run, eval_index: int, wanted: GridFilter, needed: int) -> Matches:
    if not wanted.is_set:
        return Matches(range(run.evals[eval_index].cases), is_complete=True)
    name = ("grid", eval_index, wanted, needed)
    return memoize(site.store, name, lambda: find_matches(site.store, run, eval_index, wanted, needed), [run])


def build_grid_row(site: Site, run: Run, eval_index: int, position: int) -> GridRow:
    info = run.evals[eval_index]
    only_this_case = range(position, position + 1)
    cells = []
    for variant in range(len(info.variants)):
        stored = query_summaries(site.store.db, run, eval=eval_index, variant=variant, positions=only_this_case)
        repeats = fill_missing_repeats(info, [summary for _, summary in stored])
        cells.append(_build_cell(site, HeatmapCell(repeats)))
    return GridRow(site.store.cases.get_at(info.dataset, position), cells)


def _build_cell(site: Site, results: HeatmapCell) -> GridCell:
    trial_id = results.linked_trial_id
    result = site.store.trials.get(trial_id) if trial_id else None
    if result is None:
        return GridCell(results)
    max_characters = MAX_EXPORTED_OUTPUT_CHARACTERS if site.is_static else MAX_OUTPUT_CHARACTERS
    output = fold_middle(format_trial_output(result.trial.output), max_characters)
    return GridCell(results, output, list(result.effective_grades.values()), _list_problems(result))


def _list_problems(result: GradedTrial) -> list[str]:
    # A failed score with no reason says no more than the score itself does.
    causes = [
        (cause, detail)
        for cause, detail in result.iter_failure_causes()
        if detail or not cause.startswith("score failed")
    ]
    problems = [join_failure_causes([cause]) for cause in causes]

    # An app may catch a provider's error, such as a 401, and still return an output.
    trial = result.trial
    call_errors = [
        span.error for span in trial.spans if span.kind == "model" and span.attempt == trial.attempt and span.error
    ]
    last_error = call_errors[-1] if call_errors else None
    if last_error and last_error != CLOSED_EARLY and not result.error:
        problems.append(f"a model call failed: {last_error}")
    return problems
