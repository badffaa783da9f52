"""Scores made from other scores."""

import math
import re
from collections.abc import Awaitable, Mapping
from typing import Any, overload

from trialkit.records.scores import PASS_AT, Score
from trialkit.scorers.reading import NO_OUTPUT, quote
from trialkit.tracing.awaiting import must_be_awaited
from trialkit.values.jsonable import to_jsonable


@overload
def negate(score: Score | float | bool) -> Score: ...
@overload
def negate(score: Awaitable[Score]) -> Awaitable[Score]: ...
def negate(score: Score | float | bool | Awaitable[Score]) -> Score | Awaitable[Score]:
    """The opposite of a score: a pass for a fail, or 1 − a number. That of a judge is awaited, as the judge is.

    A score that failed because there was no output still fails.
    """
    if isinstance(score, Awaitable):
        return negated(score)
    if isinstance(score, Score) and not score and score.reason == NO_OUTPUT.reason:
        return score
    value = _read_value(score, "the score to negate")
    reason = f"the score is {quote(value)}"
    if isinstance(score, Score) and score.reason:
        reason = score.reason

    opposite_value = (not value) if isinstance(value, bool) else 1.0 - value
    if opposite_value < PASS_AT:
        reason = f"expected the opposite of: {reason}"
    return Score(opposite_value, reason)


@must_be_awaited
async def negated(judge: Awaitable[Score]) -> Score:
    return negate(await judge)


"""The async form of `negate`. Its name appears in the error for a result that is never awaited."""


def weighted(scores: Mapping[str, Score | float | bool], /, **weights: float) -> Score:
    """The weighted mean of the named scores, as in `weighted(trial.scores, correct=3, polite=1)`.

    It is an error if a named score is absent, because a mean without it would measure something else.
    """
    if not all(isinstance(weight, int | float) and 0 <= weight < math.inf for weight in weights.values()):
        raise ValueError(f"each weight must be a finite number from 0 up; got {quote(weights)}")
    weights = {name: weight for name, weight in weights.items() if weight}
    if not weights:
        raise ValueError("weighted needs a weight above 0, as in weighted(trial.scores, correct=3, polite=1)")
    absent = [name for name in weights if name not in scores]
    for name in absent:
        _check_grading_axes(name, scores)
    if absent:
        raise ValueError(
            f"this trial has no score {', '.join(map(quote, absent))} to weigh, only {quote(list(scores))}; check the "
            "name and that its scorer comes earlier, or, if it can be skipped, return tk.skip(why) when it is absent"
        )
    values = {name: float(_read_value(scores[name], f"the score {quote(name)}")) for name in weights}
    weighted_sum = math.fsum(values[name] * weight for name, weight in weights.items())
    mean = weighted_sum / math.fsum(weights.values())
    parts = ", ".join(f"{name} {values[name]:.3g} × {weight:g}" for name, weight in weights.items())
    # Rounding keeps a mean that is exactly at a pass mark from falling just under it.
    return Score(round(mean, 12), f"weighs {parts}")


def _check_grading_axes(name: str, scores: Mapping[str, Any]) -> None:
    """Raise ValueError if the score exists only for each cell of a grading matrix, as in `faithful[judge=a]`."""
    cells = [measure for measure in scores if measure.startswith(f"{name}[")]
    if not cells:
        return
    axes = re.findall(r"(?:\[|, )(\w+)=", cells[0])
    raise ValueError(
        f"the score {quote(name)} has a value for each cell of the grading matrix: {quote(cells)}. To weigh each cell, "
        f"give this scorer the grading axes as parameters, as in `def overall(trial, {', '.join(axes)})`. "
        f"To weigh one cell, write weighted(trial.scores, **{{{cells[0]!r}: 1}})"
    )


def _read_value(score: Any, what: str) -> bool | float:
    """Return a score's value, after checking it. `what` names the score in the error."""
    value = to_jsonable(score.value if isinstance(score, Score) else score)
    if not isinstance(value, int | float) or not 0 <= value <= 1:
        raise ValueError(f"{what} is {quote(value)}; it must be a Score, a bool, or a number from 0 to 1")
    return value
