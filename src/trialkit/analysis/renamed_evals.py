"""Keeps a renamed eval from passing as a new one.

Evals are paired by name, so a renamed eval looks like one that was removed and another that was added. A new eval has
no baseline, and its failures do not fail a comparison. A rename could therefore hide any regression. Nothing shows for
certain whether an eval was renamed, since its file, code and cases may have changed too, so any removal counts.
"""

from collections.abc import Collection

from msgspec.structs import replace

from trialkit.errors import quote_names
from trialkit.records.comparisons import Comparison
from trialkit.records.runs import Run
from trialkit.store.database import Store


def check_renamed_evals(comparison: Comparison, base_evals: Collection[str], store: Store, head: Run) -> Comparison:
    """Turn a pass into no verdict if head removed one of `base_evals`, and has a new eval that does not pass."""
    head_evals = {info.name for info in head.evals}.union(head.unselected or ())
    removed = sorted(set(base_evals) - head_evals)
    if not removed or not comparison.new_evals:
        return comparison

    reasons = [
        f"{name}: it is new and does not pass every case, and head removed {quote_names(removed, 5)}. If that is a "
        "rename, it could hide a regression. Keep the old name with @tk.eval(name=...), or give the new eval a "
        "fail_under."
        for name in _failing_evals_without_threshold(comparison.new_evals, store, head)
    ]
    if not reasons:
        return comparison
    comparison = replace(comparison, reasons=[*comparison.reasons, *reasons])
    if comparison.status != "passed":
        return comparison
    verdict = comparison.verdict if comparison.verdict == "worse" else "inconclusive"
    return replace(comparison, status="incomplete", verdict=verdict)


def _failing_evals_without_threshold(names: Collection[str], store: Store, run: Run) -> list[str]:
    """An eval with a `fail_under` is left out, because that threshold already gates it."""
    failing = set()
    for key, trial in store.trials.iter_summaries(run.id):
        info = run.evals[key.eval]
        if info.name in names and not info.fail_under and trial.status not in ("passed", "unscored"):
            failing.add(info.name)
    return sorted(failing)
