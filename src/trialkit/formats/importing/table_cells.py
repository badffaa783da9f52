"""Scores, quantities and labels, as the cells of a table of results hold them."""

import math
import re
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import Any
from unicodedata import normalize

from trialkit.core.text import clip
from trialkit.core.values import text_of

_WORDS = dict.fromkeys(("true", "pass", "passed", "yes", "y", "correct"), 1.0)
_WORDS |= dict.fromkeys(("false", "fail", "failed", "no", "n", "incorrect"), 0.0)
_MISSING = {"", "-", "–", "—", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "unscored"}
_EITHER = re.compile(r"-?[1-9]\d{0,2}([.,])\d{3}")
"""A thousand and more, or a number with three decimals."""
_GROUPED = re.compile(r"-?[1-9]\d{0,2}([., '])\d{3}(\1\d{3})*((?!\1)[.,]\d+)?")


def label_of(cell: Any) -> str:
    """As a case's id is made: a data frame turns a column of integers into floats as soon as one is missing."""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return "" if cell is None else text_of(cell).strip()


def decimal_mark(cell: Any) -> str:
    """The point or comma that this cell shows its table to use, if it does."""
    found = re.fullmatch(r"-?\d*([.,])\d+ ?%?", cell.strip()) if isinstance(cell, str) else None
    return found[1] if found and not _EITHER.fullmatch(found[0]) else ""


def quantity(cell: Any, marks: Collection[str]) -> float | None:
    """None for a cell that says it has no value. `marks` are the table's decimal marks. Raises ValueError."""
    if (word := normalize("NFKC", label_of(cell)).lower()) in _MISSING:
        return None
    digits, value = word.removesuffix("%").strip().replace("−", "-"), _WORDS.get(word, math.nan)
    if either := _EITHER.fullmatch(digits):
        if either[1] == "," and len(marks) != 1:
            raise ValueError("its comma may mark thousands or decimals. Write it with a decimal point, or with none.")
        if isinstance(cell, str) and len(marks) == 1 and either[1] not in marks:
            digits = digits.replace(either[1], "")
    elif grouped := _GROUPED.fullmatch(digits):
        digits = digits.replace(grouped[1], "")
    with suppress(ValueError):
        value = float(digits.replace(",", ".") + "e-2" * word.endswith("%"))
    if not math.isfinite(value):
        raise ValueError("a metric is a number, with no unit, or blank")
    return value


def score(cell: Any) -> float | None:
    """With 1 as the most, a point or a comma can only mark decimals. Raises ValueError."""
    scale = "a score is from 0 to 1, a percentage, true or false, pass or fail, or blank."
    try:
        value = quantity(label_of(cell).replace(",", "."), ".")
    except ValueError:
        raise ValueError(scale) from None
    if value is not None and not 0 <= value <= 1:
        raise ValueError(f"{scale} For a quantity on another scale, use --metric. If this row is a total, remove it.")
    return value


def lookalikes(labels: Iterable[str]) -> str:
    """Two labels that differ only as slips of typing do, in words for a message, or nothing."""
    seen: dict[str, str] = {}
    for label in labels:
        if (
            first := seen.setdefault(" ".join(normalize("NFKC", label).casefold().split()).rstrip("."), label)
        ) != label:
            return f'"{clip(first, 40)}" and "{clip(label, 40)}"'
    return ""
