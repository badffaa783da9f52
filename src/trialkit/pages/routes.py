"""Maps each URL path to the function that builds its page."""

import re
from collections.abc import Callable

from trialkit.errors import UsageError
from trialkit.pages import (
    agents,
    agreement,
    catalogs,
    comparison,
    grid,
    history,
    overview,
    review,
    run_picker,
    trial,
    trial_list,
)
from trialkit.pages.query import Query
from trialkit.pages.site import Page, Site

_ID_PATTERN = r"([\w~-]+)"

# Each function takes the site, the query, and the text that matched ID if the path has one.
_ROUTES: dict[str, Callable[..., Page]] = {
    "/": history.build_history_page,
    "/runs/ID": overview.build_overview_page,
    "/runs/ID/cases": grid.build_grid_page,
    "/runs/ID/trials": trial_list.build_trial_list_page,
    "/runs/ID/judges": agreement.build_agreement_page,
    "/runs/ID/review": review.build_review_page,
    "/runs/ID/queue": review.build_queue_page,
    "/trials/ID": trial.build_trial_page,
    "/trials/ID/all": trial.build_whole_trial_page,
    "/compare": comparison.build_comparison_page,
    "/compare/pick": run_picker.build_picker_page,
    "/leaderboard": comparison.build_leaderboard_page,
    "/evals": catalogs.build_evals_page,
    "/eval": history.build_eval_page,
    "/datasets": catalogs.build_datasets_page,
    "/datasets/ID": catalogs.build_dataset_page,
    "/agents": agents.build_agents_page,
    "/judges": catalogs.build_judges_page,
}


def build_page(site: Site, path: str, query: Query) -> Page:
    """Build the page at `path`. Raise `UsageError` if there is none."""
    for route, build in _ROUTES.items():
        match = re.fullmatch(route.replace("ID", _ID_PATTERN), path)
        if match:
            return build(site, query, *match.groups())
    raise UsageError("there is no page at this address")
