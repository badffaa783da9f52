"""The review queue: a page that shows a run's trials one at a time, for a person to grade."""

from collections.abc import Collection, Iterator
from itertools import islice
from typing import Any, NamedTuple

from trialkit.analysis.manual_grades import find_scorer, get_manual_grades
from trialkit.analysis.queries import FoundTrial, TrialFilter
from trialkit.analysis.sampling import get_gradable_scores, hide_verdicts, iter_review_order
from trialkit.errors import UsageError
from trialkit.pages.query import Query, get_int
from trialkit.pages.site import Page, Site
from trialkit.pages.trial import build_trial_context
from trialkit.records.runs import Run
from trialkit.store.grade_queries import find_manual_grades


class _QueueItem(NamedTuple):
    """A trial and its position in the queue."""

    position: int
    trial: FoundTrial


class _ReviewQueue(NamedTuple):
    """The trials of a run that can be given one score."""

    site: Site
    run: Run
    score: str
    eval_names: list[str]

    def next_item(self, start: int, exclude: Collection[str] = ()) -> _QueueItem | None:
        """Return the first gradable trial at or after position `start` whose id is not in `exclude`."""
        for position, trial in islice(enumerate(self._trials()), start, None):
            if trial.summary.id not in exclude and self.score in get_gradable_scores(trial.result()):
                return _QueueItem(position, trial)
        return None

    def _trials(self) -> Iterator[FoundTrial]:
        if not self.eval_names:  # An empty filter would match every eval.
            return
        for trial in iter_review_order(self.site.store, self.run, TrialFilter(eval=self.eval_names)):
            if self.score not in trial.summary.skipped:
                yield trial


def build_review_page(site: Site, query: Query, run_id: str) -> Page:
    """Show the trial at position `at`, or else the first ungraded trial from position `from` onward.

    The other parameters are `score`, the score to grade; `back`, the position that the Back button leads to; and
    `blind=no`, which reveals the computed verdict and the variant.
    """
    run = site.get_run(run_id)
    if not site.editable or run.state == "running":
        raise UsageError("a run can be graded only in `trialkit view`, once it has ended")

    evals_by_score = _group_evals_by_score(site, run)
    score = query.get("score")
    if score is None or score not in evals_by_score:
        score = next(iter(evals_by_score), "")
    queue = _ReviewQueue(site, run, score, evals_by_score.get(score, []))
    total = sum(info.trials for info in run.evals if info.name in queue.eval_names)
    graded = {trial_id for _, trial_id, grade in find_manual_grades(site.store.db, run.id) if grade.measure == score}

    start = get_int(query, "from") or 0
    exact_position = get_int(query, "at", below=total)
    if start >= total:
        item = None
    elif exact_position is not None:
        item = queue.next_item(exact_position)
    else:
        item = queue.next_item(start, exclude=graded)

    blind = query.get("blind") != "no"
    context: dict[str, Any] = {
        "run": run,
        "score_names": list(evals_by_score),
        "score": score,
        "blind": blind,
        "graded_count": len(graded),
        "total": total,
    }
    if item is None:
        context["found"] = None
        context["has_skipped"] = start > 0 and queue.next_item(0, exclude=graded) is not None
    else:
        back = get_int(query, "back")
        context["position"] = item.position
        context["previous_position"] = item.position - 1 if back is None else back
        context |= _build_grading_context(site, item.trial, score, blind)
    return Page("review.html", f"Review of run {run.id}", context)


def _group_evals_by_score(site: Site, run: Run) -> dict[str, list[str]]:
    """Return the names of the evals that have each score. Manual scores come first, so that one is the default."""
    evals_by_score: dict[str, list[str]] = {}
    for info in run.evals:
        for scorer in info.scorers:
            if scorer.manual:
                evals_by_score.setdefault(scorer.name, []).append(info.name)
    for result in site.summary(run).results:
        for score in result.scores:
            evals_by_score.setdefault(score, []).append(result.eval)
    return evals_by_score


def _build_grading_context(site: Site, found: FoundTrial, score: str, blind: bool) -> dict[str, Any]:
    context = build_trial_context(site, found)
    info = found.run.evals[found.key.eval]
    result = context["result"]
    context["manual_grade"] = get_manual_grades(result).get(score)
    context["scorer"] = find_scorer(info, get_gradable_scores(result)[score])

    messages = list(context["transcript"].messages)
    if blind:
        context["trial"] = hide_verdicts(result.trial, info)
        # A system prompt could reveal the variant.
        messages = [message for message in messages if message.role != "system"]
    context["messages"] = messages
    return context
