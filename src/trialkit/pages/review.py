"""The queue for manual grades, and how judges agree with them."""

from pathlib import Path

from msgspec.structs import replace

from trialkit.analysis.agreement import Agreement, agreements
from trialkit.analysis.manual import computed, given, scorer_of
from trialkit.analysis.queries import TrialFilter, find_trials
from trialkit.analysis.sampling import gradable, turn
from trialkit.core.errors import UsageError
from trialkit.core.runs import Run
from trialkit.pages.site import Page, Query, Site, whole_number
from trialkit.pages.trial import contents
from trialkit.store.browsing import manual_grades

_orders: dict[tuple[Path, str, float | None], list[str]] = {}


def _order(site: Site, run: Run) -> list[str]:
    """The trials that have an output, in the random order that `trialkit sample` draws them in."""
    key = (site.store.root, run.id, run.finished)
    if key not in _orders:
        found = (each for each in find_trials(site.store, run, TrialFilter()) if each.brief.output)
        _orders.clear()
        _orders[key] = [id for _, id in sorted((turn(each), each.brief.id) for each in found)]
    return _orders[key]


def queue(site: Site, query: Query, id: str) -> Page:
    run = site.run(id)
    if not site.editable or run.state == "running":
        raise UsageError("a run is graded in `trialkit view`, once it has ended")
    results = site.summary(run).results
    manual = [scorer.name for info in run.evals for scorer in info.scorers if scorer.manual]
    names = list(dict.fromkeys([*manual, *(name for tally in results for name in tally.scores)]))
    score = query["score"] if query.get("score") in names else next(iter(names), "")
    done, order = manual_grades(site.store.db, run.id, score.partition("[")[0]), _order(site, run)
    start, exact = whole_number(query, "from") or 0, whole_number(query, "at", len(order))
    context = {"run": run, "names": names, "score": score, "blind": query.get("blind") != "no", "found": None}
    context |= {"done": done, "total": len(order)}
    for at in range(start, len(order)) if exact is None else [exact]:
        found = site.trial(order[at])
        result = found.result()
        if (target := gradable(result).get(score)) and (exact is not None or score not in given(result)):
            kind = scorer_of(run.evals[found.place.eval], target).manual
            context |= contents(site, found) | {"at": at, "kind": kind, "mine": given(result).get(score)}
            context |= {"judged": computed(result).get(score), "about": scorer_of(run.evals[found.place.eval], target)}
            own = {name: output for name, output in result.trial.outputs.items() if not output.derived}
            context["unjudged"] = replace(result.trial, outputs=own)  # What a scorer recorded may give it away.
            break
    return Page("review.html", f"Review of run {run.id}", context | {"back": whole_number(query, "back")})


def agreement(site: Site, query: Query, id: str) -> Page:
    run = site.run(id)
    measured: list[tuple[str | None, Agreement]] = []
    if manual_grades(site.store.db, run.id):
        for against in [None, *dict.fromkeys(s.name for info in run.evals for s in info.scorers if s.manual)]:
            measured += [
                (against, each) for each in agreements(find_trials(site.store, run, TrialFilter()), [], against)
            ]
    return Page("agreement.html", f"Judges of run {run.id}", {"run": run, "measured": measured})
