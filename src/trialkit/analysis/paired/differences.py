"""One measure on a pair of sides, three ways: as seen, and with all that is unknown against head, and for it."""

import math
from collections.abc import Mapping
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from trialkit.analysis.baseline_evidence import ResultKey
from trialkit.analysis.paired.matching import Pair
from trialkit.analysis.paired.side_arrays import CRASHED, Array, Values
from trialkit.records.comparisons import CaseCounts, ComparisonVerdict, Confirmation, Difference
from trialkit.records.run_summaries import MetricEstimate
from trialkit.stats.bootstrap import MIN_BOOTSTRAP_UNITS, bootstrap_mean, percentile_interval
from trialkit.stats.intervals import Interval, Sums
from trialkit.stats.paired import SignCounts, count_signs, paired_difference_from_sums
from trialkit.stats.power import cases_to_settle, detectable_drop, repeats_to_settle
from trialkit.stats.verdicts import decide_verdict

SEEN, WORST, BEST = WAYS = range(3)
ROUNDING = 1e-9

Confirmations = Mapping[ResultKey, Confirmation]


class Reading(NamedTuple):
    """One way's result. `gains` has how much better each paired case is at head, or NaN where it is left out."""

    interval: Interval | None
    p: float
    gains: Array


class PairedTest:
    """`within` narrows it to some of the paired cases."""

    def __init__(self, pair: Pair, measure: str, gated: bool = False, within: Array | None = None) -> None:
        self.pair, self.measure, self.gated, self.kind = pair, measure, gated, pair.measures[measure]
        self.within = np.arange(len(pair.at_head)) if within is None else within
        self._whole = within is None
        estimate = pair.head.measures[measure][1]
        self.unit, self.better = (
            (estimate.unit, estimate.better) if isinstance(estimate, MetricEstimate) else ("", "higher")
        )
        self.sign = -1 if self.better == "lower" else 1
        self._readings: dict[int, Reading] = {}

    @cached_property
    def _values(self) -> tuple[Values, Values]:
        """An aggregate has no value for a case, so there these tell only which cases finished."""
        pair, measure = self.pair, "pass_rate" if self.kind == "aggregate" else self.measure
        # Where each case pairs with the one at its own position, a view saves a copy.
        aligned = self._whole and pair.at_base is pair.at_head
        base, head = (
            side.arrays.values[measure].at(slice(None) if aligned else positions[self.within])
            for side, positions in ((pair.base, pair.at_base), (pair.head, pair.at_head))
        )
        if pair.base.never_started:
            base = Values(0 * base.known, 0 * base.total, base.squares, base.owed + base.known)
        newly_skipped = (head.known + head.owed == 0) & (base.known + base.owed > 0)
        return base, head._replace(owed=head.owed + newly_skipped)

    @cached_property
    def means(self) -> tuple[Array, Array]:
        """Each case's mean at base and at head, or NaN."""
        base, head = self._values
        return _ratio(base.total, base.known), _ratio(head.total, head.known)

    @cached_property
    def _crashes(self) -> Array:
        """Base's own errors count as fails, and yet may have come from where it was run."""
        counted = self.measure == "pass_rate" and not self.pair.base.never_started
        return self.pair.base.ended(CRASHED)[self.pair.at_base[self.within]] * counted

    @cached_property
    def open(self) -> int:
        """The cases on which the three ways may differ."""
        if self.kind == "aggregate":
            sides = self.pair.base, self.pair.head
            lacking = (
                s.measures[self.measure][1].missing + s.tally.counts["errored"] - s.tally.counts["skipped"]
                for s in sides
            )
            return max(*lacking, 0)
        base, head = self._values
        return int(np.count_nonzero((base.owed + head.owed + self._crashes > 0) & (base.known + base.owed > 0)))

    def reading(self, way: int = SEEN) -> Reading:
        way = way if self.open and self.kind != "aggregate" else SEEN
        if way not in self._readings:
            self._readings[way] = self._resampled() if self.kind == "aggregate" else self._read(self._differences(way))
        return self._readings[way]

    def _differences(self, way: int) -> Array:
        if way == SEEN:
            return self.means[1] - self.means[0]
        (base, head), seen = self._values, np.concatenate(self.means)
        # A metric has no range of its own, so what is unknown is taken to lie within what was seen.
        bounded = self.kind != "metric" or np.isnan(seen).all()
        bad, good = ((0.0, 1.0) if bounded else (np.nanmin(seen), np.nanmax(seen)))[:: self.sign]
        for_base, for_head = (good, bad) if way == WORST else (bad, good)
        before = _ratio(base.total + (base.owed + self._crashes) * for_base, base.known + base.owed)
        return _ratio(head.total + head.owed * for_head, head.known + head.owed) - before

    def _read(self, differences: Array) -> Reading:
        scale = np.abs(np.nan_to_num(self.means[0])) if self.kind == "metric" else 1
        differences[np.abs(differences) <= ROUNDING * scale] = 0
        totals, sizes = self._units(differences)
        gains, sums = differences * self.sign, _sums(totals, sizes)
        if sums is None:
            return Reading(None, 1.0, gains)
        p = _signs(totals).p
        if self.kind == "metric":
            drawn = bootstrap_mean(totals.data, sizes.data) if sums.units >= MIN_BOOTSTRAP_UNITS else None
            low, high, stderr = drawn or (-math.inf, math.inf, sums.stderr)
            return Reading(Interval(sums.mean, low, high, stderr, sums.n), p, gains)
        return Reading(paired_difference_from_sums(sums), p, gains)

    def _units(self, differences: Array) -> tuple[Array, Array]:
        known = ~np.isnan(differences)
        if self.pair.units is None:
            return differences[known], np.ones(int(known.sum()), int)
        units = self.pair.units[self.within][known]
        sizes = np.bincount(units)
        return np.bincount(units, differences[known])[sizes > 0], sizes[sizes > 0]

    def _resampled(self) -> Reading:
        """An aggregate needs the user's code, so each run stored its value on the same resamples of the same units."""
        pair, name, nothing = self.pair, self.measure, np.full(len(self.within), np.nan)
        base, head = pair.base.aggregated, pair.head.aggregated
        before, after = pair.base.measures[name][1], pair.head.measures[name][1]
        alike = base.units == head.units and not pair.changed and pair.base.info.cluster == pair.head.info.cluster
        if not alike or self.open or before.mean is None or after.mean is None:
            return Reading(None, 1.0, nothing)
        both = zip(base.replicates.get(name, []), head.replicates.get(name, []), strict=False)
        replicates = [late - early for early, late in both if early is not None and late is not None]
        diff = after.mean - before.mean
        low, high, stderr = percentile_interval(replicates) if len(replicates) > 1 else (0, 0, 0)
        units = after.n if pair.units is None else len(np.unique(pair.units))
        # However steady the resamples, G units say no more than G coins that all fell the same way.
        z = abs(diff) / max(stderr, ROUNDING) if len(replicates) > 1 else 0
        p = max(math.erfc(z / math.sqrt(2)), 0.5 ** (units - 1))
        if max(-low, high) <= ROUNDING:
            low, high = -math.inf, math.inf
        return Reading(Interval(diff, low, high, stderr or None, after.n), p, nothing)

    @cached_property
    def _paired(self) -> Array:
        paired: Array = ~np.isnan(self.means[0] + self.means[1])
        return paired

    @cached_property
    def levels(self) -> tuple[float | None, float | None]:
        """The measure at base and at head, over the cases that pair."""
        if self.kind == "aggregate":
            return self.pair.base.measures[self.measure][1].mean, self.pair.head.measures[self.measure][1].mean
        base, head = (float(means[self._paired].mean()) if self._paired.any() else None for means in self.means)
        return base, head

    @cached_property
    def _identical(self) -> bool:
        pair, moved = self.pair, self.within[np.nan_to_num(self.reading().gains) != 0]
        if self.kind == "metric":
            return not moved.size
        # A sandbox's files, the function's checks and its steps are results too, and no output shows them.
        if not pair.same_outputs(self.within[self._paired]) or (moved.size and pair.head.info.sandbox):
            return False
        return pair.same_doings(moved)

    @cached_property
    def equal_repeats(self) -> bool:
        """Whether each paired case has as many values at head as at base."""
        base, head = self._values
        return self.kind != "aggregate" and bool((base.known == head.known)[self._paired].all())

    def changed_units(self, way: int) -> int:
        """How many units differ between the sides. Any of an aggregate's cases may."""
        if self.kind == "aggregate":
            return len(self.within)
        totals, _ = self._units(self.reading(way).gains)
        return int(np.count_nonzero(totals))

    def verdict(self, way: int, p_adjusted: float, margin: float) -> ComparisonVerdict:
        """A metric has units of its own, so its margin is a share of base's mean."""
        even = self.equal_repeats
        interval = self.reading(way).interval
        margin *= abs(self.levels[0] or 0) if self.kind == "metric" else 1
        found = decide_verdict(interval, p_adjusted, margin=margin, equal_repeats=even, lower_is_better=self.sign < 0)
        could_be_same = found == "inconclusive" and interval and (way == SEEN or not self.open)
        return "same" if could_be_same and self._identical else found

    def regressed(self, way: int = SEEN) -> Array:
        """Indexes of the paired cases that are worse at head."""
        return self.within[self.reading(way).gains < 0]

    def hidden(self) -> list[int]:
        """Indexes of the cases that may be worse: head met an outside error, and all is known at base."""
        pair, unsure = self.pair, self._values[0].owed + self._crashes
        possible = np.setdiff1d(self.regressed(WORST), [*self.regressed(), *self.within[unsure > 0]]).tolist()
        return [at for at in possible if any(brief.error for brief in pair.head.briefs(pair.at_head[at]))]

    def shown(self, confirmations: Confirmations, way: int = SEEN) -> dict[int, Confirmation]:
        """What running them again showed of the regressed cases, by their indexes."""
        regressed = self.regressed(way).tolist() if confirmations else []
        found = {index: confirmations.get((*self.pair.key, self.pair.case_id(index))) for index in regressed}
        return {index: each for index, each in found.items() if each}

    def _counts(self, confirmations: Confirmations) -> CaseCounts:
        pair, (interval, _, gains), shown = self.pair, self.reading(), list(self.shown(confirmations).values())
        moves = [int(np.count_nonzero(moved)) for moved in (gains < 0, gains > 0, gains == 0)]
        others = (pair.new, len(pair.removed), len(pair.changed)) if self._whole else (0, 0, 0)
        left_out = len(gains) - (interval.n if interval else 0)
        return CaseCounts(*moves, *others, left_out, shown.count("confirmed"), shown.count("flaky"))  # type: ignore[call-arg]

    def _settling(self, margin: float, gated: int) -> dict[str, Any]:
        totals, sizes = self._units(self.reading().gains)
        if not (sums := _sums(totals, sizes)):
            return {}
        noise = sum(
            float(np.nansum(_ratio(v.squares - v.total * mean, v.known * (v.known - 1.0))[self._paired]))
            for v, mean in zip(self._values, self.means, strict=True)
        )
        repeats = min(self.pair.base.info.repeats, self.pair.head.info.repeats)
        return {
            "detectable_drop": detectable_drop(sums, gated=gated),
            "more_cases": cases_to_settle(sums, _signs(totals), margin=margin, gated=gated) or None,
            "more_repeats": repeats_to_settle(sums, repeats, max(0.0, noise), margin=margin, gated=gated),
        }

    def difference(self, p_adjusted: float, margin: float, confirmations: Confirmations, gated: int = 0) -> Difference:
        """With the number of `gated` measures, an inconclusive one also says what would settle it."""
        pair, (interval, p, _), found = self.pair, self.reading(), self.verdict(SEEN, p_adjusted, margin)
        figures: dict[str, Any] = {}
        if interval:
            figures = {"n": interval.n, "diff": interval.mean, "stderr": interval.stderr}
            figures |= {"low": interval.low, "high": interval.high} if math.isfinite(interval.low) else {}
        if gated and self.gated and found == "inconclusive" and self.kind in ("rate", "score"):
            figures |= self._settling(margin, gated)
        return Difference(
            eval=pair.eval,
            measure=self.measure,
            base_variant=pair.base.variant,
            head_variant=pair.head.variant,
            base=self.levels[0],
            head=self.levels[1],
            p=p,
            p_adjusted=p_adjusted,
            gated=self.gated,
            verdict=found,
            cases=self._counts(confirmations),
            base_run=pair.base.run.id,
            head_run=pair.head.run.id,
            title=pair.title,
            kind=self.kind,
            unit=self.unit,
            better=self.better,
            **figures,
        )


def _ratio(totals: Array, counts: Array) -> Array:
    ratios = np.full(len(totals), np.nan)
    np.divide(totals, counts, out=ratios, where=counts > 0)
    return ratios


def _sums(totals: Array, sizes: Array) -> Sums | None:
    """What `sums_of` gives, many times as fast."""
    if not (n := int(sizes.sum())):
        return None
    total = float(totals.sum())
    residuals = totals - sizes * (total / n)
    return Sums(
        len(sizes), n, total, int((sizes**2).sum()), float((residuals * sizes).sum()), float((residuals**2).sum())
    )


def _signs(totals: Array) -> SignCounts:
    """Scaled, since the test takes a tiny total for a rounding error, and a metric's unit may be tiny."""
    moved = totals[totals != 0]
    return count_signs((each, 1) for each in (moved / np.abs(moved).max(initial=0)).data)
