"""One side of a comparison: the trials of one eval and variant in one run."""

from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

import msgspec
import numpy as np

from trialkit.analysis.paired.case_arrays import Array, CaseArrays, CaseTotals, Ending, total_resources
from trialkit.analysis.running_means import number_clusters
from trialkit.analysis.summary import load_aggregates, load_summary
from trialkit.records.cases import Case, Variant
from trialkit.records.comparisons import MeasureKind
from trialkit.records.run_summaries import AggregateResults, VariantSummary
from trialkit.records.runs import Run
from trialkit.records.trial_summaries import TrialSummary
from trialkit.records.trials import Trial
from trialkit.store.batches import read_batch, read_batches
from trialkit.store.database import Store
from trialkit.values.jsonable import canonical_json, digest
from trialkit.views.measures import Measure, collect_measures


class Side:
    """One eval and variant of a run. Its trials are read when they are first needed."""

    def __init__(self, store: Store, run: Run, eval: int, variant: int, summary: VariantSummary) -> None:
        self.store = store
        self.run = run
        self.summary = summary
        self.info = run.evals[eval]
        self.variant = self.info.variants[variant]
        self.label = ""
        """The side's name in a comparison of variants or a ranking. It is empty for a plain base or head."""
        self._eval_index = eval
        self._variant_index = variant

    @property
    def address(self) -> "SideAddress":
        return SideAddress(self.run, self._eval_index, self._variant_index, self.summary)

    @cached_property
    def measures(self) -> dict[str, Measure]:
        return collect_measures(self.summary)

    @cached_property
    def aggregates(self) -> AggregateResults:
        return load_aggregates(self.store, self.run, self._eval_index, self._variant_index)

    @cached_property
    def arrays(self) -> CaseArrays:
        kinds: dict[str, MeasureKind] = {
            name: measure.kind for name, measure in self.measures.items() if measure.kind != "aggregate"
        }
        arrays = CaseArrays(self.info, kinds)
        for batch in read_batches(self.store.db, self.run, self._eval_index, self._variant_index):
            arrays.add(batch)
        return arrays

    @cached_property
    def resource_totals(self) -> dict[str, CaseTotals]:
        """Each case's cost, tokens and duration."""
        batches = read_batches(self.store.db, self.run, self._eval_index, self._variant_index)
        return total_resources(self.info, self.summary, batches)

    @cached_property
    def has_case(self) -> Array:
        """Whether this side has each case. An imported run may have a case in one variant and not in another."""
        return self.count_trials(*Ending) > 0

    @cached_property
    def clusters(self) -> Array | None:
        """The number of each case's cluster, or None if the eval has no clusters."""
        if not self.info.cluster:
            return None
        return np.array(number_clusters(self.store, self.info), int)

    @cached_property
    def only_crashed(self) -> bool:
        """Whether some trials crashed, and none passed or failed."""
        has_verdict = self.count_trials(Ending.PASSED, Ending.FAILED).any()
        return self.crash_count > 0 and not has_verdict

    @cached_property
    def crash_count(self) -> int:
        return int(self.count_trials(Ending.CRASHED).sum())

    def count_trials(self, *endings: Ending) -> Array:
        """Return how many of each case's trials ended in one of these ways."""
        counts: Array = self.arrays.ending_counts[list(endings)].sum(axis=0, dtype=np.int32)
        return counts

    def read_case(self, position: int) -> Case:
        return self.store.cases.get_at(self.info.dataset, int(position))

    def read_trials(self, position: int) -> list[TrialSummary]:
        """Return the summaries of a case's stored trials."""
        positions = range(int(position), int(position) + 1)
        batch = read_batch(self.store.db, self.run, self._eval_index, self._variant_index, positions)
        return batch.summaries if batch else []

    def digest_behaviour(self, position: int) -> list[str]:
        """For each of a case's trials, return a digest of what it left for scorers besides its output."""
        digests = []
        for summary in self.read_trials(position):
            result = self.store.trials.get(summary.id)
            if result:
                digests.append(digest(msgspec.to_builtins(_describe_behaviour(result.trial))))
        return digests


class SideAddress(NamedTuple):
    """What is needed to open a side again. Unlike a `Side`, it holds neither a store nor any trials."""

    run: Run
    eval: int
    variant: int
    summary: VariantSummary

    def open(self, store: Store) -> Side:
        return Side(store, self.run, self.eval, self.variant, self.summary)


def _describe_behaviour(trial: Trial) -> list[Any]:
    """Return the steps, checks, recorded values and attachments of a trial's last attempt."""
    spans = [span for span in trial.spans if span.purpose == "system" and span.attempt == trial.attempt]
    # A model's requests and replies have ids that differ from call to call. Their effects are in the other spans.
    steps = [(span.name, span.input, span.error) for span in spans if span.kind not in ("model", "http")]
    checks = [check.passed for check in trial.checks]
    recorded = {name: output.value for name, output in trial.outputs.items() if not output.derived}
    return [steps, checks, recorded, trial.attachments]


def load_sides(store: Store, run: Run) -> list[Side]:
    """Return a side for each eval and variant of a run."""
    indexes = [(eval, variant) for eval, info in enumerate(run.evals) for variant in range(len(info.variants))]
    results = load_summary(store, run).results
    return [Side(store, run, eval, variant, result) for (eval, variant), result in zip(indexes, results, strict=True)]


def locate_side(run: Run, eval_name: str, variant: Variant) -> tuple[int, int]:
    """Return the indexes of a compared eval and variant. A run's only eval may be compared under another name."""
    eval_index = 0
    if len(run.evals) > 1:
        eval_index = [info.name for info in run.evals].index(eval_name)
    variants = run.evals[eval_index].variants
    wanted = canonical_json(variant)  # In Python, 1 equals True, but as labels they differ.
    variant_index = next(
        index for index, other in enumerate(variants) if other == variant and canonical_json(other) == wanted
    )
    return eval_index, variant_index


SideLoader = Callable[[Store, Run], list[Side]]


class SideCache:
    """Loads each run's sides once, so that several analyses share what the sides have read."""

    def __init__(self) -> None:
        self._sides_by_run: dict[str, list[Side]] = {}

    def load(self, store: Store, run: Run) -> list[Side]:
        if run.id not in self._sides_by_run:
            self._sides_by_run[run.id] = load_sides(store, run)
        return self._sides_by_run[run.id]

    def find(self, store: Store, run: Run, eval_name: str, variant: Variant) -> Side:
        eval_index, variant_index = locate_side(run, eval_name, variant)
        earlier_sides = sum(len(info.variants) for info in run.evals[:eval_index])
        return self.load(store, run)[earlier_sides + variant_index]
