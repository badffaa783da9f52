"""One measure over many cases, as running sums. Repeats are averaged within a case first."""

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

Values = list[tuple[int, float]]
"""For each trial that has one, its case's position and its value. A case's repeats stand together."""


def cluster_of(case: Case, field: str | None) -> str:
    """The name of a case's unit. A case with an empty cluster field is a unit by itself."""
    value = case.get(field) if field else None
    return f"case {case.id}" if value in (None, "") else f"cluster {to_text(value).strip()}"


def clusters(store: Store, info: EvalInfo) -> Sequence[int]:
    """The number of each case's unit, in the dataset's order, or nothing if the eval has no clusters."""
    numbers: dict[str, int] = {}
    cases = store.cases.iter_cases(info.dataset) if info.cluster else ()
    return array("I", (numbers.setdefault(cluster_of(case, info.cluster), len(numbers)) for case in cases))


def by_case(values: Values) -> Iterator[tuple[int, list[float]]]:
    return ((position, [value for _, value in group]) for position, group in groupby(values, itemgetter(0)))


class Column:
    """Values from 0 to 1. It holds nothing for a case, and two numbers for a cluster."""

    def __init__(self, clusters: Sequence[int], lower_is_better: bool = False) -> None:
        self.binary = True
        self._cluster_at = clusters
        self._pick_worst = max if lower_is_better else min
        self._trials = self._cases = 0
        self._worst = self._median = 0.0
        self._unclustered = SumsAccumulator()
        self._clusters: dict[int, Unit] = {}

    def add(self, values: Values) -> None:
        cases = dict(values)
        self.binary = self.binary and set(map(itemgetter(1), values)) <= {0.0, 1.0}
        worst = medians = list(cases.values())
        if len(cases) < len(values):
            repeats = dict(by_case(values))
            cases = {position: sum(each) / len(each) for position, each in repeats.items()}
            worst, medians = list(map(self._pick_worst, repeats.values())), list(map(_median, repeats.values()))
        self._trials += len(values)
        self._cases += len(cases)
        self._worst, self._median = sum(worst, self._worst), sum(medians, self._median)
        self._keep(cases)

    def _keep(self, means: dict[int, float]) -> None:
        if self._cluster_at:
            for position, mean in means.items():
                total, size = self._clusters.get(cluster := self._cluster_at[position], (0.0, 0))
                self._clusters[cluster] = (total + mean, size + 1)
        elif self.binary and self._cases == self._trials:  # Counting gives the same sums, sooner.
            for mean, times in Counter(means.values()).items():
                self._unclustered.add([(mean, 1)], times)
        else:
            self._unclustered.add(zip(means.values(), repeat(1)))

    def figures(self, trials: int) -> dict[str, Any]:
        """The fields of an Estimate."""
        n = self._cases
        views = {"worst": self._worst / n, "median": self._median / n} if n else {}
        return self._interval() | {"n": n, "missing": trials - self._trials, **views}

    def _interval(self) -> dict[str, Any]:
        sums = sum_units(self._clusters.values()) or self._unclustered.sums()
        return mean_interval_from_sums(sums, self.binary and sums.units == self._trials)._asdict() if sums else {}


class Quantity(Column):
    """Any values. Their bootstrap needs each case's mean, which is 8 bytes."""

    def __init__(self, clusters: Sequence[int], lower_is_better: bool) -> None:
        super().__init__(clusters, lower_is_better)
        self._means = array("d")

    def _keep(self, means: dict[int, float]) -> None:
        self._means.extend(means.values())
        if self._cluster_at:
            super()._keep(means)

    def _interval(self) -> dict[str, Any]:
        """Where the values are too few or all alike, there is none."""
        totals, sizes = zip(*self._clusters.values(), strict=True) if self._clusters else (self._means, None)
        low, high, stderr = bootstrap_mean(totals, sizes) or (0, 0, None)
        interval = {"low": low, "high": high} if low < high and len(totals) >= MIN_BOOTSTRAP_UNITS else {}
        return {"mean": sum(self._means) / len(self._means), "stderr": stderr, **interval}


def _median(values: list[float]) -> float:
    ordered, middle = sorted(values), len(values) // 2
    return (ordered[middle] + ordered[~middle]) / 2
