"""The scorer for a numeric answer."""

import math
from decimal import Decimal
from fractions import Fraction
from typing import Any

from trialkit.records.scores import Score
from trialkit.scorers.numerals import NoNumber, Numeral, find_final_number
from trialkit.scorers.reading import quote
from trialkit.values.jsonable import to_jsonable


def number(output: Any, expected: Any, *, abs_tol: float = 0, rel_tol: float = 0) -> Score:
    """Pass if the output's final number equals the expected one, or lies within either tolerance of it.

    Each side is a number, or text such as a worked solution. `rel_tol` is a share of the expected value.
    """
    if not (0 <= abs_tol < math.inf and 0 <= rel_tol < math.inf):
        raise ValueError(f"a tolerance is a finite number from 0 up; got abs_tol={abs_tol}, rel_tol={rel_tol}")
    try:
        want = _read_number(expected)
    except NoNumber as problem:
        raise ValueError(f'the expected value {quote(expected)} {problem}; give one number, as in "12.5"') from None
    try:
        got = _read_number(output)
    except NoNumber as problem:
        return Score(False, f"expected {_format_numeral(want)}, but the output {problem}")
    if any(_is_close(value, want.value, abs_tol, rel_tol) for value in _list_interpretations(got, want)):
        return Score(True, f"gives {_format_numeral(got)}")
    return Score(False, f"expected {_format_numeral(want)}, got {_format_numeral(got)}")


def _read_number(value: Any) -> Numeral:
    """Read a number, or the final number of a text. Raise `NoNumber` if there is none."""
    if type(value) is int and value.bit_length() < 64:  # A shortcut for the usual case.
        return Numeral(Fraction(value), percent=False, text=str(value))
    if isinstance(value, Decimal | Fraction):
        value = str(value)
    # A huge int is kept as it is, so that it loses no digits.
    data = value if type(value) is int else to_jsonable(value)
    if isinstance(data, str):
        return find_final_number(data)
    if isinstance(data, bool) or not isinstance(data, int | float):
        raise NoNumber(f"is not a number or text: {quote(data)}")
    # Through its repr, 0.1 becomes exactly 1/10, and not the nearest binary fraction.
    fraction = Fraction(data) if isinstance(data, int) else Fraction(repr(data))
    return Numeral(fraction, percent=False, text=quote(data))


def _is_close(got: Fraction, want: Fraction, abs_tol: float, rel_tol: float) -> bool:
    if got == want:
        return True
    distance = abs(got - want)
    # Allow for floating-point error: at most 1e-9, and at most 1e-12 of the expected value. That accepts 0.1 + 0.2 as
    # 0.3, and never confuses two whole numbers.
    if distance * 10**9 <= 1 and distance * 10**12 <= abs(want):
        return True
    if not abs_tol and not rel_tol:
        return False
    tolerance = max(Fraction(str(abs_tol)), Fraction(str(rel_tol)) * abs(want))
    return distance <= tolerance


def _list_interpretations(got: Numeral, want: Numeral) -> list[Fraction]:
    """Return what `got` may mean. Datasets write 50% as 50 or as 0.5, so if only one side has a "%", both count."""
    if got.percent == want.percent:
        return [got.value]
    if got.percent:
        return [got.value, got.value / 100]
    return [got.value, got.value * 100]


def _format_numeral(numeral: Numeral) -> str:
    if len(numeral.text) < 100:
        return numeral.text
    return quote(numeral.text).strip('"')
