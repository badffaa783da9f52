"""Builds a stored run's summary: the results of each eval and variant, and the run's verdict."""

from functools import partial

from msgspec.structs import replace

from trialkit.analysis.call_warnings import call_warnings
from trialkit.analysis.failure_kinds import add_failure_kinds
from trialkit.analysis.gate import check_thresholds, list_measure_names, match_measures
from trialkit.analysis.holdout import flag_held_out
from trialkit.analysis.part_summaries import describe_gaps_between_parts, summarise_parts
from trialkit.analysis.run_verdict import decide_run_status
from trialkit.analysis.running_means import number_clusters
from trialkit.analysis.slices import PositionsByLabel, group_positions, summarise_slices
from trialkit.analysis.variant_summary import summarise_variant
from trialkit.config.settings import parse_thresholds
from trialkit.records.comparisons import Comparison
from trialkit.records.run_status import STATUSES_BY_SEVERITY
from trialkit.records.run_summaries import AggregateResults, RunSummary, VariantSummary
from trialkit.records.runs import EvalInfo, Run
from trialkit.store.batches import read_batches
from trialkit.store.database import Store

COMPARISON = "comparison"
"""The name under which a run's comparison with its base is stored."""

_ResultsByIndex = dict[tuple[int, int], VariantSummary]
"""Results by the indexes of their eval and variant."""


def aggregates_key(eval: int, variant: int) -> str:
    """Return the name under which a variant's aggregates are stored."""
    return f"aggregates {eval} {variant}"


def load_aggregates(store: Store, run: Run, eval: int, variant: int) -> AggregateResults:
    return store.runs.get_derived(run.id, aggregates_key(eval, variant), AggregateResults) or AggregateResults()


def load_summary(store: Store, run: Run) -> RunSummary:
    """Return the summary that was saved when the run ended or, if there is none, compute one."""
    return store.runs.summary(run.id) or summarise(store, run)


def summarise(store: Store, run: Run) -> RunSummary:
    """Compute a run's summary from its trials."""
    results_by_index: _ResultsByIndex = {}
    aggregate_errors = []
    evals_lacking_aggregates = set()
    for eval_index, info in enumerate(run.evals):
        # A cluster is a group of related cases, which confidence intervals count as one sample.
        clusters = number_clusters(store, info)
        held_out_flags = flag_held_out(store, info)
        slices = _find_slices(store, info)
        eval_results = []
        for variant_index, variant in enumerate(info.variants):
            aggregates = load_aggregates(store, run, eval_index, variant_index)
            for name, error in aggregates.errors.items():
                aggregate_errors.append(f'{info.name}: aggregate "{name}" {error}')
            if aggregates.errors or (info.aggregates and not aggregates.measures):
                evals_lacking_aggregates.add(info.name)
            read_trials = partial(read_batches, store.db, run, eval_index, variant_index)
            result = summarise_variant(
                info,
                variant,
                read_trials(),
                clusters=clusters,
                get_case_id=partial(_get_case_id, store, info.dataset),
                aggregates=aggregates,
            )
            # An eval with `holdout=` has two parts, which are summarised apart: development and held-out cases.
            parts = summarise_parts(info, held_out_flags, read_trials, clusters)
            if slices:
                result = replace(result, slices=summarise_slices(slices, read_trials(), clusters, info.repeats))
            eval_results.append(replace(result, parts=parts))
        for variant_index, result in enumerate(add_failure_kinds(store, run, eval_index, eval_results)):
            results_by_index[eval_index, variant_index] = result

    results = _add_threshold_checks(store, run, results_by_index)
    status, reasons = decide_run_status(run, results, evals_lacking_aggregates)
    if aggregate_errors:
        reasons = [*dict.fromkeys(aggregate_errors), *reasons]
        if status == "passed":
            status = "incomplete"
    warnings = [*run.warnings, *call_warnings(run, results), *describe_gaps_between_parts(results)]
    summary = RunSummary(run.id, status, results, reasons, warnings)
    if run.base:
        return _include_comparison(summary, store.runs.get_derived(run.id, COMPARISON, Comparison))
    return summary


def _find_slices(store: Store, info: EvalInfo) -> PositionsByLabel:
    if not info.slice:
        return {}
    return group_positions(store.cases.iter_cases(info.dataset), info.slice, f'{info.name} has slice="{info.slice}"')


def _get_case_id(store: Store, dataset: str, position: int) -> str:
    return store.cases.get_at(dataset, position).id


def _add_threshold_checks(store: Store, run: Run, results_by_index: _ResultsByIndex) -> list[VariantSummary]:
    results = []
    for (eval_index, variant_index), result in results_by_index.items():
        thresholds = _select_thresholds(run, eval_index, results_by_index)
        read_trials = partial(read_batches, store.db, run, eval_index, variant_index)
        gates = check_thresholds(run.evals[eval_index], result, thresholds, read_trials)
        results.append(replace(result, gates=gates))
    return results


def _select_thresholds(run: Run, eval_index: int, results_by_index: _ResultsByIndex) -> dict[str, float]:
    """Return an eval's thresholds. With none, and no base to compare with, every trial must pass.

    A threshold that a flag or the config set for all evals applies only to those that have its measure. If none has
    it, it applies to all, so that a misspelt name is reported.
    """
    thresholds = dict(run.evals[eval_index].fail_under)
    # A run does not record where an eval's thresholds came from, so those equal to the run's are taken to be the run's.
    is_run_wide = thresholds == parse_thresholds(run.settings.get("fail_under"))
    if is_run_wide:
        sharing_evals = {index for index, info in enumerate(run.evals) if info.fail_under == thresholds}
        for name in list(thresholds):
            evals_with_measure = _find_evals_with_measure(name, results_by_index) & sharing_evals
            if evals_with_measure and eval_index not in evals_with_measure:
                del thresholds[name]
    if not thresholds and not run.base:
        return {"pass_rate": 1.0}
    return thresholds


def _find_evals_with_measure(name: str, results_by_index: _ResultsByIndex) -> set[int]:
    return {
        eval_index
        for (eval_index, _), result in results_by_index.items()
        if match_measures(name, list_measure_names(result))
    }


def _include_comparison(summary: RunSummary, comparison: Comparison | None) -> RunSummary:
    """A run with a base passes only if its comparison does too. Both get the same status and reasons."""
    if comparison is None:
        reason = "it has not been compared with its base"
        comparison = Comparison(verdict="inconclusive", status="incomplete", comparisons=[], reasons=[reason])
    # The list starts with the worst status, so this takes the worse of the two.
    status = min(summary.status, comparison.status, key=STATUSES_BY_SEVERITY.index)
    reasons = list(comparison.reasons)
    for reason in summary.reasons:
        # The comparison may already give the same reason, with "head:" before it.
        if not any(reason in listed for listed in comparison.reasons):
            reasons.append(reason)
    comparison = replace(comparison, status=status, reasons=reasons)
    return replace(summary, status=status, reasons=reasons, compare=comparison)
