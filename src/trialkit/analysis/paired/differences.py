"""Tests whether one measure differs between the two sides of a pair.

A trial with no value, such as one that met an outage, could have gone either way. So the test can be run in three
scenarios: on what was observed, with everything unknown counted against head, and with it counted in head's favour.
"""

import math
from collections.abc import Mapping
from enum import Enum
from functools import cached_property
from typing import NamedTuple

import numpy as np
from msgspec.structs import replace

from trialkit.analysis.baseline_evidence import ResultKey
from trialkit.analysis.paired.case_arrays import Array, CaseTotals, Ending
from trialkit.analysis.paired.matching import Pair
from trialkit.analysis.paired.resources import DURATION_NOISE_SECONDS, RESOURCE_UNITS
from trialkit.records.comparisons import CaseCounts, ComparisonVerdict, Confirmation, Difference, MeasureKind
from trialkit.records.run_summaries import Estimate, MetricEstimate
from trialkit.stats.bootstrap import MIN_BOOTSTRAP_UNITS, bootstrap_mean, percentile_interval
from trialkit.stats.intervals import Interval, Sums
from trialkit.stats.paired import SignCounts, count_signs, paired_difference_from_sums
from trialkit.stats.power import cases_to_settle, detectable_drop, repeats_to_settle
from trialkit.stats.verdicts import decide_verdict

ROUNDING = 1e-9
"""A difference this small is a floating-point error."""

Confirmations = Mapping[ResultKey, Confirmation]


class Scenario(Enum):
    """What is assumed about the trials whose values are unknown."""

    OBSERVED = "they are left out"
    WORST = "they count against head"
    BEST = "they count in head's favour"


class PairedResult(NamedTuple):
    """A test's result in one scenario."""

    interval: Interval | None
    """The mean of head minus base, or None if no case has a value on both sides."""
    p: float
    gains: Array
    """How much better each case is at head, or NaN if it is left out."""


class PairedTest:
    """One measure of a pair. `indexes` limits the test to some of the paired cases, such as a slice."""

    def __init__(self, pair: Pair, measure: str, gated: bool = False, indexes: Array | None = None) -> None:
        self.pair = pair
        self.measure = measure
        self.gated = gated
        self.is_resource = measure in pair.resources
        """Whether the measure is the built-in cost, tokens or duration."""
        self.kind: MeasureKind = "metric" if self.is_resource else pair.measures[measure]
        self._covers_all_cases = indexes is None
        self._indexes = np.arange(pair.paired_count) if indexes is None else indexes
        if self.is_resource:
            self._unit = RESOURCE_UNITS[measure]
            estimate: Estimate = MetricEstimate(better="lower")
        else:
            self._unit = pair.head.measures[measure].unit
            estimate = pair.head.measures[measure].estimate
        self._better = estimate.better if isinstance(estimate, MetricEstimate) else "higher"
        self.sign = -1 if self._better == "lower" else 1
        """A difference times this is positive if head is better."""
        self._results: dict[Scenario, PairedResult] = {}

    def result(self, scenario: Scenario = Scenario.OBSERVED) -> PairedResult:
        if self.kind == "aggregate" or not self.uncertain_count:
            scenario = Scenario.OBSERVED
        if scenario not in self._results:
            if self.kind == "aggregate":
                self._results[scenario] = self._test_aggregate()
            else:
                self._results[scenario] = self._test_differences(self._case_differences(scenario))
        return self._results[scenario]

    def verdict(self, scenario: Scenario, p_adjusted: float, margin: float) -> ComparisonVerdict:
        if self.kind == "metric":  # A metric has its own unit, so its margin is a share of base's mean.
            base_mean, _ = self.overall_means
            margin *= abs(base_mean or 0)
        interval = self.result(scenario).interval
        if self.is_resource and interval and self._is_negligible(interval, margin):
            return "same"
        verdict = decide_verdict(
            interval, p_adjusted, margin=margin, equal_repeats=self.equal_repeats, lower_is_better=self.sign < 0
        )
        if verdict != "inconclusive" or interval is None:
            return verdict
        # However few the cases, an app that did exactly the same on both sides has not changed.
        assumes_nothing = scenario == Scenario.OBSERVED or not self.uncertain_count
        return "same" if assumes_nothing and self._behaved_identically else verdict

    def difference(
        self, p_adjusted: float, margin: float, confirmations: Confirmations, gated_count: int = 0
    ) -> Difference:
        """Return the observed result as a record.

        Given the number of gated measures, an inconclusive one also says how much more data would settle it.
        """
        pair = self.pair
        interval, p, _ = self.result()
        base_mean, head_mean = self.overall_means
        difference = Difference(
            eval=pair.eval,
            measure=self.measure,
            base_variant=pair.base.variant,
            head_variant=pair.head.variant,
            base=base_mean,
            head=head_mean,
            p=p,
            p_adjusted=p_adjusted,
            gated=self.gated,
            verdict=self.verdict(Scenario.OBSERVED, p_adjusted, margin),
            cases=self._count_cases(confirmations),
            base_run=pair.base.run.id,
            head_run=pair.head.run.id,
            title=pair.title,
            kind=self.kind,
            unit=self._unit,
            better=self._better,
        )
        if interval:
            difference = replace(difference, n=interval.n, diff=interval.mean, stderr=interval.stderr)
            if math.isfinite(interval.low):
                difference = replace(difference, low=interval.low, high=interval.high)
        has_power_analysis = self.gated and self.kind in ("rate", "score")
        if gated_count and has_power_analysis and difference.verdict == "inconclusive":
            difference = self._add_power_analysis(difference, margin, gated_count)
        return difference

    def find_regressions(self, scenario: Scenario = Scenario.OBSERVED) -> Array:
        """Return the indexes of the paired cases that are worse at head."""
        return self._indexes[self.result(scenario).gains < 0]

    def find_hidden_regressions(self) -> list[int]:
        """Return the indexes of the cases that may be worse: base's result is certain, and head had an error."""
        base, _ = self._totals
        uncertain_repeats = base.missing + self._base_crashes
        uncertain_at_base = self._indexes[uncertain_repeats > 0]
        excluded = [*self.find_regressions(), *uncertain_at_base]
        hidden = []
        for index in np.setdiff1d(self.find_regressions(Scenario.WORST), excluded).tolist():
            head_trials = self.pair.head.read_trials(self.pair.head_positions[index])
            if any(trial.error for trial in head_trials):
                hidden.append(index)
        return hidden

    def select_confirmations(
        self, confirmations: Confirmations, scenario: Scenario = Scenario.OBSERVED
    ) -> dict[int, Confirmation]:
        """Return what happened to the regressed cases that were run again, by their indexes."""
        if not confirmations:
            return {}
        selected = {}
        for index in self.find_regressions(scenario).tolist():
            key = (*self.pair.key, self.pair.case_id(index))
            if key in confirmations:
                selected[index] = confirmations[key]
        return selected

    def count_changed_units(self, scenario: Scenario) -> int:
        """Return how many cases or clusters differ between the sides. For an aggregate, any of them may."""
        if self.kind == "aggregate":
            return len(self._indexes)
        totals, _ = self._sum_by_unit(self.result(scenario).gains)
        return int(np.count_nonzero(totals))

    @cached_property
    def case_means(self) -> tuple[Array, Array]:
        """Each case's mean, or NaN, at base and at head."""
        base, head = self._totals
        return _divide(base.total, base.known), _divide(head.total, head.known)

    @cached_property
    def overall_means(self) -> tuple[float | None, float | None]:
        """The measure at base and at head, over the cases that have a value on both sides."""
        if self.kind == "aggregate":
            base, head = self.pair.base.measures[self.measure], self.pair.head.measures[self.measure]
            return base.estimate.mean, head.estimate.mean
        if not self._has_both_values.any():
            return None, None
        base_means, head_means = self.case_means
        return float(base_means[self._has_both_values].mean()), float(head_means[self._has_both_values].mean())

    @cached_property
    def uncertain_count(self) -> int:
        """The number of cases on which the scenarios may differ."""
        if self.kind == "aggregate":
            lacking = [0]
            for side in (self.pair.base, self.pair.head):
                counts = side.summary.counts
                lacking.append(side.measures[self.measure].estimate.missing + counts["errored"] - counts["skipped"])
            return max(lacking)
        base, head = self._totals
        has_unknown_value = base.missing + head.missing + self._base_crashes > 0
        return int(np.count_nonzero(has_unknown_value & (base.expected > 0)))

    @cached_property
    def equal_repeats(self) -> bool:
        """Whether each compared case has as many values at head as at base."""
        if self.kind == "aggregate":
            return False
        base, head = self._totals
        return bool((base.known == head.known)[self._has_both_values].all())

    @cached_property
    def _totals(self) -> tuple[CaseTotals, CaseTotals]:
        """The totals of the tested cases, at base and at head."""
        pair = self.pair
        # An aggregate has no value for a case. The pass rate's totals at least tell which cases finished.
        measure = "pass_rate" if self.kind == "aggregate" else self.measure
        if self.is_resource:
            base = pair.base.resource_totals[measure]
            head = pair.head.resource_totals[measure]
        else:
            base = pair.base.arrays.totals[measure]
            head = pair.head.arrays.totals[measure]
        already_aligned = self._covers_all_cases and pair.base_positions is pair.head_positions
        if not already_aligned:  # Selecting copies the arrays, so it is avoided where possible.
            base = base.select(pair.base_positions[self._indexes])
            head = head.select(pair.head_positions[self._indexes])

        if pair.base.only_crashed:
            # Base probably could not run here at all. Its crashes are not failures that head could improve on.
            base = base._replace(
                known=np.zeros_like(base.known), total=np.zeros_like(base.total), missing=base.expected
            )
        # Skipping a case that base ran could hide a regression, so its value at head counts as missing.
        newly_skipped = (head.expected == 0) & (base.expected > 0)
        return base, head._replace(missing=head.missing + newly_skipped)

    @cached_property
    def _base_crashes(self) -> Array:
        """Each case's crashes at base. They count as failures, but may have been caused by where base was run."""
        if self.measure != "pass_rate" or self.pair.base.only_crashed:
            return np.zeros(len(self._indexes), np.int32)
        positions = self.pair.base_positions[self._indexes]
        crashes: Array = self.pair.base.count_trials(Ending.CRASHED)[positions]
        return crashes

    @cached_property
    def _has_both_values(self) -> Array:
        base_means, head_means = self.case_means
        has_both: Array = ~np.isnan(base_means + head_means)
        return has_both

    @cached_property
    def _behaved_identically(self) -> bool:
        changed = self._indexes[np.nan_to_num(self.result().gains) != 0]
        if self.kind == "metric":
            return len(changed) == 0
        if not self.pair.have_same_outputs(self._indexes[self._has_both_values]):
            return False
        # A sandbox's files, the function's checks and its steps are results too, and no output shows them.
        if changed.size and self.pair.head.info.sandbox:
            return False
        return self.pair.have_same_behaviour(changed)

    def _is_negligible(self, interval: Interval, margin: float) -> bool:
        """Whether a resource's change is too small to matter. It can still be significant, if every case shares it."""
        if self.measure == "duration" and abs(interval.mean) < DURATION_NOISE_SECONDS:
            return True
        return -margin <= interval.low and interval.high <= margin

    def _case_differences(self, scenario: Scenario) -> Array:
        """Return head's mean minus base's for each case, with unknown values filled in as the scenario says."""
        if scenario == Scenario.OBSERVED:
            base_means, head_means = self.case_means
        else:
            worst, best = self._worst_and_best_values()
            base_fill, head_fill = (best, worst) if scenario == Scenario.WORST else (worst, best)
            base, head = self._totals
            base_means = _divide(base.total + (base.missing + self._base_crashes) * base_fill, base.expected)
            head_means = _divide(head.total + head.missing * head_fill, head.expected)
        differences: Array = head_means - base_means
        return differences

    def _worst_and_best_values(self) -> tuple[float, float]:
        lowest, highest = 0.0, 1.0
        if self.kind == "metric":
            # A metric has no fixed range, so an unknown value is assumed to lie within those that were observed.
            observed = np.concatenate(self.case_means)
            if not np.isnan(observed).all():
                lowest, highest = np.nanmin(observed), np.nanmax(observed)
        return (highest, lowest) if self.sign < 0 else (lowest, highest)

    def _test_differences(self, differences: Array) -> PairedResult:
        base_means, _ = self.case_means
        scale = np.abs(np.nan_to_num(base_means)) if self.kind == "metric" else 1
        differences[np.abs(differences) <= ROUNDING * scale] = 0
        gains = differences * self.sign
        totals, sizes = self._sum_by_unit(differences)
        sums = _compute_sums(totals, sizes)
        if sums is None:
            return PairedResult(None, 1.0, gains)

        p = _count_signs(totals).p
        if self.kind != "metric":
            return PairedResult(paired_difference_from_sums(sums), p, gains)
        bootstrap = bootstrap_mean(totals.data, sizes.data) if sums.units >= MIN_BOOTSTRAP_UNITS else None
        low, high, stderr = bootstrap or (-math.inf, math.inf, sums.stderr)
        return PairedResult(Interval(sums.mean, low, high, stderr, sums.n), p, gains)

    def _sum_by_unit(self, differences: Array) -> tuple[Array, Array]:
        """Return the total difference and the number of cases in each cluster or, without clusters, in each case."""
        is_known = ~np.isnan(differences)
        if self.pair.clusters is None:
            return differences[is_known], np.ones(int(is_known.sum()), int)
        clusters = self.pair.clusters[self._indexes][is_known]
        sizes = np.bincount(clusters)
        totals = np.bincount(clusters, weights=differences[is_known])
        return totals[sizes > 0], sizes[sizes > 0]

    def _test_aggregate(self) -> PairedResult:
        """Test an aggregate by a paired bootstrap.

        Computing an aggregate needs the user's code, so each run stored its values on the same resamples of its cases.
        """
        pair = self.pair
        no_gains = np.full(len(self._indexes), np.nan)
        base_mean, head_mean = self.overall_means
        if not self._has_same_resamples() or self.uncertain_count or base_mean is None or head_mean is None:
            return PairedResult(None, 1.0, no_gains)

        base_replicates = pair.base.aggregates.replicates.get(self.measure, [])
        head_replicates = pair.head.aggregates.replicates.get(self.measure, [])
        replicates = [
            head - base
            for base, head in zip(base_replicates, head_replicates, strict=False)
            if base is not None and head is not None
        ]
        difference = head_mean - base_mean
        low = high = stderr = z_score = 0.0
        if len(replicates) > 1:
            low, high, stderr = percentile_interval(replicates)
            z_score = abs(difference) / max(stderr, ROUNDING)
        # Resamples that never differ say nothing about how large a difference could be.
        if max(-low, high) <= ROUNDING:
            low, high = -math.inf, math.inf

        case_count = pair.head.measures[self.measure].estimate.n
        unit_count = case_count if pair.clusters is None else len(np.unique(pair.clusters))
        # However steady the resamples are, the p-value cannot be under that of a sign test on this many units.
        smallest_p = 0.5 ** (unit_count - 1)
        two_sided_p = math.erfc(z_score / math.sqrt(2))
        interval = Interval(difference, low, high, stderr or None, case_count)
        return PairedResult(interval, max(two_sided_p, smallest_p), no_gains)

    def _has_same_resamples(self) -> bool:
        base, head = self.pair.base, self.pair.head
        if self.pair.edited_ids or base.info.cluster != head.info.cluster:
            return False
        return base.aggregates.units == head.aggregates.units

    def _count_cases(self, confirmations: Confirmations) -> CaseCounts:
        pair = self.pair
        interval, _, gains = self.result()
        reruns = list(self.select_confirmations(confirmations).values())
        counts = CaseCounts(
            regressed=int(np.count_nonzero(gains < 0)),
            fixed=int(np.count_nonzero(gains > 0)),
            unchanged=int(np.count_nonzero(gains == 0)),
            not_comparable=len(gains) - (interval.n if interval else 0),
            confirmed=reruns.count("confirmed"),
            flaky=reruns.count("flaky"),
        )
        if self._covers_all_cases:
            return replace(counts, new=pair.new_count, removed=len(pair.removed_ids), changed=len(pair.edited_ids))
        return counts

    def _add_power_analysis(self, difference: Difference, margin: float, gated_count: int) -> Difference:
        """Add the smallest drop that the test could have detected, and how much more data would give a verdict."""
        totals, sizes = self._sum_by_unit(self.result().gains)
        sums = _compute_sums(totals, sizes)
        if sums is None:
            return difference

        # This is the part of the variance that comes from repeats disagreeing, which more repeats would reduce.
        repeat_noise = 0.0
        for side, means in zip(self._totals, self.case_means, strict=True):
            squared_deviations = side.squares - side.total * means
            variance_of_means = _divide(squared_deviations, side.known * (side.known - 1.0))
            repeat_noise += float(np.nansum(variance_of_means[self._has_both_values]))
        repeats = min(self.pair.base.info.repeats, self.pair.head.info.repeats)
        return replace(
            difference,
            detectable_drop=detectable_drop(sums, gated=gated_count),
            more_cases=cases_to_settle(sums, _count_signs(totals), margin=margin, gated=gated_count) or None,
            more_repeats=repeats_to_settle(sums, repeats, max(0.0, repeat_noise), margin=margin, gated=gated_count),
        )


def _divide(totals: Array, counts: Array) -> Array:
    """Divide element by element. A count of 0 gives NaN."""
    ratios = np.full(len(totals), np.nan)
    np.divide(totals, counts, out=ratios, where=counts > 0)
    return ratios


def _compute_sums(totals: Array, sizes: Array) -> Sums | None:
    """Do what `stats.intervals.sum_units` does, many times faster."""
    case_count = int(sizes.sum())
    if case_count == 0:
        return None
    total = float(totals.sum())
    residuals = totals - sizes * (total / case_count)
    squared_sizes = int((sizes**2).sum())
    weighted_residuals = float((residuals * sizes).sum())
    squared_residuals = float((residuals**2).sum())
    return Sums(len(sizes), case_count, total, squared_sizes, weighted_residuals, squared_residuals)


def _count_signs(totals: Array) -> SignCounts:
    # The totals are scaled, because the test takes a tiny one for a rounding error, and a metric's unit may be tiny.
    nonzero = totals[totals != 0]
    scaled = nonzero / np.abs(nonzero).max(initial=0)
    return count_signs((total, 1) for total in scaled.data)
