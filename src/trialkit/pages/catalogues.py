"""Evals, datasets, agents and judges, as recent runs recorded them."""

from collections.abc import Iterator
from typing import Any

from trialkit.core.errors import UsageError
from trialkit.core.runs import EvalInfo, Run
from trialkit.core.summaries import Tally
from trialkit.core.values import canonical, text_of
from trialkit.pages.listing import ROWS
from trialkit.pages.review import measured
from trialkit.pages.site import RECENT, Page, Query, Site, whole_number
from trialkit.store.browsing import stored_briefs


def _results(site: Site, run: Run, info: EvalInfo) -> list[Tally]:
    return [tally for tally in site.summary(run).results if tally.eval == info.name]


def _latest(site: Site) -> Iterator[tuple[Run, int, EvalInfo]]:
    """Each eval, in the last run that had it."""
    seen = set()
    for run in site.recent:
        for index, info in enumerate(run.evals):
            if (run.project, info.name) not in seen:
                seen.add((run.project, info.name))
                yield run, index, info


def evals(site: Site, query: Query) -> Page:
    rows = [(run, info, _results(site, run, info)) for run, _, info in _latest(site)]
    return Page("evals.html", "Evals", {"rows": rows})


def datasets(site: Site, query: Query) -> Page:
    uses: dict[str, list[tuple[Run, EvalInfo]]] = {}
    for run in site.recent:
        for info in run.evals:
            uses.setdefault(info.dataset, []).append((run, info))
    return Page("datasets.html", "Datasets", {"uses": uses})


def dataset(site: Site, query: Query, key: str) -> Page:
    used = next(((run, info) for run in site.recent for info in run.evals if info.dataset == key), None)
    if not used:
        raise UsageError(f"none of the last {RECENT} runs used this dataset")
    (run, info), page = used, whole_number(query, "page") or 0
    cases = [site.store.cases.at(key, at) for at in range(page * ROWS, min((page + 1) * ROWS, info.cases))]
    fields = [name for name in dict.fromkeys(name for case in cases for name in case.fields) if name != "id"]
    context = {"run": run, "info": info, "cases": cases, "fields": fields[:8], "page": page}
    return Page("dataset.html", f"Cases of {info.name}", context | {"more": (page + 1) * ROWS < info.cases})


def agents(site: Site, query: Query) -> Page:
    """An agent is an `agent` axis's value, or whatever a variant's first trial held a conversation with."""
    rows: dict[str, dict[str, Any]] = {}
    for run, index, info in _latest(site):
        for at, tally in enumerate(_results(site, run, info)):
            first = next(stored_briefs(site.store.db, run, eval=index, variant=at), None)
            result = first and site.store.trials.get(first[1].id)
            talk = next((span for span in result.trial.spans if span.kind == "conversation"), None) if result else None
            if talk or "agent" in tally.variant:
                about = {key: (talk.attributes if talk else {}).get(key) for key in ("version", "runtime")}
                about["name"] = talk.name if talk else text_of(tally.variant["agent"])
                rows.setdefault(canonical(about), about | {"results": []})["results"].append((run, tally))
    return Page("agents.html", "Agents", {"agents": list(rows.values())})


def _score_name(measure: str) -> str:
    """Less its cell of a grading matrix."""
    return measure.partition("[")[0]


def judges(site: Site, query: Query) -> Page:
    rows = []
    for run, _, info in _latest(site):
        tallies = _results(site, run, info)
        overrides = [each for against, each in measured(site, run) if against is None and each.eval == info.name]
        scorers = []
        for scorer in info.scorers:
            errors = sum(s.errors for t in tallies for name, s in t.scores.items() if _score_name(name) == scorer.name)
            own = [each for each in overrides if _score_name(each.measure) == scorer.name]
            scorers.append((scorer, errors, sum(each.agreed for each in own), sum(each.n for each in own)))
        if scorers:
            rows.append((run, info, sum(tally.judges.usage.calls for tally in tallies), scorers))
    return Page("judges.html", "Judges", {"rows": rows})
