"""A stored run's summary."""

from functools import partial

from msgspec.structs import replace

from trialkit.analysis.call_warnings import call_warnings
from trialkit.analysis.gate import gates, match_measures, measures_of, verdict
from trialkit.analysis.running_means import clusters
from trialkit.analysis.variant_summary import tally
from trialkit.config.settings import parse_thresholds
from trialkit.records.comparisons import Comparison
from trialkit.records.run_summaries import STATUSES_BY_SEVERITY, AggregateResults, RunSummary, VariantSummary
from trialkit.records.runs import Run
from trialkit.store.batches import read_batches
from trialkit.store.database import Store

COMPARISON = "comparison"
"""The name of the finding that holds a run's comparison with its base."""


def aggregates_key(eval: int, variant: int) -> str:
    """The name of the finding that holds a variant's aggregates."""
    return f"aggregates {eval} {variant}"


def summary_of(store: Store, run: Run) -> RunSummary:
    """The one that was saved when the run ended or, if there is none, a new one."""
    return store.runs.summary(run.id) or summarise(store, run)


def summarise(store: Store, run: Run) -> RunSummary:
    tallies: dict[tuple[int, int], VariantSummary] = {}
    failed_aggregates, unaggregated = [], set()
    for index, info in enumerate(run.evals):
        units, case_at = clusters(store, info), partial(_case_at, store, info.dataset)
        for at, variant in enumerate(info.variants):
            aggregated = (
                store.runs.get_derived(run.id, aggregates_key(index, at), AggregateResults) or AggregateResults()
            )
            failed_aggregates += [f'{info.name}: aggregate "{n}" {error}' for n, error in aggregated.errors.items()]
            if aggregated.errors or (info.aggregates and not aggregated.measures):
                unaggregated.add(info.name)
            tallies[index, at] = tally(
                info, variant, read_batches(store.db, run, index, at), units, case_at, aggregated
            )
    results = []
    for (index, at), each in tallies.items():
        trials = partial(read_batches, store.db, run, index, at)
        results.append(replace(each, gates=gates(run.evals[index], each, _thresholds(run, index, tallies), trials)))
    status, reasons = verdict(run, results, unaggregated)
    if failed_aggregates:
        status, reasons = "incomplete" if status == "passed" else status, [*dict.fromkeys(failed_aggregates), *reasons]
    summary = RunSummary(run.id, status, results, reasons, [*run.warnings, *call_warnings(run, results)])
    return _against_base(summary, store.runs.get_derived(run.id, COMPARISON, Comparison)) if run.base else summary


def _case_at(store: Store, dataset: str, position: int) -> str:
    return store.cases.get_at(dataset, position).id


def _against_base(own: RunSummary, comparison: Comparison | None) -> RunSummary:
    """The run passes only if its comparison does too."""
    if comparison is None:
        unmade = ["it has not been compared with its base"]
        comparison = Comparison(verdict="inconclusive", status="incomplete", comparisons=[], reasons=unmade)
    status = min(own.status, comparison.status, key=STATUSES_BY_SEVERITY.index)
    reasons = comparison.reasons + [why for why in own.reasons if not any(why in each for each in comparison.reasons)]
    return replace(own, status=status, reasons=reasons, compare=replace(comparison, status=status, reasons=reasons))


def _thresholds(run: Run, eval: int, tallies: dict[tuple[int, int], VariantSummary]) -> dict[str, float]:
    """A threshold that a flag or the config set for all evals is left out of those that lack its measure."""

    own = run.evals[eval].fail_under
    is_shared = own == parse_thresholds(run.settings.get("fail_under"))

    def having(name: str) -> set[int]:
        evals = {index for (index, _), each in tallies.items() if match_measures(name, measures_of(each))}
        return {index for index in evals if run.evals[index].fail_under == run.evals[eval].fail_under}

    if is_shared:
        own = {name: least for name, least in own.items() if eval in having(name) or not having(name)}
    return own if own or run.base else {"pass_rate": 1.0}
