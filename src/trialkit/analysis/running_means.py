"""Estimates one measure over many cases from running sums. A case's repeats are averaged first.

A confidence interval counts independent *units*. A unit is a cluster of related cases or, without clusters, one case.
"""

from array import array
from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import groupby, repeat
from operator import itemgetter
from typing import Any

from trialkit.records.cases import Case
from trialkit.records.runs import EvalInfo
from trialkit.stats.bootstrap import MIN_BOOTSTRAP_UNITS, bootstrap_mean
from trialkit.stats.intervals import SumsAccumulator, Unit, mean_interval_from_sums, sum_units
from trialkit.store.database import Store
from trialkit.values.jsonable import to_text

TrialValues = list[tuple[int, float]]
"""For each trial that has a value, its case's position and that value. A case's repeats are adjacent."""


def get_cluster(case: Case, field: str | None) -> str:
    """Return the name of a case's unit. A case whose cluster field is empty is a unit by itself."""
    value = case.get(field) if field else None
    if value in (None, ""):
        return f"case {case.id}"
    return f"cluster {to_text(value).strip()}"


def number_clusters(store: Store, info: EvalInfo) -> Sequence[int]:
    """Return the number of each case's unit, in the dataset's order. It is empty if the eval has no clusters."""
    numbers = array("I")
    if info.cluster:
        number_by_name: dict[str, int] = {}
        for case in store.cases.iter_cases(info.dataset):
            name = get_cluster(case, info.cluster)
            numbers.append(number_by_name.setdefault(name, len(number_by_name)))
    return numbers


def group_by_case(values: TrialValues) -> Iterator[tuple[int, list[float]]]:
    """Yield each case's position with the values of its repeats."""
    for position, repeats in groupby(values, key=itemgetter(0)):
        yield position, [value for _, value in repeats]


class ScoreAccumulator:
    """Accumulates values from 0 to 1. It keeps nothing for each case, and two numbers for each cluster."""

    def __init__(self, clusters: Sequence[int], lower_is_better: bool = False) -> None:
        self.binary = True
        """Whether every value so far is 0 or 1."""
        self._cluster_by_position = clusters
        self._pick_worst = max if lower_is_better else min
        self._trial_count = 0
        self._case_count = 0
        self._sum_of_worst = 0.0
        self._sum_of_medians = 0.0
        self._unclustered_sums = SumsAccumulator()
        self._cluster_totals: dict[int, Unit] = {}

    def add(self, values: TrialValues) -> None:
        """Add a batch of values. All the repeats of a case must be in the same batch."""
        if self.binary:
            self.binary = set(map(itemgetter(1), values)) <= {0.0, 1.0}

        case_means = dict(values)
        if len(case_means) == len(values):  # No case has repeats.
            worst = medians = list(case_means.values())
        else:
            repeats_by_case = dict(group_by_case(values))
            case_means = {position: sum(repeats) / len(repeats) for position, repeats in repeats_by_case.items()}
            worst = list(map(self._pick_worst, repeats_by_case.values()))
            medians = list(map(_median, repeats_by_case.values()))

        self._trial_count += len(values)
        self._case_count += len(case_means)
        self._sum_of_worst = sum(worst, self._sum_of_worst)
        self._sum_of_medians = sum(medians, self._sum_of_medians)
        self._add_case_means(case_means)

    def estimate_fields(self, total_trials: int) -> dict[str, Any]:
        """Return the fields of an `Estimate`. `total_trials` includes those that have no value."""
        fields = self._interval_fields()
        fields["n"] = self._case_count
        fields["missing"] = total_trials - self._trial_count
        if self._case_count:
            fields["worst"] = self._sum_of_worst / self._case_count
            fields["median"] = self._sum_of_medians / self._case_count
        return fields

    def _add_case_means(self, case_means: dict[int, float]) -> None:
        if self._cluster_by_position:
            for position, mean in case_means.items():
                cluster = self._cluster_by_position[position]
                total, size = self._cluster_totals.get(cluster, (0.0, 0))
                self._cluster_totals[cluster] = (total + mean, size + 1)
        elif self.binary and self._case_count == self._trial_count:
            # With only zeros and ones, counting them gives the same sums faster.
            for mean, count in Counter(case_means.values()).items():
                self._unclustered_sums.add([(mean, 1)], count)
        else:
            self._unclustered_sums.add(zip(case_means.values(), repeat(1)))

    def _interval_fields(self) -> dict[str, Any]:
        sums = sum_units(self._cluster_totals.values()) or self._unclustered_sums.sums()
        if not sums:
            return {}
        is_binomial = self.binary and sums.units == self._trial_count
        return mean_interval_from_sums(sums, is_binomial)._asdict()


class MetricAccumulator(ScoreAccumulator):
    """Accumulates values of any size. Their interval is a bootstrap, so it keeps each case's mean, in 8 bytes."""

    def __init__(self, clusters: Sequence[int], lower_is_better: bool) -> None:
        super().__init__(clusters, lower_is_better)
        self._case_means = array("d")

    def _add_case_means(self, case_means: dict[int, float]) -> None:
        self._case_means.extend(case_means.values())
        if self._cluster_by_position:
            super()._add_case_means(case_means)

    def _interval_fields(self) -> dict[str, Any]:
        """There is no interval if the values are too few, or all the same."""
        totals: Sequence[float] = self._case_means
        sizes = None
        if self._cluster_totals:
            totals, sizes = zip(*self._cluster_totals.values(), strict=True)

        fields: dict[str, Any] = {"mean": sum(self._case_means) / len(self._case_means)}
        bootstrap = bootstrap_mean(totals, sizes)
        if bootstrap:
            low, high, stderr = bootstrap
            fields["stderr"] = stderr
            if low < high and len(totals) >= MIN_BOOTSTRAP_UNITS:
                fields.update(low=low, high=high)
        return fields


def _median(values: list[float]) -> float:
    # Importing `statistics` for this would slow the start of every run.
    ordered = sorted(values)
    lower_middle = ordered[(len(ordered) - 1) // 2]
    upper_middle = ordered[len(ordered) // 2]
    return (lower_middle + upper_middle) / 2
