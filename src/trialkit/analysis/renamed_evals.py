"""Keeps a renamed eval from passing as a new one.

Evals are paired by name, so a renamed eval looks like one that was removed and another that was added. A new eval has
no baseline, and its failures do not fail a comparison. A rename could therefore hide any regression. A new eval is
taken for a possible rename of a removed one if they are in the same file, or if their datasets share a case id.
"""

from collections.abc import Iterator
from typing import NamedTuple

from msgspec.structs import replace

from trialkit.analysis.baseline_evidence import BaselineEvidence
from trialkit.errors import quote_names
from trialkit.records.comparisons import Comparison
from trialkit.records.runs import EvalInfo, Run
from trialkit.store.database import Store


class RemovedEval(NamedTuple):
    """An eval that base has and head lacks."""

    name: str
    file: str | None
    """None if the file was not recorded."""
    case_ids: set[str]


def find_removed_evals(base_store: Store, base: Run, head: Run, evidence: BaselineEvidence) -> list[RemovedEval]:
    """Return the evals that head lacks. `run --base` does not run those, so they are only in its evidence."""
    head_names = {info.name for info in head.evals}.union(head.unselected or ())
    removed = {}
    for name, case_ids in evidence.lost_cases.items():
        if name not in head_names:
            removed[name] = RemovedEval(name, evidence.base_eval_files.get(name), set(case_ids))
    for info in base.evals:
        if info.name not in head_names:
            stored_ids = {case_id for case_id, _ in base_store.cases.digests(info.dataset)}
            removed[info.name] = RemovedEval(info.name, info.file, stored_ids)
    return list(removed.values())


def check_renamed_evals(comparison: Comparison, removed: list[RemovedEval], store: Store, head: Run) -> Comparison:
    """Turn a pass into no verdict if head has a new eval that does not pass, and may be one of `removed`."""
    if not removed or not comparison.new_evals:
        return comparison
    reasons = list(_explain_possible_renames(comparison.new_evals, removed, store, head))
    if not reasons:
        return comparison
    comparison = replace(comparison, reasons=[*comparison.reasons, *reasons])
    if comparison.status != "passed":
        return comparison
    verdict = comparison.verdict if comparison.verdict == "worse" else "inconclusive"
    return replace(comparison, status="incomplete", verdict=verdict)


def _explain_possible_renames(
    new_evals: list[str], removed: list[RemovedEval], store: Store, head: Run
) -> Iterator[str]:
    for info in _find_failing_evals_without_threshold(new_evals, store, head):
        # Every eval without a dataset has the same single case, with no fields. Sharing that one means nothing.
        case_ids = {case.id for case in store.cases.iter_cases(info.dataset) if case.fields}
        old_names = [old.name for old in removed if old.file == info.file or old.case_ids & case_ids]
        if old_names:
            yield (
                f"{info.name}: it is new and does not pass every case, and head removed "
                f"{quote_names(sorted(old_names), 5)}, which had the same file or some of the same case ids. "
                "If that is a rename, it could hide a regression. Keep the old name with @tk.eval(name=...), or give "
                "the new eval a fail_under."
            )


def _find_failing_evals_without_threshold(names: list[str], store: Store, run: Run) -> list[EvalInfo]:
    """An eval with a `fail_under` is left out, because that threshold already gates it."""
    failing = set()
    for key, trial in store.trials.iter_summaries(run.id):
        if trial.status not in ("passed", "unscored"):
            failing.add(run.evals[key.eval].name)
    return [info for info in run.evals if info.name in names and info.name in failing and not info.fail_under]
