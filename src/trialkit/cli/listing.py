"""Print rows in the format that `--format` names: a table for a person, or JSON, JSON Lines or CSV."""

import sys
from collections.abc import Callable, Iterable, Mapping
from itertools import islice
from typing import Annotated, Literal, NamedTuple

from cyclopts import Parameter
from rich.text import Text

from trialkit.cli.flags import GROUPS
from trialkit.cli.terminal import console, show, table, text
from trialkit.formats.rows import Row, write_csv, write_json, write_jsonl
from trialkit.values.short_names import shorten_names

Format = Annotated[
    Literal["table", "json", "jsonl", "csv"],
    Parameter(group=GROUPS["Output"], help="The output format. [default: table]"),
]

_TABLE_ROWS = 200
"""The most rows that a table shows, unless `--limit` asks for more."""
_WRITERS = {"json": write_json, "jsonl": write_jsonl, "csv": write_csv}


class Name(NamedTuple):
    """A cell that is shortened to `width`, in such a way that it still differs from the other names in its column."""

    full_name: str
    width: int


Cells = Mapping[str, Text | Name]
"""A row of a table, by the headings of its columns."""


def print_rows(
    rows: Iterable[Row], format: str, to_cells: Callable[[Row], Cells], limit: int | None, if_empty: str
) -> None:
    """Print rows to stdout. Only a table uses `to_cells`, which formats a row by column, `limit` and `if_empty`."""
    if format in _WRITERS:
        sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
        _WRITERS[format](sys.stdout, rows)
        return

    max_rows = limit or _TABLE_ROWS
    lines = [to_cells(row) for row in islice(rows, max_rows + 1)]  # An extra row shows whether there are more.
    if not lines:
        print(if_empty, file=sys.stderr)
        return
    all_columns = dict.fromkeys(name for line in lines for name in line)
    columns = {}
    for heading in all_columns:
        cells = _shorten_column([line.get(heading, Text()) for line in lines[:max_rows]])
        if any(cells):  # A blank column is hidden.
            columns[heading] = cells
    listing = table(*columns)
    for row_cells in zip(*columns.values(), strict=True):
        listing.add_row(*row_cells)
    show(console(), listing)
    if len(lines) > max_rows:
        print(f"These are the first {max_rows}; --limit or --format gives more.", file=sys.stderr)


def _shorten_column(cells: list[Text | Name]) -> list[Text]:
    names = [cell.full_name for cell in cells if isinstance(cell, Name)]
    return [
        text(shorten_names(names, cell.width)[cell.full_name]) if isinstance(cell, Name) else cell for cell in cells
    ]
