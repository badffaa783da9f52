"""Each view's address."""

import re
from collections.abc import Callable

from trialkit.core.errors import UsageError
from trialkit.pages import catalogues, comparison, history, listing, overview, review, trial
from trialkit.pages.site import Page, Query, Site

_ROUTES: dict[str, Callable[..., Page]] = {
    "/": history.history,
    "/runs/ID": overview.overview,
    "/runs/ID/cases": listing.cases,
    "/runs/ID/trials": listing.trials,
    "/runs/ID/judges": review.agreement,
    "/runs/ID/review": review.queue,
    "/trials/ID": trial.trial,
    "/compare": comparison.comparison,
    "/evals": catalogues.evals,
    "/eval": history.one_eval,
    "/datasets": catalogues.datasets,
    "/datasets/ID": catalogues.dataset,
    "/agents": catalogues.agents,
    "/judges": catalogues.judges,
}


def page_at(site: Site, path: str, query: Query) -> Page:
    """Raises UsageError where there is none."""
    for pattern, view in _ROUTES.items():
        if match := re.fullmatch(pattern.replace("ID", r"([\w~-]+)"), path):
            return view(site, query, *match.groups())
    raise UsageError("there is no page at this address")
