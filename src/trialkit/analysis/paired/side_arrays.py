"""One side of a comparison: the trials of one eval and variant, as arrays with an entry for each case."""

from collections.abc import Sequence
from functools import cached_property
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from trialkit.analysis.running_means import number_clusters
from trialkit.analysis.summary import aggregates_key, summary_of
from trialkit.errors import APP_ERROR_SOURCES
from trialkit.records.cases import Case
from trialkit.records.comparisons import MeasureKind
from trialkit.records.run_summaries import AggregateResults, Estimate, VariantSummary
from trialkit.records.runs import EvalInfo, Run
from trialkit.records.trial_summaries import TrialSummary
from trialkit.records.trials import Trial
from trialkit.store.batches import Batch, read_batch, read_batches
from trialkit.store.database import Store
from trialkit.values.jsonable import digest

Array = NDArray[Any]

PASSED, FAILED, CRASHED, UNKNOWN, CANCELLED, SKIPPED = range(6)
"""How a trial ended. A crash is the system's own error. An outside error, like no score, leaves it unknown."""

_ENDS = {"passed": PASSED, "failed": FAILED, "errored": UNKNOWN, "unscored": UNKNOWN}
_ENDS |= {"cancelled": CANCELLED, "skipped": SKIPPED}
_NO_OUTPUT = (None, digest(None))


class Values(NamedTuple):
    """One measure. For each case: the number, sum and sum of squares of its values, and the trials that owe one."""

    known: Array
    total: Array
    squares: Array
    owed: Array

    def at(self, positions: Array | slice) -> "Values":
        return Values(*(column[positions] for column in self))


class Side:
    def __init__(self, store: Store, run: Run, eval: int, variant: int, tally: VariantSummary) -> None:
        self.store, self.run, self.place, self.tally = store, run, (eval, variant), tally
        self.info, self.variant = run.evals[eval], run.evals[eval].variants[variant]
        self.label = ""

    @cached_property
    def measures(self) -> dict[str, tuple[MeasureKind, Estimate]]:
        tally = self.tally
        measures: dict[str, tuple[MeasureKind, Estimate]] = {"pass_rate": ("rate", tally.pass_rate)}
        measures |= {name: ("rate" if each.binary else "score", each) for name, each in tally.scores.items()}
        measures |= {name: ("aggregate", each) for name, each in tally.aggregates.items()}
        return measures | {name: ("metric", each) for name, each in tally.metrics.items() if name not in measures}

    @cached_property
    def aggregated(self) -> AggregateResults:
        return (
            self.store.runs.get_derived(self.run.id, aggregates_key(*self.place), AggregateResults)
            or AggregateResults()
        )

    @cached_property
    def present(self) -> Array:
        """Whether it has each case. An import may have a case in one variant and not in another."""
        return self.ended(*range(SKIPPED + 1)) > 0

    @cached_property
    def units(self) -> Array | None:
        """The number of each case's cluster, if the eval has clusters."""
        return np.array(number_clusters(self.store, self.info), int) if self.info.cluster else None

    def case(self, position: int) -> Case:
        return self.store.cases.get_at(self.info.dataset, int(position))

    def briefs(self, position: int) -> list[TrialSummary]:
        """Those of the case's trials that are stored."""
        batch = read_batch(self.store.db, self.run, *self.place, range(int(position), int(position) + 1))
        return batch.summaries if batch else []

    def doings(self, position: int) -> list[str]:
        """Digests of what a case's trials left for scorers, besides their outputs."""
        results = (self.store.trials.get(brief.id) for brief in self.briefs(position))
        return [digest(msgspec.to_builtins(_doings(result.trial))) for result in results if result]

    @cached_property
    def arrays(self) -> "_Arrays":
        made = _Arrays(self.info, {name: kind for name, (kind, _) in self.measures.items() if kind != "aggregate"})
        for batch in read_batches(self.store.db, self.run, *self.place):
            made.add(batch)
        return made

    @cached_property
    def never_started(self) -> bool:
        """It crashed, and no trial came to a pass or a fail."""
        return bool(self.ended(CRASHED).any() and not self.ended(PASSED, FAILED).any())

    def ended(self, *ends: int) -> Array:
        """How many of each case's trials ended so."""
        counts: Array = self.arrays.ends[list(ends)].sum(axis=0, dtype=np.int32)
        return counts


class _Arrays:
    """All that is kept of the trials. A planned trial counts as cancelled, and owes its values, until it is added."""

    def __init__(self, info: EvalInfo, kinds: dict[str, MeasureKind]) -> None:
        n, self._kinds, self._planned = info.cases, kinds, 0 if info.uneven else info.repeats
        self.ends = np.zeros((SKIPPED + 1, n), np.min_scalar_type(info.repeats))
        self.ends[CANCELLED] = self._planned
        self.values = {
            name: Values(np.zeros(n, np.int32), np.zeros(n), np.zeros(n), np.full(n, self._planned, np.int32))
            for name in kinds
        }
        self.outputs = np.full(n, hash(None), np.int64)
        """A hash of each case's outputs, in any order. Equal ones count once, where they are all that it gave."""
        self.has_output = np.zeros(n, bool)

    def add(self, batch: Batch) -> None:
        briefs, (cases, within) = batch.summaries, np.unique(batch.positions, return_inverse=True)
        ends = np.array([CRASHED if b.error in APP_ERROR_SOURCES else _ENDS[b.status] for b in briefs])
        absent = np.maximum(self._planned - np.bincount(within), 0)
        for end in range(SKIPPED + 1):
            self.ends[end, cases] = np.bincount(within, ends == end) + absent * (end == CANCELLED)
        for name, kind in self._kinds.items():
            values, owed = _of_trials(name, kind, briefs, ends)
            known = ~np.isnan(values)
            values[~known] = 0
            for column, weights in zip(self.values[name], (known, values, values * values, owed), strict=True):
                column[cases] = np.bincount(within, weights)
            self.values[name].owed[cases] += absent
        outputs = [brief.output for brief in briefs]
        self.has_output[cases] = np.bincount(within, [output not in _NO_OUTPUT for output in outputs]) > 0
        if len(cases) == len(briefs) and not absent.any():
            self.outputs[cases] = list(map(hash, outputs))
        else:
            repeats = (group for _, group in groupby(zip(batch.positions, outputs, strict=True), itemgetter(0)))
            both = zip(repeats, absent.tolist(), strict=True)
            self.outputs[cases] = [hashed([output for _, output in each] + [None] * more) for each, more in both]


def hashed(digests: Sequence[str | None]) -> int:
    """The same for two cases whose repeats gave the same things in any order, or one and the same throughout."""
    return hash(digests[0] if len(set(digests)) == 1 else tuple(sorted(map(str, digests))))


def _of_trials(measure: str, kind: MeasureKind, briefs: list[TrialSummary], ends: Array) -> tuple[Array, Array]:
    """Each trial's value or NaN, and whether it lacks one other than on purpose."""
    nan = np.nan
    if measure == "pass_rate":
        return np.where(ends <= CRASHED, ends == PASSED, nan), (ends == UNKNOWN) | (ends == CANCELLED)
    if kind == "metric":
        values = np.array([b.metrics[measure].value if measure in b.metrics else nan for b in briefs], float)
    else:
        values = np.array([brief.scores.get(measure, nan) for brief in briefs], float)
    owed = np.isnan(values) & (ends != SKIPPED)
    for at in np.flatnonzero(owed).tolist():
        brief = briefs[at]
        owed[at] = measure not in brief.skipped and (brief.status != "passed" or bool(brief.scorer_errors))
    return values, owed


def _doings(trial: Trial) -> list[Any]:
    spans = [span for span in trial.spans if span.purpose == "system" and span.attempt == trial.attempt]
    # What a model was sent and gave back has ids that differ from call to call. Its effects are in the other spans.
    steps = [(span.name, span.input, span.error) for span in spans if span.kind not in ("model", "http")]
    records = {name: each.value for name, each in trial.outputs.items() if not each.derived}
    return [steps, [check.passed for check in trial.checks], records, trial.attachments]


def sides_of(store: Store, run: Run) -> list[Side]:
    places = [(eval, variant) for eval, info in enumerate(run.evals) for variant in range(len(info.variants))]
    return [Side(store, run, *at, tally) for at, tally in zip(places, summary_of(store, run).results, strict=True)]
