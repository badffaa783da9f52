"""A section of a report in plain text, which the terminal, Markdown and the pages each lay out in their own way."""

from collections.abc import Sequence
from typing import NamedTuple

_MAX_LINES = 20


class Section(NamedTuple):
    """A title, followed by a table, lines of text, or both."""

    title: str
    lines: Sequence[str] = ()
    headers: Sequence[str] = ()
    rows: Sequence[Sequence[str]] = ()
    collapsed: bool = False
    """Whether this is detail that most readers can skip."""

    @property
    def is_empty(self) -> bool:
        return not self.lines and not self.rows

    def table(self) -> tuple[list[str], list[list[str]]]:
        """Return the headers and the rows, without the columns that have nothing to show."""
        columns = [column for column in range(len(self.headers)) if self._has_values(column)]
        headers = [self.headers[column] for column in columns]
        rows = []
        for row in self.rows:
            rows.append([row[column] for column in columns])
        return headers, rows

    def _has_values(self, column: int) -> bool:
        return any(row[column] not in ("", "n/a") for row in self.rows)


def limit_lines(lines: Sequence[str]) -> list[str]:
    """Return the first lines, followed by a count of any that were left out."""
    shown = list(lines[:_MAX_LINES])
    if len(lines) > _MAX_LINES:
        shown.append(f"and {len(lines) - _MAX_LINES:,} more")
    return shown
