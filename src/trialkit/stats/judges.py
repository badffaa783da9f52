"""Checking an LLM judge against manual grades, and correcting its pass rate with them."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable
from typing import Generic, NamedTuple, TypeVar

from trialkit.stats.intervals import TAIL_PROBABILITY, Interval

Label = TypeVar("Label", bound=Hashable)


class Agreement(NamedTuple, Generic[Label]):
    """How well a judge's labels agree with manual ones, over `n` trials."""

    n: int
    agreed: int
    kappa: float | None
    """Cohen's kappa. It is undefined, and None, if both sides always gave one and the same label."""
    confusion: dict[Label, dict[Label, int]]
    """The confusion matrix, as {manual label: {judge's label: count}}."""


def measure_agreement(pairs: Iterable[tuple[Label, Label]]) -> Agreement[Label]:
    """Compare pairs of (manual label, judge's label). A missing verdict, given as None, is a label like any other."""
    confusion: dict[Label, dict[Label, int]] = {}
    manual_counts: Counter[Label] = Counter()
    judge_counts: Counter[Label] = Counter()
    for (manual_label, judge_label), count in Counter(pairs).items():
        row = confusion.setdefault(manual_label, {})
        row[judge_label] = count
        manual_counts[manual_label] += count
        judge_counts[judge_label] += count

    n = judge_counts.total()
    agreed = sum(row.get(label, 0) for label, row in confusion.items())
    # Kappa is (observed − chance) / (1 − chance). Each share is multiplied by n² here, which keeps it a whole number.
    chance = sum(count * judge_counts[label] for label, count in manual_counts.items())
    kappa = None
    if chance < n * n:
        kappa = (n * agreed - chance) / (n * n - chance)
    return Agreement(n=n, agreed=agreed, kappa=kappa, confusion=confusion)


def estimate_corrected_rate(pairs: Iterable[tuple[bool, bool]], judge_passes: int, trials: int) -> Interval | None:
    """Estimate the pass rate that manual grading would give to all `trials`, of which the judge passed `judge_passes`.

    `pairs` holds (passed manually, passed by the judge) for a random sample of those trials. The result's `n` is the
    size of that sample. The result is None if the sample has fewer than 2 trials.
    """
    counts = Counter(pairs)
    n = counts.total()
    if n < 2:
        return None
    if n > trials or not 0 <= judge_passes <= trials:
        raise ValueError(f"{n} manual grades and {judge_passes} passes cannot both come from {trials} trials")
    from scipy.special import stdtrit

    # The manual pass rate is estimated separately among the trials that the judge passed and those that it failed.
    # The two rates are then weighted by the judge's verdicts on all the trials.
    rate_if_passed, variance_if_passed = _estimate_rate(passes=counts[True, True], fails=counts[False, True])
    rate_if_failed, variance_if_failed = _estimate_rate(passes=counts[True, False], fails=counts[False, False])
    judge_rate = judge_passes / trials
    mean = judge_rate * rate_if_passed + (1 - judge_rate) * rate_if_failed

    variance_within = judge_rate**2 * variance_if_passed + (1 - judge_rate) ** 2 * variance_if_failed
    variance_between = (rate_if_passed - rate_if_failed) ** 2 * judge_rate * (1 - judge_rate) / trials
    stderr = math.sqrt(variance_within + variance_between)
    t_quantile = float(stdtrit(n - 1, 1 - TAIL_PROBABILITY))
    half_width = t_quantile * stderr
    return Interval(mean, low=max(0.0, mean - half_width), high=min(1.0, mean + half_width), stderr=stderr, n=n)


def _estimate_rate(passes: int, fails: int) -> tuple[float, float]:
    """Return the mean and variance of a pass rate under the Jeffreys prior, which adds half a pass and half a fail."""
    rate = (passes + 0.5) / (passes + fails + 1)
    variance = rate * (1 - rate) / (passes + fails + 2)
    return rate, variance
