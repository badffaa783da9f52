"""The table of results, in which each ratio stands beside its target."""

import operator
from fractions import Fraction
from typing import NamedTuple

_COMPARISONS = {"at most": operator.le, "at least": operator.ge, "under": operator.lt}
_HEADER = ("job", "trialkit", "against", "ratio", "target", "result")


class Row(NamedTuple):
    """One measured ratio."""

    job: str
    ratio: float
    target: str = ""
    """A bound such as "at most 1/3" or "under 10". A row without one is only for context."""
    ours: str = ""
    """trialkit's own figure, as text."""
    other: str = ""
    """The figure that it is compared with, as text."""

    @property
    def verdict(self) -> str:
        if not self.target:
            return ""
        comparison, _, bound = self.target.rpartition(" ")
        is_met = _COMPARISONS[comparison](self.ratio, Fraction(bound))
        return "met" if is_met else "missed"


def format_table(rows: list[Row]) -> str:
    """Format the rows as a Markdown table with aligned columns."""
    table = [_HEADER, ("---",) * len(_HEADER)]
    for row in rows:
        table.append((row.job, row.ours, row.other, f"{row.ratio:#.3g}", row.target, row.verdict))

    widths = [max(map(len, column)) for column in zip(*table, strict=True)]
    lines = []
    for cells in table:
        padded = [cell.ljust(width) for cell, width in zip(cells, widths, strict=True)]
        lines.append(f"| {' | '.join(padded)} |")
    return "\n".join(lines)
