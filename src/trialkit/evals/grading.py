"""What a scorer returned, as grades."""

from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any

from msgspec.structs import replace

from trialkit.errors import Skip
from trialkit.records.outputs import Check
from trialkit.records.scores import Grade, Score
from trialkit.values.jsonable import to_jsonable
from trialkit.values.text import truncate, truncate_middle

_MOST_REASON = 20_000


class BadScore(ValueError):
    """A scorer returned something that is not a score."""


def grades_from(returned: Any, blank: Grade, pass_at: float) -> list[Grade]:
    """One grade or, from a dict, one for each key. `blank` has all but the verdict."""
    if type(returned) in (Score, bool, float) or not isinstance(returned, Mapping):
        return [_grade(returned, blank, pass_at)]
    if not returned or not all(isinstance(name, str) and name for name in returned):
        raise BadScore(f'"{blank.name}" returned {truncate(repr(returned), 80)}: a dict maps names to scores')
    return [_grade(value, replace(blank, name=to_jsonable(name)), pass_at) for name, value in returned.items()]


def checks_from_returned_scores(returned: Any, where: str) -> Iterator[Check]:
    """A failed check for each failing Score that an eval with no scorer returned, alone or in a dict or a list."""
    if isinstance(returned, dict):
        values = list(returned.values())
    elif isinstance(returned, list | tuple):
        values = list(returned)
    else:
        values = [returned]
    for value in values:
        if isinstance(value, Score) and not value:
            yield Check("returned score", False, to_jsonable(truncate_middle(str(value.reason), _MOST_REASON)), where)


def _grade(returned: Any, blank: Grade, pass_at: float) -> Grade:
    if isinstance(returned, Skip):
        return replace(blank, reason=to_jsonable(str(returned)))
    value, reason = (returned.value, returned.reason) if isinstance(returned, Score) else (returned, "")
    value = value if type(value) is bool else _number(value, blank.name)
    passed = value if isinstance(value, bool) else value >= pass_at - 1e-12
    if not (reason or passed or isinstance(value, bool)):
        reason = f"{value:.4g} is under {pass_at:g}"
    return replace(
        blank, value=float(value), passed=passed, reason=to_jsonable(truncate_middle(str(reason or ""), _MOST_REASON))
    )


def _number(value: Any, name: str) -> bool | float:
    if type(value).__module__ == "numpy" and not value.shape:
        value = value.item()
    elif type(value).__name__ == "Decimal" and value.is_finite():
        value = float(value)
    if not isinstance(value, Real) or not 0 <= float(value) <= 1:
        hint = (
            " Is a `return` missing?" if value is None else " Note a quantity with tk.metric." * isinstance(value, Real)
        )
        raise BadScore(f'"{name}" gave {truncate(repr(value), 80)}: a score is a bool or a number from 0 to 1.{hint}')
    return value if isinstance(value, bool) else float(value)
