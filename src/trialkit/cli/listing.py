"""Print rows in the format that `--format` names: a table for a person, or JSON, JSON Lines or CSV."""

import sys
from collections.abc import Callable, Iterable
from itertools import islice
from typing import Annotated, Literal

from cyclopts import Parameter
from rich.text import Text

from trialkit.cli.flags import GROUPS
from trialkit.cli.terminal import console, show, table
from trialkit.formats.rows import Row, write_csv, write_json, write_jsonl

Format = Annotated[
    Literal["table", "json", "jsonl", "csv"],
    Parameter(group=GROUPS["Output"], help="The output format. [default: table]"),
]

_TABLE_ROWS = 200
"""The most rows that a table shows, unless `--limit` asks for more."""
_WRITERS = {"json": write_json, "jsonl": write_jsonl, "csv": write_csv}


def print_rows(
    rows: Iterable[Row], format: str, to_cells: Callable[[Row], dict[str, Text]], limit: int | None, if_empty: str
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
    columns = [name for name in all_columns if any(line.get(name) for line in lines)]  # Hide the blank ones.
    listing = table(*columns)
    for line in lines[:max_rows]:
        listing.add_row(*(line.get(name, "") for name in columns))
    show(console(), listing)
    if len(lines) > max_rows:
        print(f"These are the first {max_rows}; --limit or --format gives more.", file=sys.stderr)
