"""The page that lists agents, each with its results in every run that used it."""

from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

from trialkit.pages.query import Query, get_page_number
from trialkit.pages.site import RECENT_RUNS, Page, Site
from trialkit.records.run_summaries import VariantSummary
from trialkit.records.runs import Run
from trialkit.store.trial_queries import query_summaries
from trialkit.values.jsonable import canonical_json, to_text


class _Agent(NamedTuple):
    """What tells one agent from another."""

    name: str
    version: Any = None
    runtime: Any = None


class _Use(NamedTuple):
    """One variant of one eval in one run."""

    run: Run
    eval_index: int
    variant_index: int
    result: VariantSummary


def build_agents_page(site: Site, query: Query) -> Page:
    """Each page covers as many runs as a page of the history does."""
    page = get_page_number(query)
    start = page * RECENT_RUNS
    # One extra run is read, to find out whether there is a next page.
    runs = list(islice(site.history(), start, start + RECENT_RUNS + 1))

    agents: dict[str, tuple[_Agent, list[_Use]]] = {}
    for use in _iter_uses(site, runs[:RECENT_RUNS]):
        agent = _find_agent(site, use)
        if agent:
            _, uses = agents.setdefault(canonical_json(list(agent)), (agent, []))
            uses.append(use)
    context = {"agents": list(agents.values()), "page": page, "has_next": len(runs) > RECENT_RUNS}
    return Page("agents.html", "Agents", context)


def _iter_uses(site: Site, runs: list[Run]) -> Iterator[_Use]:
    for run in runs:
        results = site.summary(run).results
        for eval_index, info in enumerate(run.evals):
            for variant_index, result in enumerate(result for result in results if result.eval == info.name):
                yield _Use(run, eval_index, variant_index, result)


def _find_agent(site: Site, use: _Use) -> _Agent | None:
    """A variant's agent is what its first trial had a conversation with, or else its `agent` axis."""
    first_trials = query_summaries(site.store.db, use.run, eval=use.eval_index, variant=use.variant_index, limit=1)
    for _, summary in first_trials:
        result = site.store.trials.get(summary.id)
        for span in result.trial.spans if result else ():
            if span.kind == "conversation":
                return _Agent(span.name, span.attributes.get("version"), span.attributes.get("runtime"))
    if "agent" in use.result.variant:
        return _Agent(to_text(use.result.variant["agent"]))
    return None
