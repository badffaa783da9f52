"""Works out how much of a budget is already spent when a run starts or resumes.

One budget covers a whole command: every project's run, both sides of `--base`, and all their resumes.
"""

import os
from itertools import chain

from trialkit.models.limits.spending import Charge, Spending, SpendingLog
from trialkit.records.runs import Run
from trialkit.store.database import Store
from trialkit.values.text import pluralize


def spending_so_far(store: Store, run: Run, allowance_for_others: float = 0.0) -> Spending:
    """What this run, and those that share its budget, have spent. The caller must hold the run's lock.

    If the run's own budget is lower than the shared one, the difference is `allowance_for_others`: the dollars that the
    other runs can spend without leaving less for this one.
    """
    spending, unlogged_usd = _read_spending(store, run)
    if unlogged_usd:
        # Later charges must add to this amount, so it has to be in the log too.
        log = SpendingLog(store.runs.folder(run.id))
        log.append(Charge(f"earlier-{os.urandom(4).hex()}", usd=unlogged_usd))

    others = Spending()
    for other_id in run.shares_budget_with:
        other = store.runs.find(other_id)
        if other is not None:  # Otherwise that run has not started yet, or has been deleted.
            other_spending, _ = _read_spending(store, other)
            others.add(other_spending)
    others.usd = max(0.0, round(others.usd - allowance_for_others, 12))
    spending.add(others)
    return spending


def uncounted_calls_warning(calls: int) -> str:
    return f"--budget does not count {pluralize(calls, 'earlier model call')}, whose cost is not known"


def _read_spending(store: Store, run: Run) -> tuple[Spending, float]:
    """Return a run's spending, and the dollars of it that are not in its log because it then had no budget."""
    log = SpendingLog(store.runs.folder(run.id))
    stored = _spending_in_trials(store, run)
    if not log.path.exists():
        return stored, stored.usd
    spending = log.read()
    unlogged_usd = max(0.0, round(stored.usd - spending.usd, 12))
    spending.usd += unlogged_usd
    return spending, unlogged_usd


def _spending_in_trials(store: Store, run: Run) -> Spending:
    run_ids = [run.id]
    if run.base:
        run_ids.append(run.base.run)

    spending = Spending()
    for run_id in run_ids:
        for _, trial in chain(store.trials.iter_summaries(run_id), store.trials.iter_summaries(run_id, "confirmation")):
            for spend in trial.spend.values():
                if spend.cost.usd is None:
                    spending.unknown_calls += spend.usage.calls - spend.usage.cached_calls
                else:
                    spending.usd += spend.cost.usd
    return spending
