"""The scorer for a numeric answer."""

import math
from decimal import Decimal
from fractions import Fraction
from typing import Any

from trialkit.records.scores import Score
from trialkit.scorers.numerals import NoNumber, Numeral, final_number
from trialkit.scorers.reading import shown
from trialkit.values.jsonable import to_jsonable


def number(output: Any, expected: Any, *, abs_tol: float = 0, rel_tol: float = 0) -> Score:
    """Pass if the output's final number equals the expected one, or lies within either tolerance of it.

    Each side is a number, or text such as a worked solution. `rel_tol` is a share of the expected value.
    """
    if not (0 <= abs_tol < math.inf and 0 <= rel_tol < math.inf):
        raise ValueError(f"a tolerance is a finite number from 0 up; got abs_tol={abs_tol}, rel_tol={rel_tol}")
    try:
        want = _read(expected)
    except NoNumber as problem:
        raise ValueError(f'the expected value {shown(expected)} {problem}; give one number, as in "12.5"') from None
    try:
        got = _read(output)
    except NoNumber as problem:
        return Score(False, f"expected {_brief(want)}, but the output {problem}")
    if any(_close(value, want.value, abs_tol, rel_tol) for value in _readings(got, want)):
        return Score(True, f"gives {_brief(got)}")
    return Score(False, f"expected {_brief(want)}, got {_brief(got)}")


def _read(value: Any) -> Numeral:
    if type(value) is int and value.bit_length() < 64:
        return Numeral(Fraction(value), False, str(value))
    if isinstance(value, Decimal | Fraction):
        value = str(value)
    data = value if type(value) is int else to_jsonable(value)
    if isinstance(data, str):
        return final_number(data)
    if isinstance(data, bool) or not isinstance(data, int | float):
        raise NoNumber(f"is not a number or text: {shown(data)}")
    return Numeral(Fraction(data if isinstance(data, int) else repr(data)), False, shown(data))


def _close(got: Fraction, want: Fraction, abs_tol: float, rel_tol: float) -> bool:
    if got == want:
        return True
    gap = abs(got - want)
    # Enough to take 0.1 + 0.2 for 0.3, and never enough to confuse two whole numbers.
    if gap * 10**9 <= 1 and gap * 10**12 <= abs(want):
        return True
    return bool(abs_tol or rel_tol) and gap <= max(Fraction(str(abs_tol)), Fraction(str(rel_tol)) * abs(want))


def _readings(got: Numeral, want: Numeral) -> list[Fraction]:
    """Datasets write 50% as 50 and as 0.5, so where one side has the sign, both count."""
    if got.percent == want.percent:
        return [got.value]
    return [got.value, got.value / 100 if got.percent else got.value * 100]


def _brief(numeral: Numeral) -> str:
    return numeral.text if len(numeral.text) < 100 else shown(numeral.text).strip('"')
