"""The built-in measures: the cost, tokens and duration of a trial. For all three, lower is better."""

from collections.abc import Collection, Iterable

from trialkit.records.run_summaries import VariantSummary
from trialkit.records.trial_summaries import TrialSummary
from trialkit.records.usage import Spend

RESOURCE_UNITS = {"cost": "USD", "tokens": "", "duration": "s"}
"""The unit of each resource, by the name that `--gate` takes."""

DURATION_NOISE_SECONDS = 0.005
"""Two runs of the same code often differ by this much in every case, because the machine's load differs."""

_NO_SPEND = Spend()


def read_resource(trial: TrialSummary, resource: str, variant: VariantSummary) -> float | None:
    """Return how much of a resource one of a variant's trials used, or None if that is unknown."""
    app_errored = trial.status == "errored" and trial.error != "scorer"
    if app_errored or trial.status in ("cancelled", "skipped"):
        return None  # A trial that stops early uses less, which is no saving.
    spend = _app_spend(trial)
    if resource == "duration":
        # A replayed call takes no time, so the trial says nothing about how long the app takes.
        was_replayed = spend.usage.cached_calls or trial.replayed_function
        return None if was_replayed else trial.duration

    if any(cause == "timed out" for cause, _ in trial.failure_causes):
        return None
    if variant.usage.calls == 0:
        return None  # The app's calls may be out of sight, as in another process.
    if spend.usage.calls == 0:
        return None if spend.unread_calls else 0.0
    if resource == "cost":
        return spend.first_cost.usd
    if spend.uncounted_calls:
        return None
    return spend.usage.input_tokens + spend.usage.output_tokens


def _app_spend(trial: TrialSummary) -> Spend:
    """Leave out judges and simulated users, as a run's summary does."""
    spend = trial.spend.get("system", _NO_SPEND)
    if "setup" in trial.spend:
        return spend + trial.spend["setup"]
    return spend


def list_resources(own_measures: Collection[str]) -> list[str]:
    """Return the resources whose names are free. An eval's own score or metric takes precedence."""
    return [resource for resource in RESOURCE_UNITS if resource not in own_measures]


def explain_unknown_resource(resource: str, variants: Iterable[VariantSummary]) -> str:
    """Return the likeliest reason why some trials have no value of a resource, with its fix."""
    for variant in variants:
        if resource == "duration":
            if variant.usage.cached_calls:
                return "Model calls were replayed from the cache, which takes no time. Run both sides with --cache off."
        elif variant.unread_calls or variant.uncounted_calls:
            return 'A model call could not be read. Give its figures with tk.span(name, kind="model", ...).'
        elif variant.usage.calls == 0:
            return "One side made no model call that trialkit saw. For calls from another process, use tk.gateway."
        elif resource == "cost" and variant.first_cost.usd is None:
            return "A model has no price. Give its alias `prices` in the config and run again, or use --gate tokens."
    if resource == "duration":
        return (
            "Some trials replayed a tk.cached call, errored, were skipped or did not run. "
            "A replay takes no time, so run both sides with --cache off. `trialkit trials` lists the trials."
        )
    return "Some trials errored, timed out, were skipped or did not run. `trialkit trials` lists them."
