"""One measure over many cases. Repeats are averaged within a case first."""

from array import array
from collections.abc import Iterable, Sequence
from typing import Any

from trialkit.core.cases import Case
from trialkit.core.runs import EvalInfo
from trialkit.core.values import text_of
from trialkit.stats.bootstrap import bootstrap_mean
from trialkit.stats.intervals import mean_interval
from trialkit.store.database import Store


def cluster_of(case: Case, field: str | None) -> str:
    """The name of a case's unit. A case with an empty cluster field is a unit by itself."""
    value = case.get(field) if field else None
    return f"case {case.id}" if value in (None, "") else f"cluster {text_of(value).strip()}"


def clusters(store: Store, info: EvalInfo) -> dict[str, str]:
    """Each case's unit by its id, or nothing if the eval has no clusters."""
    return {case.id: cluster_of(case, info.cluster) for case in store.cases.of(info.dataset)} if info.cluster else {}


class Column:
    def __init__(self, lower_is_better: bool = False) -> None:
        self.values = 0
        """How many trials had one."""
        self.binary = True
        self._repeated = False
        self._means = array("d")
        self._clusters: dict[str, tuple[float, int]] = {}
        self._pick_worst = max if lower_is_better else min
        self._worst = self._median = 0.0

    def add(self, values: Sequence[float], cluster: str | None) -> None:
        """The values of one case's repeats."""
        if len(values) == 1:
            mean = worst = median = values[0]
        else:
            ordered, middle, self._repeated = sorted(values), len(values) // 2, True
            mean, worst = sum(values) / len(values), self._pick_worst(values)
            median = (ordered[middle] + ordered[~middle]) / 2
        self.values += len(values)
        self.binary = self.binary and all(value in (0, 1) for value in values)
        self._worst += worst
        self._median += median
        self._means.append(mean)
        if cluster:
            total, size = self._clusters.get(cluster, (0.0, 0))
            self._clusters[cluster] = (total + mean, size + 1)

    def _units(self) -> Iterable[tuple[float, int]]:
        return self._clusters.values() or ((mean, 1) for mean in self._means)

    def _spread(self, trials: int) -> dict[str, Any]:
        n = len(self._means)
        views = {"worst": self._worst / n, "median": self._median / n} if n else {}
        return {"n": n, "missing": trials - self.values, **views}

    def rate(self, trials: int) -> dict[str, Any]:
        """The fields of an Estimate, for values from 0 to 1."""
        single = all(size == 1 for _, size in self._clusters.values())
        interval = mean_interval(self._units(), self.binary and single and not self._repeated)
        return (interval._asdict() if interval else {}) | self._spread(trials)

    def quantity(self, trials: int) -> dict[str, Any]:
        """The fields of an Estimate, for any values. Where they are too few or all alike, there is no interval."""
        low, high, stderr = bootstrap_mean(list(self._units())) or (0, 0, None)
        interval = {"low": low, "high": high} if low < high else {}
        return {"mean": sum(self._means) / len(self._means), "stderr": stderr, **interval, **self._spread(trials)}
