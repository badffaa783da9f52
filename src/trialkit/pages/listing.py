"""A run's trials as a table, and its cases as a heatmap."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from trialkit.analysis.queries import Found, TrialFilter, matches
from trialkit.core.briefs import Brief
from trialkit.core.cases import Case
from trialkit.core.runs import EvalInfo, Run
from trialkit.core.trials import STATUSES
from trialkit.core.values import text_of
from trialkit.pages.site import Page, Query, Site, whole_number
from trialkit.store.browsing import stored_briefs

ROWS = 50
_MOST_COLUMNS = 12
_TELLING_FIRST = ("failed", "errored", "unscored", "cancelled", "passed", "skipped")


class Cell(NamedTuple):
    """One case's repeats in one variant."""

    briefs: list[Brief]

    @property
    def passed(self) -> int:
        return sum(brief.status == "passed" for brief in self.briefs)

    @property
    def telling(self) -> Brief:
        """The repeat to look at first."""
        return min(self.briefs, key=lambda brief: _TELLING_FIRST.index(brief.status))


class Heatmap(NamedTuple):
    variants: list[dict[str, Any]]
    rows: list[tuple[Case, list[Cell]]]


def as_planned(info: EvalInfo, stored: list[Brief]) -> list[Brief]:
    """A case's repeats. One that was never stored is cancelled, and has no id."""
    known = {brief.repeat: brief for brief in stored}
    return stored if info.uneven else [known.get(repeat) or Brief("", repeat) for repeat in range(info.repeats)]


def gist(case: Case) -> str:
    """A case's first sentence-like text, which is usually its input."""
    values = [value for name, value in case.fields.items() if name.lower() != "id"]
    return text_of(min(values, key=lambda value: (not isinstance(value, str), " " not in str(value)[:200]), default=""))


def heatmap(site: Site, run: Run, eval: int, variants: list[int], positions: range) -> Heatmap:
    info = run.evals[eval]
    stored: defaultdict[tuple[int, int], list[Brief]] = defaultdict(list)
    for variant in variants:
        for place, brief in stored_briefs(site.store.db, run, eval=eval, variant=variant, positions=positions):
            stored[place.position, variant].append(brief)
    rows = [
        (site.store.cases.at(info.dataset, at), [Cell(as_planned(info, stored[at, variant])) for variant in variants])
        for at in positions
    ]
    return Heatmap([info.variants[at] for at in variants], rows)


def cases(site: Site, query: Query, id: str) -> Page:
    run = site.run(id)
    eval, page = whole_number(query, "eval", len(run.evals)) or 0, whole_number(query, "page") or 0
    info = run.evals[eval]
    positions = range(page * ROWS, min((page + 1) * ROWS, info.cases))
    grid = heatmap(site, run, eval, list(range(len(info.variants))), positions)
    context = {"run": run, "eval": eval, "page": page, "more": positions.stop < info.cases, "heatmap": grid}
    return Page("cases.html", f"Cases of run {run.id}", context)


def trials(site: Site, query: Query, id: str) -> Page:
    """A fixed copy lists all the trials that it holds, and the browser filters and sorts them."""
    run, page = site.run(id), whole_number(query, "page") or 0
    found = site.listed[run.id] if site.fixed else list(islice(_matching(site, run, query, page * ROWS), ROWS + 1))
    rows = [(each, gist(each.case()), each.result().trial) for each in (found if site.fixed else found[:ROWS])]
    scores = list(dict.fromkeys(name for tally in site.summary(run).results for name in tally.scores))
    outputs = {name: output for *_, trial in rows for name, output in trial.outputs.items() if not output.hidden}
    context = {
        "run": run,
        "rows": rows,
        "query": {key: query.get(key, "") for key in ("text", "status", "result", "cause", "sort")},
        "page": page,
        "unfinished": site.summary(run).count("cancelled"),
        "more": not site.fixed and len(found) > ROWS,
        "results": [(f"{e}.{v}", i.name, each) for e, i in enumerate(run.evals) for v, each in enumerate(i.variants)],
        "scores": scores[:_MOST_COLUMNS],
        "outputs": dict(islice(outputs.items(), _MOST_COLUMNS)),
        "unshown": scores[_MOST_COLUMNS:] + list(outputs)[_MOST_COLUMNS:],
    }
    return Page("trials.html", f"Trials of run {run.id}", context)


def _matching(site: Site, run: Run, query: Query, skip: int) -> Iterator[Found]:
    text, cause, sort = (query.get(key, "") for key in ("text", "cause", "sort"))
    result = dict(zip(("eval", "variant"), query.get("result", "").split("."), strict=False))
    key = sort.removeprefix("-")
    briefs = stored_briefs(
        site.store.db,
        run,
        status=query["status"] if query.get("status") in STATUSES else "",
        eval=whole_number(result, "eval"),
        variant=whole_number(result, "variant"),
        order_by=["scores", key.removeprefix("score:")] if key.startswith("score:") else [key] * (key == "duration"),
        descending=sort.startswith("-"),
        may_hold=text,
        skip=0 if text or cause else skip,
        most=-1 if text or cause else ROWS + 1,
    )
    found = (site.found(run, *each) for each in briefs if not cause or cause in dict(each[1].faults))
    wanted = (each for each in found if not text or text == each.case_id or matches(each, TrialFilter(text=text)))
    return islice(wanted, skip if text or cause else 0, None)
