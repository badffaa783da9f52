"""Reduces a variant's trials to arrays that have one entry for each case."""

from collections.abc import Iterable, Sequence
from enum import IntEnum
from itertools import groupby
from operator import itemgetter
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from trialkit.analysis.paired.resources import RESOURCE_UNITS, read_resource
from trialkit.errors import APP_ERROR_SOURCES
from trialkit.records.comparisons import MeasureKind
from trialkit.records.run_summaries import VariantSummary
from trialkit.records.runs import EvalInfo
from trialkit.records.trial_summaries import TrialSummary
from trialkit.store.batches import Batch
from trialkit.values.jsonable import digest

Array = NDArray[Any]


class Ending(IntEnum):
    """How a trial ended, for the purpose of a comparison."""

    PASSED = 0
    FAILED = 1
    CRASHED = 2
    """The app itself raised an error. This counts as a failure."""
    UNKNOWN = 3
    """There was an external error, or no score."""
    CANCELLED = 4
    SKIPPED = 5


# These are plain integers, which numpy converts much faster than members of an enum.
_CRASHED = int(Ending.CRASHED)
_ENDING_BY_STATUS = {
    "passed": int(Ending.PASSED),
    "failed": int(Ending.FAILED),
    "errored": int(Ending.UNKNOWN),
    "unscored": int(Ending.UNKNOWN),
    "cancelled": int(Ending.CANCELLED),
    "skipped": int(Ending.SKIPPED),
}
_NO_OUTPUT_DIGESTS = (None, digest(None))


class CaseTotals(NamedTuple):
    """One measure, summed over each case's repeats."""

    known: Array
    """How many repeats have a value."""
    total: Array
    squares: Array
    """The sum of the squared values."""
    missing: Array
    """How many repeats should have a value and do not. One that was skipped on purpose is not missing."""

    @classmethod
    def all_missing(cls, cases: int, repeats: int) -> "CaseTotals":
        """Return the totals from before any trial has been added."""
        return cls(
            known=np.zeros(cases, np.int32),
            total=np.zeros(cases),
            squares=np.zeros(cases),
            missing=np.full(cases, repeats, np.int32),
        )

    @property
    def expected(self) -> Array:
        """How many repeats should have a value."""
        counts: Array = self.known + self.missing
        return counts

    def select(self, positions: Array | slice) -> "CaseTotals":
        return CaseTotals(*(column[positions] for column in self))


class CaseArrays:
    """All that a comparison keeps of a variant's trials. A planned trial counts as cancelled until it is added."""

    def __init__(self, info: EvalInfo, measure_kinds: dict[str, MeasureKind]) -> None:
        self._measure_kinds = measure_kinds
        self._planned_repeats = 0 if info.uneven_trial_count else info.repeats
        self.ending_counts = np.zeros((len(Ending), info.cases), np.min_scalar_type(info.repeats))
        """The number of trials, by ending and then by case."""
        self.ending_counts[Ending.CANCELLED] = self._planned_repeats
        self.totals = {measure: CaseTotals.all_missing(info.cases, self._planned_repeats) for measure in measure_kinds}
        self.output_hashes = np.full(info.cases, hash(None), np.int64)
        """Each case's outputs, as `hash_repeats` hashes them."""
        self.has_output = np.zeros(info.cases, bool)

    def add(self, batch: Batch) -> None:
        """Add a batch of trials. All the repeats of a case must be in the same batch."""
        trials = batch.summaries
        positions, case_of_trial = np.unique(batch.positions, return_inverse=True)

        def sum_by_case(trial_values: Array) -> Array:
            return np.bincount(case_of_trial, weights=trial_values)

        unstored_repeats = np.maximum(self._planned_repeats - np.bincount(case_of_trial), 0)
        endings = np.array(
            [_CRASHED if trial.error in APP_ERROR_SOURCES else _ENDING_BY_STATUS[trial.status] for trial in trials]
        )
        for ending in Ending:
            counts = sum_by_case(endings == ending)
            if ending == Ending.CANCELLED:
                counts += unstored_repeats
            self.ending_counts[ending, positions] = counts

        for measure, kind in self._measure_kinds.items():
            values, is_missing = _read_values(measure, kind, trials, endings)
            is_known = ~np.isnan(values)
            values[~is_known] = 0
            totals = self.totals[measure]
            totals.known[positions] = sum_by_case(is_known)
            totals.total[positions] = sum_by_case(values)
            totals.squares[positions] = sum_by_case(values * values)
            totals.missing[positions] = sum_by_case(is_missing) + unstored_repeats

        has_output = np.array([trial.output not in _NO_OUTPUT_DIGESTS for trial in trials])
        self.has_output[positions] = sum_by_case(has_output) > 0
        self.output_hashes[positions] = _hash_outputs(batch, unstored_repeats)


def total_resources(info: EvalInfo, variant: VariantSummary, batches: Iterable[Batch]) -> dict[str, CaseTotals]:
    """Sum each resource over each case's repeats. A planned trial that was never stored counts as missing."""
    planned_repeats = 0 if info.uneven_trial_count else info.repeats
    all_totals = {resource: CaseTotals.all_missing(info.cases, planned_repeats) for resource in RESOURCE_UNITS}
    for batch in batches:
        positions = np.array(batch.positions, int)
        was_run = np.array([trial.status != "skipped" for trial in batch.summaries], bool)
        for resource, totals in all_totals.items():
            values = np.array([read_resource(trial, resource, variant) for trial in batch.summaries], float)
            is_known = ~np.isnan(values)
            np.add.at(totals.known, positions[is_known], 1)
            np.add.at(totals.total, positions[is_known], values[is_known])
            np.add.at(totals.squares, positions[is_known], values[is_known] ** 2)
            if planned_repeats:
                np.subtract.at(totals.missing, positions[is_known | ~was_run], 1)
            else:
                np.add.at(totals.missing, positions[was_run & ~is_known], 1)
    return all_totals


def hash_repeats(digests: Sequence[str | None]) -> int:
    """Hash what a case's repeats gave, in any order. If they all gave the same, their number does not matter."""
    if len(set(digests)) == 1:
        return hash(digests[0])
    return hash(tuple(sorted(map(str, digests))))


def _hash_outputs(batch: Batch, unstored_repeats: Array) -> list[int]:
    """Return a hash for each case in a batch. A repeat that was never stored counts as one with no output."""
    outputs = [trial.output for trial in batch.summaries]
    one_trial_per_case = len(unstored_repeats) == len(outputs) and not unstored_repeats.any()
    if one_trial_per_case:
        return list(map(hash, outputs))
    hashes = []
    cases = groupby(zip(batch.positions, outputs, strict=True), key=itemgetter(0))
    for (_, repeats), unstored in zip(cases, unstored_repeats.tolist(), strict=True):
        digests = [output for _, output in repeats]
        hashes.append(hash_repeats(digests + [None] * unstored))
    return hashes


def _read_values(measure: str, kind: MeasureKind, trials: list[TrialSummary], endings: Array) -> tuple[Array, Array]:
    """Return each trial's value or NaN, and whether it lacks a value that it should have."""
    if measure == "pass_rate":
        has_verdict = np.isin(endings, [Ending.PASSED, Ending.FAILED, Ending.CRASHED])
        values = np.where(has_verdict, endings == Ending.PASSED, np.nan)
        return values, np.isin(endings, [Ending.UNKNOWN, Ending.CANCELLED])

    if kind == "metric":
        raw_values = [trial.metrics[measure].value if measure in trial.metrics else np.nan for trial in trials]
    else:
        raw_values = [trial.scores.get(measure, np.nan) for trial in trials]
    values = np.array(raw_values, float)
    is_missing = np.isnan(values) & (endings != Ending.SKIPPED)
    for index in np.flatnonzero(is_missing).tolist():
        trial = trials[index]
        # If a trial passed and no scorer raised, then the measure simply does not apply to it.
        passed_cleanly = trial.status == "passed" and not trial.scorer_errors
        is_missing[index] = measure not in trial.skipped and not passed_cleanly
    return values, is_missing
