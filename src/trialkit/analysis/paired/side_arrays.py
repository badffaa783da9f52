"""One side of a comparison: the trials of one eval and variant, as arrays with an entry for each case."""

from functools import cached_property
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray

from trialkit.analysis.running_means import clusters
from trialkit.analysis.summary import aggregates_key, summary_of
from trialkit.core.briefs import Brief
from trialkit.core.cases import Case
from trialkit.core.comparisons import Kind
from trialkit.core.errors import OWN_SOURCES
from trialkit.core.runs import Run
from trialkit.core.summaries import Aggregated, Estimate, Tally
from trialkit.core.trials import Trial
from trialkit.core.values import digest
from trialkit.store.database import Store

Array = NDArray[Any]

PASSED, FAILED, CRASHED, UNKNOWN, CANCELLED, SKIPPED = range(6)
"""How a trial ended. A crash is the system's own error. An outside error, like no score, leaves it unknown."""

_ENDS = {"passed": PASSED, "failed": FAILED, "errored": UNKNOWN, "unscored": UNKNOWN}
_ENDS |= {"cancelled": CANCELLED, "skipped": SKIPPED}


class Values(NamedTuple):
    """One measure. For each case: the number, sum and sum of squares of its values, and the trials that owe one."""

    known: Array
    total: Array
    squares: Array
    owed: Array

    def at(self, positions: Array) -> "Values":
        return Values(*(column[positions] for column in self))


class Side:
    def __init__(self, store: Store, run: Run, eval: int, variant: int, tally: Tally) -> None:
        self.store, self.run, self.place, self.tally = store, run, (eval, variant), tally
        self.info, self.variant = run.evals[eval], run.evals[eval].variants[variant]
        self.label = ""
        self._values: dict[str, Values] = {}

    @cached_property
    def measures(self) -> dict[str, tuple[Kind, Estimate]]:
        tally = self.tally
        measures: dict[str, tuple[Kind, Estimate]] = {"pass_rate": ("rate", tally.pass_rate)}
        measures |= {name: ("rate" if each.binary else "score", each) for name, each in tally.scores.items()}
        measures |= {name: ("aggregate", each) for name, each in tally.aggregates.items()}
        return measures | {name: ("metric", each) for name, each in tally.metrics.items() if name not in measures}

    @cached_property
    def aggregated(self) -> Aggregated:
        return self.store.runs.finding(self.run.id, aggregates_key(*self.place), Aggregated) or Aggregated()

    @cached_property
    def digests(self) -> list[tuple[str, str]]:
        return list(self.store.cases.digests(self.info.dataset))

    @cached_property
    def present(self) -> Array:
        """The positions of its cases. An import may have a case in one variant and not in another."""
        return np.unique(self._trials[0]) if self.info.uneven else np.arange(self.info.cases)

    @cached_property
    def units(self) -> Array | None:
        """The number of each case's cluster, if the eval has clusters."""
        return np.array(clusters(self.store, self.info), int) if self.info.cluster else None

    def case(self, position: int) -> Case:
        return self.store.cases.at(self.info.dataset, int(position))

    @cached_property
    def _trials(self) -> tuple[Array, list[Brief]]:
        """Every planned trial, in the dataset's order, with its case's position."""
        if whole := self.store.trials.whole(self.run, *self.place):
            return np.arange(self.info.cases).repeat(self.info.repeats), whole
        cases = [briefs for _, briefs in self.store.trials.by_case(self.run, *self.place)]
        positions = np.repeat(np.arange(len(cases)), [len(briefs) for briefs in cases])
        return positions, [brief for briefs in cases for brief in briefs]

    def briefs(self, position: int) -> list[Brief]:
        positions, briefs = self._trials
        return briefs[slice(*positions.searchsorted([position, position + 1]))]

    def doings(self, position: int) -> list[str]:
        """Digests of what a case's trials left for scorers, besides their outputs."""
        results = (self.store.trials.get(brief.id) for brief in self.briefs(position))
        return [digest(msgspec.to_builtins(_doings(result.trial))) for result in results if result]

    @cached_property
    def _ends(self) -> Array:
        briefs = self._trials[1]
        ends = np.frombuffer(bytearray([_ENDS[brief.status] for brief in briefs]), np.uint8)
        for at in np.flatnonzero(ends == UNKNOWN).tolist():
            if briefs[at].error in OWN_SOURCES:
                ends[at] = CRASHED
        return ends

    @cached_property
    def never_started(self) -> bool:
        """It crashed, and no trial came to a pass or a fail."""
        return bool((self._ends == CRASHED).any() and not (self._ends < CRASHED).any())

    def ended(self, *ends: int) -> Array:
        """How many of each case's trials ended so."""
        return self._by_case(np.isin(self._ends, ends))

    def values(self, measure: str) -> Values:
        if measure not in self._values:
            values, owed = self._of_trials(measure)
            known, values = ~np.isnan(values), np.nan_to_num(values)
            self._values[measure] = Values(*map(self._by_case, (known, values, values * values, owed)))
        return self._values[measure]

    def _of_trials(self, measure: str) -> tuple[Array, Array]:
        """Each trial's value or NaN, and whether it lacks one other than on purpose."""
        briefs, ends, nan = self._trials[1], self._ends, np.nan
        if measure == "pass_rate":
            return np.where(ends <= CRASHED, ends == PASSED, nan), (ends == UNKNOWN) | (ends == CANCELLED)
        if self.measures[measure][0] == "metric":
            values = np.array([b.metrics[measure].value if measure in b.metrics else nan for b in briefs])
        else:
            values = np.array([brief.scores.get(measure, nan) for brief in briefs])
        owed = np.isnan(values) & (ends != SKIPPED)
        for at in np.flatnonzero(owed).tolist():
            brief = briefs[at]
            owed[at] = measure not in brief.skipped and (brief.status != "passed" or bool(brief.broken))
        return values, owed

    def _by_case(self, weights: Array) -> Array:
        return np.bincount(self._trials[0], weights, self.info.cases)


def _doings(trial: Trial) -> list[Any]:
    spans = [span for span in trial.spans if span.purpose == "system" and span.attempt == trial.attempt]
    # What a model was sent and gave back has ids that differ from call to call. Its effects are in the other spans.
    steps = [(span.name, span.input, span.error) for span in spans if span.kind not in ("model", "http")]
    records = {name: each.value for name, each in trial.outputs.items() if not each.derived}
    return [steps, [check.passed for check in trial.checks], records, trial.attachments]


def sides_of(store: Store, run: Run) -> list[Side]:
    places = [(eval, variant) for eval, info in enumerate(run.evals) for variant in range(len(info.variants))]
    return [Side(store, run, *at, tally) for at, tally in zip(places, summary_of(store, run).results, strict=True)]
