"""Compares two runs: a base and a head."""

from collections.abc import Iterator

from msgspec.structs import replace

from trialkit.analysis.baseline_evidence import BASELINE_EVIDENCE, BaselineEvidence, ResultKey
from trialkit.analysis.baseline_gaps import baseline_gaps
from trialkit.analysis.paired.compare_pairs import compare_pairs
from trialkit.analysis.paired.differences import PairedTest
from trialkit.analysis.paired.matching import Pair, pair_sides
from trialkit.analysis.paired.sides import Side, SideLoader, load_sides
from trialkit.analysis.paired.unknown_results import explain_unknown_results, find_run_blockers
from trialkit.analysis.paired.what_differed import describe_lost_evals, describe_run_changes
from trialkit.analysis.renamed_evals import check_renamed_evals, find_removed_evals
from trialkit.analysis.replaced_variants import explain_replaced_variants
from trialkit.analysis.summary import COMPARISON
from trialkit.config.options import decode_options
from trialkit.errors import UsageError, quote_names
from trialkit.records.comparisons import Comparison, DisplayOptions, GateOptions, UnpairedVariant
from trialkit.records.runs import Run
from trialkit.store.database import Store
from trialkit.store.decoding import DamagedStore
from trialkit.values.text import pluralize

RunInStore = tuple[Store, Run]
"""A run, with the store that holds its trials."""


def compare_runs(
    base: RunInStore,
    head: RunInStore,
    options: GateOptions,
    *,
    evidence: BaselineEvidence | None = None,
    detail: DisplayOptions | None = None,
    load: SideLoader = load_sides,
) -> Comparison:
    """Compare two runs. The two sides of a `run --base` use its stored evidence, and so compare as they did then."""
    base_store, base_run = base
    head_store, head_run = head
    if evidence is None and head_run.base and head_run.base.run == base_run.id:
        evidence = head_store.runs.get_derived(head_run.id, BASELINE_EVIDENCE, BaselineEvidence)

    base_sides = load(*base)
    head_sides = load(*head)
    pairs = pair_sides(base_sides, head_sides, removed_ids=evidence.lost_cases if evidence else {})
    if evidence is None:
        new_case_counts = {pair.eval: pair.new_count for pair in pairs}
        evidence = BaselineEvidence(gaps=baseline_gaps(base_run, head_run, new_case_counts))

    paired_sides = {side for pair in pairs for side in (pair.base, pair.head)}
    only_at_base = [side for side in base_sides if side not in paired_sides]
    only_at_head = [side for side in head_sides if side not in paired_sides]
    evals_at_base = {pair.eval for pair in pairs} | {side.info.name for side in only_at_base}
    lost_variants = [UnpairedVariant("base", side.info.name, side.variant) for side in only_at_base]
    lost_variants.extend(evidence.lost_variants)

    doubts = _explain_uncompared_evals(pairs, only_at_base, only_at_head)
    doubts.extend(explain_replaced_variants(pairs, only_at_head, lost_variants))
    doubts.extend(find_run_blockers(head_sides, "head"))
    doubts.extend(find_run_blockers([pair.base for pair in pairs], "base", as_base=True))
    if options.rules & {"worse", "regression"}:
        doubts.extend(_explain_unconfirmed_cases(pairs, evidence))
    doubts.extend(evidence.gaps.values())
    doubts.extend(evidence.doubts)
    lost = list(describe_lost_evals(only_at_base, evidence, evals_at_base))
    comparison = compare_pairs(pairs, options, detail or DisplayOptions(), evidence, lost=lost, doubts=doubts)

    new_variants = [UnpairedVariant("head", side.info.name, side.variant) for side in only_at_head]
    unpaired_evals = dict.fromkeys(side.info.name for side in only_at_head)
    notes = list(comparison.notes)
    if base_run.id == head_run.id:
        notes.append("Base and head are the same run.")
    comparison = replace(
        comparison,
        runs=[base_run.id, head_run.id],
        unpaired=lost_variants + new_variants,
        new_evals=[name for name in unpaired_evals if name not in evals_at_base and name not in evidence.gaps],
        differed=list(dict.fromkeys(describe_run_changes(base_run, head_run, pairs, evidence.changed_files))),
        notes=notes,
    )
    removed_evals = find_removed_evals(base_store, base_run, head_run, evidence)
    comparison = check_renamed_evals(comparison, removed_evals, head_store, head_run)
    return apply_evidence(comparison, evidence)


def update_stored_comparison(store: Store, head: Run) -> None:
    """Update the stored comparison of a `run --base` after its grades have changed."""
    if not head.base or not store.runs.get_derived(head.id, BASELINE_EVIDENCE, BaselineEvidence):
        return
    try:
        base = store.runs.get(head.base.run)
        options = decode_options(head.base.options, GateOptions)
        store.runs.save_derived(head.id, COMPARISON, compare_runs((store, base), (store, head), options))
    except DamagedStore:
        raise
    except UsageError:
        pass  # The base is gone or the gate's options are invalid, so the stored comparison stays as it is.


def apply_evidence(comparison: Comparison, evidence: BaselineEvidence) -> Comparison:
    """Add the evidence's notes. If it has problems, the numbers may be wrong either way, so there is no verdict."""
    comparison = replace(comparison, notes=[*comparison.notes, *evidence.notes])
    if not evidence.problems:
        return comparison
    reasons = list(evidence.problems)
    if comparison.status == "incomplete":
        reasons.extend(comparison.reasons)
    return replace(
        comparison,
        verdict="inconclusive",
        status="incomplete",
        comparisons=[replace(difference, verdict="inconclusive") for difference in comparison.comparisons],
        pooled=[replace(difference, verdict="inconclusive") for difference in comparison.pooled],
        rises=[],
        parts=[],
        reasons=reasons,
    )


def find_suspected_regressions(base: RunInStore, head: RunInStore) -> tuple[list[ResultKey], list[ResultKey]]:
    """Return the cases worth running again: those whose pass rate fell, and those where an error may hide a fall."""
    all_regressed = []
    all_hidden = []
    for pair in pair_sides(load_sides(*base), load_sides(*head), removed_ids={}):
        regressed, hidden = _find_suspects_in_pair(pair)
        all_regressed.extend(regressed)
        all_hidden.extend(hidden)
    return all_regressed, all_hidden


def _find_suspects_in_pair(pair: Pair) -> tuple[list[ResultKey], list[ResultKey]]:
    test = PairedTest(pair, "pass_rate")
    regressed = [(*pair.key, pair.case_id(index)) for index in test.find_regressions()]
    hidden = [(*pair.key, pair.case_id(index)) for index in test.find_hidden_regressions()]
    return regressed, hidden


def _explain_unconfirmed_cases(pairs: list[Pair], evidence: BaselineEvidence) -> Iterator[str]:
    """Yield a doubt for the cases that could not be run again, unless a manual grade has since cleared them."""
    unconfirmed = set(evidence.unconfirmed_cases)
    if not unconfirmed:
        return
    for pair in pairs:
        regressed, hidden = _find_suspects_in_pair(pair)
        for keys, symptom in (
            (regressed, "regressed"),
            (hidden, f"errored at head alone{explain_unknown_results(pair)}"),
        ):
            case_ids = [case_id for eval, variant, case_id in keys if (eval, variant, case_id) in unconfirmed]
            if case_ids:
                yield (
                    f"{pair.title}: {pluralize(len(case_ids), 'case')} {symptom}, and could not be run again to "
                    f"confirm it ({evidence.why_unconfirmed}): {quote_names(case_ids)}"
                )


def _explain_uncompared_evals(pairs: list[Pair], only_at_base: list[Side], only_at_head: list[Side]) -> list[str]:
    """Return a doubt for each eval that both runs have and that was not compared, or one if nothing was compared."""
    base_evals = dict.fromkeys(side.info.name for side in only_at_base)
    head_evals = dict.fromkeys(side.info.name for side in only_at_head)
    compared_evals = {pair.eval for pair in pairs}
    uncompared = [name for name in head_evals if name in base_evals and name not in compared_evals]
    if not pairs and not uncompared:
        return [
            f"no case in common: base has the evals {quote_names(base_evals)}, and head has {quote_names(head_evals)}"
        ]
    return [f"{name}: no case in common, since no variant is on both sides" for name in uncompared]
