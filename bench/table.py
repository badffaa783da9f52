"""Ratios beside their targets."""

import operator
from fractions import Fraction
from typing import NamedTuple

_TESTS = {"at most": operator.le, "at least": operator.ge, "under": operator.lt}


class Row(NamedTuple):
    job: str
    ratio: float
    target: str = ""
    """As in "at most 1/3" or "under 10". A row with none is there for context."""
    ours: str = ""
    other: str = ""

    @property
    def verdict(self) -> str:
        if not self.target:
            return ""
        test, _, bound = self.target.rpartition(" ")
        return "met" if _TESTS[test](self.ratio, Fraction(bound)) else "missed"


def markdown(rows: list[Row]) -> str:
    lines = [("job", "trialkit", "against", "ratio", "target", "result"), ("---",) * 6]
    lines += [(row.job, row.ours, row.other, f"{row.ratio:#.3g}", row.target, row.verdict) for row in rows]
    widths = [max(map(len, column)) for column in zip(*lines, strict=True)]
    return "\n".join(f"| {' | '.join(map(str.ljust, line, widths))} |" for line in lines)
