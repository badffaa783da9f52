"""Converts whatever a scorer returned into grades."""

from collections.abc import Iterator, Mapping
from numbers import Real
from typing import Any

from msgspec.structs import replace

from trialkit.errors import Skip
from trialkit.records.outputs import Check
from trialkit.records.scores import Grade, Score
from trialkit.values.jsonable import to_jsonable
from trialkit.values.record import Record
from trialkit.values.text import truncate, truncate_middle

_MAX_REASON_CHARACTERS = 20_000
_ROUNDING_TOLERANCE = 1e-12


class BadScore(ValueError):
    """A scorer returned something that is not a score."""


class DecidedScore(Record):
    """A score whose scorer has a threshold of its own, so that `pass_at` does not apply."""

    value: float
    passed: bool
    reason: str = ""


def convert_to_grades(returned: Any, template: Grade, pass_at: float) -> list[Grade]:
    """Return one grade or, from a dict, one for each key. `template` supplies all but the value, verdict and reason."""
    # The common types are tested first, because `isinstance` with Mapping is slow.
    if type(returned) in (Score, bool, float) or not isinstance(returned, Mapping):
        return [_to_grade(returned, template, pass_at)]
    if not returned or not all(isinstance(name, str) and name for name in returned):
        raise BadScore(f'"{template.name}" returned {truncate(repr(returned), 80)}: a dict maps names to scores')

    grades = []
    for name, score in returned.items():
        grades.append(_to_grade(score, replace(template, name=to_jsonable(name)), pass_at))
    return grades


def checks_from_returned_scores(returned: Any, where: str) -> Iterator[Check]:
    """Yield a failed check for each failing Score that an eval with no scorer returned, alone or in a dict or list."""
    if isinstance(returned, dict):
        values = list(returned.values())
    elif isinstance(returned, list | tuple):
        values = list(returned)
    else:
        values = [returned]
    for value in values:
        if isinstance(value, Score) and not value:
            yield Check("returned score", False, _to_stored_reason(value.reason), where)


def _to_grade(returned: Any, template: Grade, pass_at: float) -> Grade:
    if isinstance(returned, Skip):
        return replace(template, reason=to_jsonable(str(returned)))
    if isinstance(returned, DecidedScore):
        return replace(
            template, value=returned.value, passed=returned.passed, reason=_to_stored_reason(returned.reason)
        )

    value = returned
    reason = ""
    if isinstance(returned, Score):
        value = returned.value
        reason = returned.reason or ""
    if type(value) is not bool:
        value = _validate_score(value, template.name)

    if isinstance(value, bool):
        passed = value
    else:
        passed = value >= pass_at - _ROUNDING_TOLERANCE
        if not passed and not reason:
            reason = f"{value:.4g} is under {pass_at:g}"
    return replace(template, value=float(value), passed=passed, reason=_to_stored_reason(reason))


def _validate_score(value: Any, name: str) -> bool | float:
    """Return a bool, or a float from 0 to 1. NumPy and Decimal are recognised by name, to avoid importing them."""
    if type(value).__module__ == "numpy" and not value.shape:
        value = value.item()
    elif type(value).__name__ == "Decimal" and value.is_finite():
        value = float(value)

    if isinstance(value, bool):
        return value
    if isinstance(value, Real) and 0 <= float(value) <= 1:
        return float(value)

    message = f'"{name}" gave {truncate(repr(value), 80)}: a score is a bool or a number from 0 to 1.'
    if value is None:
        message += " Is a `return` missing?"
    elif isinstance(value, Real):
        message += " Note a quantity with tk.metric."
    raise BadScore(message)


def _to_stored_reason(reason: object) -> str:
    text: str = to_jsonable(truncate_middle(str(reason), _MAX_REASON_CHARACTERS))
    return text
