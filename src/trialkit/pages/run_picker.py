"""Picks the two runs of a comparison, and the page that lists every run to pick from."""

from itertools import islice

from trialkit.analysis.base_choice import find_run_by_reference, is_full_run
from trialkit.errors import UsageError
from trialkit.pages.history import matches_all_words
from trialkit.pages.query import ROWS_PER_PAGE, Query, get_page_number
from trialkit.pages.site import Page, Site
from trialkit.records.runs import Run


def pick_run(site: Site, reference: str, other: Run | None = None) -> Run:
    """Return the run that an id, a commit, a branch or a date stands for. `other` is the other side, if it is known."""
    try:
        run = site.get_run(reference)
    except UsageError:
        return find_run_by_reference(reference, site.history(), site.repository, other)
    if run.id == reference or not run.id.startswith(reference):  # This is a whole id, or a name such as `last`.
        return run

    # A few hexadecimal digits may also be the start of a commit, or the name of a branch.
    try:
        of_commit = find_run_by_reference(reference, site.history(), site.repository, other)
    except UsageError:
        return run
    if of_commit.id != run.id:
        raise UsageError(f'"{reference}" could be run {run.id}, or a commit or a branch: give more of the id')
    return run


def build_picker_page(site: Site, query: Query, problem: str = "") -> Page:
    """List the runs that match the search `text`, with links that make each the `base` or the `head`."""
    search_text = query.get("text", "")
    words = search_text.casefold().split()
    matching_runs = (run for run in site.history() if matches_all_words(run, words))
    page = get_page_number(query)
    start = page * ROWS_PER_PAGE
    # One extra run is read, to find out whether there is a next page.
    fetched_runs = list(islice(matching_runs, start, start + ROWS_PER_PAGE + 1))
    context = {
        "runs": fetched_runs[:ROWS_PER_PAGE],
        "page": page,
        "has_next": len(fetched_runs) > ROWS_PER_PAGE,
        "search_text": search_text,
        "base": query.get("base", ""),
        "head": query.get("head", ""),
        "problem": problem,
        "is_full_run": is_full_run,
    }
    return Page("run_picker.html", "Pick two runs", context)
