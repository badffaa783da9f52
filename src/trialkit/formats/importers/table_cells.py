"""Parsing the cells of a table of results as labels, scores and numbers."""

import math
import re
from collections.abc import Collection
from contextlib import suppress
from typing import Any
from unicodedata import normalize

from trialkit.values.jsonable import to_text

_PASS_WORDS = {"true", "pass", "passed", "yes", "y", "correct"}
_FAIL_WORDS = {"false", "fail", "failed", "no", "n", "incorrect"}
_MISSING_WORDS = {"", "-", "–", "—", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "unscored"}

# A number such as "0,5" or "12.5 %".
_DECIMAL_NUMBER = re.compile(r"-?\d*(?P<mark>[.,])\d+ ?%?")
# A number such as "1,250", whose mark may separate either thousands or three decimals.
_AMBIGUOUS_NUMBER = re.compile(r"-?[1-9]\d{0,2}(?P<mark>[.,])\d{3}")
# A number with a thousands separator, such as "1 250 000" or "1.250,5". Its decimal mark differs from the separator.
_GROUPED_NUMBER = re.compile(
    r"-?[1-9]\d{0,2}(?P<separator>[., '])\d{3}((?P=separator)\d{3})*((?!(?P=separator))[.,]\d+)?"
)

_VALID_SCORES = "a score is from 0 to 1, a percentage, true or false, pass or fail, or blank."


def parse_label(cell: Any) -> str:
    """Return a cell as text, by the same rules as a case's id."""
    if cell is None:
        return ""
    if isinstance(cell, float) and cell.is_integer():
        # A data frame turns a column of integers into floats as soon as one value is missing.
        return str(int(cell))
    return to_text(cell).strip()


def detect_decimal_mark(cell: Any) -> str | None:
    """Return "." or "," if the cell proves that its table uses that decimal mark, and otherwise None."""
    if not isinstance(cell, str):
        return None
    text = cell.strip()
    match = _DECIMAL_NUMBER.fullmatch(text)
    if match is None or _AMBIGUOUS_NUMBER.fullmatch(text):
        return None
    return match["mark"]


def parse_number(cell: Any, decimal_marks: Collection[str]) -> float | None:
    """Return a cell as a number, or None if it says that there is no value. Raises ValueError.

    `decimal_marks` are the marks that `detect_decimal_mark` found in the whole table.
    """
    text = normalize("NFKC", parse_label(cell)).lower()
    if text in _MISSING_WORDS:
        return None
    if text in _PASS_WORDS:
        return 1.0
    if text in _FAIL_WORDS:
        return 0.0

    digits = text.removesuffix("%").strip()
    digits = digits.replace("\N{MINUS SIGN}", "-")
    digits = _remove_thousands_separators(digits, decimal_marks, is_text_cell=isinstance(cell, str))
    digits = digits.replace(",", ".")
    if text.endswith("%"):
        # An exponent gives the closest float, whereas dividing by 100 would round a second time.
        digits += "e-2"

    with suppress(ValueError):
        number = float(digits)
        if math.isfinite(number):
            return number
    raise ValueError("a metric is a number, with no unit, or blank")


def _remove_thousands_separators(digits: str, decimal_marks: Collection[str], is_text_cell: bool) -> str:
    ambiguous = _AMBIGUOUS_NUMBER.fullmatch(digits)
    if ambiguous:
        mark = ambiguous["mark"]
        table_has_one_mark = len(decimal_marks) == 1
        if mark == "," and not table_has_one_mark:
            raise ValueError("its comma may mark thousands or decimals. Write it with a decimal point, or with none.")
        # In a cell that the file stores as a number, a point is always a decimal point.
        if is_text_cell and table_has_one_mark and mark not in decimal_marks:
            return digits.replace(mark, "")
        return digits

    grouped = _GROUPED_NUMBER.fullmatch(digits)
    if grouped:
        return digits.replace(grouped["separator"], "")
    return digits


def parse_score(cell: Any) -> float | None:
    """Return a cell as a score from 0 to 1, or None if it says that there is no value. Raises ValueError."""
    # No score is above 1, so a point or a comma can only be a decimal mark.
    text = parse_label(cell).replace(",", ".")
    try:
        value = parse_number(text, decimal_marks={"."})
    except ValueError:
        raise ValueError(_VALID_SCORES) from None
    if value is not None and not 0 <= value <= 1:
        raise ValueError(
            f"{_VALID_SCORES} For a quantity on another scale, use --metric. If this row is a total, remove it."
        )
    return value
