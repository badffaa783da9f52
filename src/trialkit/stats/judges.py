"""A judge against manual grades."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Generic, NamedTuple, TypeVar

from trialkit.stats.intervals import TAIL, Interval

Label = TypeVar("Label", bound=Hashable)


class Agreement(NamedTuple, Generic[Label]):
    """`confusion` is {manual: {judge: count}}. Kappa is None where both gave one and the same label throughout."""

    n: int
    agreed: int
    kappa: float | None
    confusion: dict[Label, dict[Label, int]]


def agreement(pairs: Iterable[tuple[Label, Label]]) -> Agreement[Label]:
    """Cohen's kappa of (manual, judge) labels. A missing verdict, given as None, is a label like any other."""
    confusion: dict[Label, dict[Label, int]] = {}
    judged: Counter[Label] = Counter()
    for (manual, judge), count in Counter(pairs).items():
        confusion.setdefault(manual, {})[judge] = count
        judged[judge] += count
    n = judged.total()
    agreed = sum(row.get(label, 0) for label, row in confusion.items())
    chance = sum(sum(row.values()) * judged[label] for label, row in confusion.items())
    return Agreement(n, agreed, (n * agreed - chance) / (n * n - chance) if chance < n * n else None, confusion)


def corrected_rate(pairs: Iterable[tuple[bool, bool]], judge_passes: int, trials: int) -> Interval | None:
    """The pass rate that manual grades would give all `trials`, from (manual, judge) on a random sample of them.

    `n` is the size of the sample. None for fewer than 2.
    """
    counts = Counter(pairs)
    n = counts.total()
    if n < 2:
        return None
    if n > trials or not 0 <= judge_passes <= trials:
        raise ValueError(f"{n} manual grades and {judge_passes} passes cannot both come from {trials} trials")
    from scipy.special import stdtrit

    share = judge_passes / trials
    passed, passed_variance = _rate(counts[True, True], counts[False, True])
    failed, failed_variance = _rate(counts[True, False], counts[False, False])
    mean = share * passed + (1 - share) * failed
    between = (passed - failed) ** 2 * share * (1 - share) / trials
    stderr = math.sqrt(share**2 * passed_variance + (1 - share) ** 2 * failed_variance + between)
    half = float(stdtrit(n - 1, 1 - TAIL)) * stderr
    return Interval(mean, max(0.0, mean - half), min(1.0, mean + half), stderr, n)


def _rate(passes: int, fails: int) -> tuple[float, float]:
    rate = (passes + 0.5) / (passes + fails + 1)
    return rate, rate * (1 - rate) / (passes + fails + 2)
