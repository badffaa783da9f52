"""The ways in which a search stops early. After any of them it can be resumed."""

from msgspec.structs import replace

from trialkit.errors import UsageError
from trialkit.records.runs import Run
from trialkit.runs.project import Project


class SearchStopped(Exception):
    """The search cannot go on for now, for example because a provider is down. There is no verdict."""


def charge_budget(project: Project, spent_usd: float) -> Project:
    """Return the project with what is left of its budget."""
    budget = project.settings.budget
    if budget is None:
        return project
    return project._replace(settings=replace(project.settings, budget=max(0.0, budget - spent_usd)))


def raise_if_stopped(run: Run, budget: float | None, spent_usd: float) -> None:
    """Raise if one of a search's runs ended early. `budget` and `spent_usd` are those of the whole search."""
    if run.state == "interrupted":
        raise KeyboardInterrupt
    if not run.stopped:
        return
    if budget is not None and round(spent_usd, 12) >= budget:
        # The run's own message has only the part of the budget that was left when it started.
        raise SearchStopped(f"the budget of ${budget:g} is spent (${spent_usd:.6g}): resume with a larger --budget")
    raise SearchStopped(run.stopped)


def without_run_advice(error: UsageError) -> UsageError:
    """Drop the last line of a halted run's error, which says to resume the run. It is the search that is resumed."""
    message, _, _ = str(error).partition("\nThen carry on with: trialkit run")
    return UsageError(message)
