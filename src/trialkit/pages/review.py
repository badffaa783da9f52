"""The queue for manual grades, and how judges agree with them."""

from collections.abc import Iterator
from itertools import islice

from trialkit.analysis.agreement import Agreement, agreements
from trialkit.analysis.manual import given, scorer_of
from trialkit.analysis.queries import Found, TrialFilter
from trialkit.analysis.sampling import gradable, in_turn, unjudged
from trialkit.core.errors import UsageError
from trialkit.core.runs import Run
from trialkit.pages.site import Page, Query, Site, whole_number
from trialkit.pages.trial import contents
from trialkit.store.browsing import manual_grades


def queue(site: Site, query: Query, id: str) -> Page:
    """`at` shows the trial with that turn, and `from` the first from there on that has no manual grade."""
    run = site.run(id)
    if not site.editable or run.state == "running":
        raise UsageError("a run is graded in `trialkit view`, once it has ended")
    scores = [(scorer.name, info.name) for info in run.evals for scorer in info.scorers if scorer.manual]
    scores += [(name, tally.eval) for tally in site.summary(run).results for name in tally.scores]
    names = list(dict.fromkeys(name for name, _ in scores))
    score = query["score"] if query.get("score") in names else next(iter(names), "")
    evals = [eval for name, eval in scores if name == score]
    done = {trial for _, trial, grade in manual_grades(site.store.db, run.id) if grade.measure == score}

    def offered(start: int, but: set[str]) -> Iterator[tuple[int, Found]]:
        order = (each for each in in_turn(site.store, run, TrialFilter(eval=evals)) if score not in each.brief.skipped)
        for at, each in islice(enumerate(order), start, None) if evals else ():
            if each.brief.id not in but and score in gradable(each.result()):
                yield at, each

    total = sum(info.trials for info in run.evals if info.name in evals)
    start, exact = whole_number(query, "from") or 0, whole_number(query, "at", total)
    turn = next(offered(start, done) if exact is None else offered(exact, set()), None) if start < total else None
    blind = query.get("blind") != "no"
    context = {"run": run, "names": names, "score": score, "blind": blind, "done": len(done), "total": total}
    if turn is None:
        context |= {"found": None, "skipped": bool(start) and any(offered(0, done))}
    else:
        context |= {"at": turn[0], "back": whole_number(query, "back")} | _shown(site, turn[1], score, blind)
    return Page("review.html", f"Review of run {run.id}", context)


def _shown(site: Site, found: Found, score: str, blind: bool) -> dict[str, object]:
    shown, info = contents(site, found), found.run.evals[found.place.eval]
    result = shown["result"]
    return shown | {
        "mine": given(result).get(score),
        "about": scorer_of(info, gradable(result)[score]),
        "trial": unjudged(result.trial, info) if blind else result.trial,
        # A system prompt may tell the variant.
        "messages": [each for each in shown["transcript"].messages if not (blind and each.role == "system")],
    }


def measured(site: Site, run: Run) -> list[tuple[str | None, Agreement]]:
    """Each computed score against its overrides (None), and against each manual score."""
    manual = dict.fromkeys(scorer.name for info in run.evals for scorer in info.scorers if scorer.manual)
    return site.kept(
        "agreement", lambda: [(by, each) for by in (None, *manual) for each in agreements(site.store, run, [], by)], run
    )


def agreement(site: Site, query: Query, id: str) -> Page:
    run = site.run(id)
    return Page("agreement.html", f"Judges of run {run.id}", {"run": run, "measured": measured(site, run)})
