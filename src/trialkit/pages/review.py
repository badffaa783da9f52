"""The queue for manual grades, and how judges agree with them."""

from msgspec.structs import replace

from trialkit.analysis.agreement import Agreement, agreements
from trialkit.analysis.manual import given, scorer_of
from trialkit.analysis.queries import TrialFilter, find_trials
from trialkit.analysis.sampling import gradable, turn
from trialkit.core.errors import UsageError
from trialkit.core.runs import EvalInfo, Run
from trialkit.core.trials import Trial
from trialkit.pages.site import Page, Query, Site, whole_number
from trialkit.pages.trial import contents
from trialkit.store.browsing import manual_grades


def score_name(measure: str) -> str:
    """Less its cell of a grading matrix."""
    return measure.partition("[")[0]


def _order(site: Site, run: Run, score: str, evals: set[str]) -> list[str]:
    """The trials that can be given the score, in the random order that `trialkit sample` draws them in."""
    found = (each for each in find_trials(site.store, run, TrialFilter()) if each.eval in evals)
    open_ = (each for each in found if each.brief.output and score not in each.brief.skipped)
    return [id for _, id in sorted((turn(each), each.brief.id) for each in open_)]


def _unjudged(trial: Trial, info: EvalInfo) -> Trial:
    """Less what scorers recorded, and what a benchmark's verifier found."""
    own = {name: output for name, output in trial.outputs.items() if not output.derived}
    verified = info.sandbox and isinstance(trial.output, dict) and "verifier" in trial.output
    return replace(trial, outputs=own, output={"summary": trial.output.get("summary")} if verified else trial.output)


def queue(site: Site, query: Query, id: str) -> Page:
    run = site.run(id)
    if not site.editable or run.state == "running":
        raise UsageError("a run is graded in `trialkit view`, once it has ended")
    summary = site.summary(run)
    scores = [(scorer.name, info.name) for info in run.evals for scorer in info.scorers if scorer.manual]
    scores += [(name, tally.eval) for tally in summary.results for name in tally.scores]
    names = list(dict.fromkeys(name for name, _ in scores))
    score = query["score"] if query.get("score") in names else next(iter(names), "")
    evals = {eval for name, eval in scores if name == score}
    unfinished = (summary.count("cancelled"),)  # A grade does not change the order.
    order = site.kept(("order", score), lambda: _order(site, run, score, evals), run, version=unfinished)
    start, exact = whole_number(query, "from") or 0, whole_number(query, "at", len(order))
    blind = query.get("blind") != "no"
    context = {"run": run, "names": names, "score": score, "blind": blind, "found": None, "total": len(order)}
    context["done"] = sum(grade.measure == score for *_, grade in manual_grades(site.store.db, run.id))
    for at in range(start, len(order)) if exact is None else [exact]:
        found = site.trial(order[at])
        result = found.result()
        if (target := gradable(result).get(score)) and (exact is not None or score not in given(result)):
            shown = contents(site, found)
            context |= shown | {"at": at, "mine": given(result).get(score), "messages": shown["transcript"].messages}
            context["about"] = scorer_of(run.evals[found.place.eval], target)
            if blind:  # A system prompt may tell the variant.
                context["trial"] = _unjudged(result.trial, run.evals[found.place.eval])
                context["messages"] = [each for each in shown["transcript"].messages if each.role != "system"]
            break
    return Page("review.html", f"Review of run {run.id}", context | {"back": whole_number(query, "back")})


def measured(site: Site, run: Run) -> list[tuple[str | None, Agreement]]:
    """Each computed score against its overrides (None), and against each manual score."""

    def make() -> list[tuple[str | None, Agreement]]:
        return [
            (against, each)
            for against in [None, *dict.fromkeys(s.name for info in run.evals for s in info.scorers if s.manual)]
            for each in agreements(find_trials(site.store, run, TrialFilter()), [], against)
        ]

    return site.kept("agreement", make, run) if any(manual_grades(site.store.db, run.id)) else []


def agreement(site: Site, query: Query, id: str) -> Page:
    run = site.run(id)
    return Page("agreement.html", f"Judges of run {run.id}", {"run": run, "measured": measured(site, run)})
