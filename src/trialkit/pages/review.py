"""The review pages: one shows a run's trials one at a time for a person to grade, and one lists that queue."""

from itertools import islice
from typing import Any, NamedTuple

from trialkit.analysis.queries import TrialFilter
from trialkit.analysis.review_queue import PROGRESS_CHOICES, Progress, QueueItem, ReviewQueue
from trialkit.analysis.sampling import hide_verdicts
from trialkit.errors import UsageError
from trialkit.pages.query import ROWS_PER_PAGE, Query, get_int, get_page_number
from trialkit.pages.site import Page, Site
from trialkit.pages.trial import build_trial_context
from trialkit.records.runs import Run
from trialkit.records.trials import TRIAL_STATUSES
from trialkit.store.added_scores import with_added_scores

_FILTER_PARAMETERS = ("score", "show", "eval", "status", "text", "blind")
"""The parameters that every link between the review pages keeps."""


class _QueueRow(NamedTuple):
    """A row in the list of the queue."""

    item: QueueItem
    output: Any


def build_review_page(site: Site, query: Query, run_id: str) -> Page:
    """Show the trial at position `at`, or else the queue's first trial from position `from` onward.

    `score`, `show`, `eval`, `status` and `text` filter the queue. `blind=no` reveals the verdicts and the variant.
    """
    queue, context = _open_queue(site, query, run_id)
    progress = _get_progress(query, default="todo")
    start = get_int(query, "from") or 0
    exact_position = get_int(query, "at")
    if exact_position is None:
        item = next(queue.iter_items(progress, start), None)
    else:
        item = next(queue.iter_items("all", exact_position), None)

    # Grading takes a trial out of some selections, and Back must still lead to it.
    progress_when_going_back: Progress = progress if progress in ("graded", "noted") else "all"
    previous_position = get_int(query, "back")
    if previous_position is None and (item or start):
        previous_position = queue.find_previous(item.position if item else start, progress_when_going_back)

    context["item"] = item
    context["previous_position"] = previous_position
    if item is None:
        context["has_skipped"] = start > 0 and next(queue.iter_items("todo"), None) is not None
    else:
        context |= _build_grading_context(site, item, context["blind"])
    return Page("review.html", f"Review of run {queue.run.id}", context)


def build_queue_page(site: Site, query: Query, run_id: str) -> Page:
    """List the queue, with the same filters as the review page."""
    queue, context = _open_queue(site, query, run_id)
    page = get_page_number(query)
    start = page * ROWS_PER_PAGE
    progress = _get_progress(query, default="all")
    # One more row than fits is read, to learn whether there is a next page.
    items = list(islice(queue.iter_items(progress), start, start + ROWS_PER_PAGE + 1))
    rows = []
    for item in items[:ROWS_PER_PAGE]:
        trial = hide_verdicts(item.trial.result().trial, queue.run.evals[item.trial.key.eval])
        rows.append(_QueueRow(item, trial.output))
    context |= {"rows": rows, "page": page, "has_next": len(items) > ROWS_PER_PAGE, "progress": progress}
    return Page("review_queue.html", f"Review queue of run {queue.run.id}", context)


def _open_queue(site: Site, query: Query, run_id: str) -> tuple[ReviewQueue, dict[str, Any]]:
    """Return the queue that a query selects, and the template variables that both pages use."""
    run = site.get_run(run_id)
    if not site.can_grade(run):
        raise UsageError("a run can be graded only in `trialkit view` or on a team server, once it has ended")
    run = with_added_scores(site.store, run)

    evals_by_score = _group_evals_by_score(site, run)
    filters = {name: query[name] for name in _FILTER_PARAMETERS if query.get(name)}
    if filters.get("score") not in evals_by_score:
        filters.pop("score", None)
    score = filters.get("score", "")
    trial_filter = TrialFilter(
        eval=[filters["eval"]] if "eval" in filters else [],
        status=[status for status in TRIAL_STATUSES if status == filters.get("status")],
        text=filters.get("text"),
    )
    queue = ReviewQueue(site.store, run, site.reviewer or "", score, trial_filter)

    eval_names = evals_by_score[score] if score else set().union(*evals_by_score.values())
    context = {
        "run": run,
        "score_names": list(evals_by_score),
        "score": score,
        "filters": filters,
        "blind": filters.get("blind") != "no",
        "graded_count": queue.count_finished(),
        "total": sum(info.trials for info in run.evals if info.name in eval_names),
    }
    return queue, context


def _get_progress(query: Query, default: Progress) -> Progress:
    return next((choice for choice in PROGRESS_CHOICES if choice == query.get("show")), default)


def _group_evals_by_score(site: Site, run: Run) -> dict[str, set[str]]:
    """Return the names of the evals that have each score. Manual scores come first."""
    evals_by_score: dict[str, set[str]] = {}
    for info in run.evals:
        for scorer in info.scorers:
            if scorer.manual:
                evals_by_score.setdefault(scorer.name, set()).add(info.name)
    for result in site.summary(run).results:
        for score in result.scores:
            evals_by_score.setdefault(score, set()).add(result.eval)
    # An imported score may have no value yet, and a scorer may have raised on every trial. Neither is in a summary.
    for info in run.evals:
        if run.imported or not any(info.name in names for names in evals_by_score.values()):
            for scorer in info.scorers:
                evals_by_score.setdefault(scorer.name, set()).add(info.name)
    return evals_by_score


def _build_grading_context(site: Site, item: QueueItem, blind: bool) -> dict[str, Any]:
    context = build_trial_context(site, item.trial)
    messages = list(context["transcript"].messages)
    if blind:
        info = item.trial.run.evals[item.trial.key.eval]
        context["trial"] = hide_verdicts(context["result"].trial, info)
        # A system prompt could reveal the variant.
        messages = [message for message in messages if message.role != "system"]
    context["messages"] = messages
    return context
