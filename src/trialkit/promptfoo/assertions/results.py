"""The result of an assertion, and how the results of several combine into a test's verdict."""

from collections import defaultdict
from typing import NamedTuple

from trialkit.values.record import Record


class WeightedScore(NamedTuple):
    """One contribution to a named score."""

    name: str
    score: float
    weight: float
    reason: str = ""
    passed: bool | None = None
    """The assertion's verdict. A score that a script has named has none."""


class Result(Record):
    """What an assertion found. A script's score may be any finite number, and the others are from 0 to 1."""

    passed: bool
    score: float
    reason: str = ""
    named: tuple[WeightedScore, ...] = ()
    """The scores that a script has named, or those of the assertions in a set."""

    @property
    def named_scores(self) -> dict[str, float]:
        """The weighted mean of the contributions to each name."""
        by_name = defaultdict(list)
        for part in self.named:
            by_name[part.name].append((part.score, part.weight))
        return {name: _weighted_mean(parts) for name, parts in by_name.items()}

    def reason_for(self, name: str) -> str:
        """Return the reasons of the assertions that are reported under a name."""
        return "\n".join(part.reason for part in self.named if part.name == name and part.reason)

    def verdict_for(self, name: str) -> bool | None:
        """Return whether all the assertions that are reported under a name passed, or None if there are none."""
        verdicts = [part.passed for part in self.named if part.name == name and part.passed is not None]
        return all(verdicts) if verdicts else None


class WeightedResult(NamedTuple):
    """A result, with its assertion's `weight` and the name of the score that reports it."""

    result: Result
    weight: float
    name: str


def combine(parts: list[WeightedResult], threshold: float | None) -> Result:
    """Every result must pass. If there is a threshold, their weighted mean must reach it instead."""
    score = _weighted_mean([(part.result.score, part.weight) for part in parts])
    reasons = [part.result.reason for part in parts if not part.result.passed]
    passed = not reasons
    if threshold is not None:
        passed = score >= threshold
        if not passed:
            reasons.insert(0, f"the weighted score {score:.4g} is under the threshold of {threshold:g}")

    named = []
    for result, weight, name in parts:
        weight = weight or 1  # An assertion with no weight is still reported.
        if name:
            named.append(WeightedScore(name, result.score, weight, result.reason, result.passed))
        for inner in result.named:
            if inner.name != name:
                named.append(inner._replace(weight=inner.weight * weight))
    return Result(passed, score, ";\n".join(reasons), tuple(named))


def _weighted_mean(parts: list[tuple[float, float]]) -> float:
    # `sum` corrects rounding errors since Python 3.12, which would move a score that is right at its threshold.
    total = 0.0
    total_weight = 0.0
    for score, weight in parts:
        total += score * weight
        total_weight += weight
    return total / total_weight if total_weight > 0 else 0.0
