"""Turning the lines of a table, from a CSV file or a workbook, into dicts that are keyed by column name."""

from collections.abc import Iterable, Iterator
from itertools import chain, islice
from typing import Any, NamedTuple

from trialkit.datasets.headers import (
    SAMPLE_ROWS,
    clean_column_name,
    find_header_index,
    is_blank,
    looks_like_data,
    measure_width,
    parse_header,
)
from trialkit.datasets.hints import NO_HEADER_HINT
from trialkit.datasets.source import CaseSource, LocatedRows, WarningCallback
from trialkit.errors import UsageError
from trialkit.values.text import pluralize, truncate


class TableLine(NamedTuple):
    """The cells of one row of a table. An empty cell is ""."""

    number: int
    """The number of the line on which the row starts, counting from 1."""
    cells: list[Any]


def read_table(lines: Iterable[TableLine], name: str, source: CaseSource, warn: WarningCallback) -> LocatedRows:
    """Find the table's header, unless `source.columns` replaces it, and return the rows below it."""
    lines = iter(lines)
    if source.columns is not None:
        return _RowParser(list(source.columns), "columns=", name, warn).parse(lines)

    # A table may start with thousands of blank rows, so the sample starts at the first row that is not blank.
    first_line = next((line for line in lines if measure_width(line.cells) > 0), None)
    if first_line is None:
        return iter(())
    sample = [first_line, *islice(lines, SAMPLE_ROWS)]
    header_index = find_header_index([line.cells for line in sample])
    header = sample[header_index]
    location = f"{name}:{header.number}"

    if header_index > 0:
        title = truncate(" ".join(str(cell) for cell in first_line.cells), 40)
        warn(f'{location}: took this row as the header, and skipped the title above it ("{title}")')
    columns = parse_header(header.cells, location)
    if looks_like_data(columns):
        warn(f"{location}: took this row as the header, though it looks like data. {NO_HEADER_HINT}")

    parser = _RowParser(columns, f"the header (line {header.number})", name, warn)
    return parser.parse(chain(sample[header_index + 1 :], lines))


class _RowParser:
    """Matches each line's cells to the columns. `columns_origin` says, for messages, where the names came from."""

    def __init__(self, columns: list[str], columns_origin: str, table_name: str, warn: WarningCallback) -> None:
        self._columns = columns
        self._columns_origin = columns_origin
        self._unnamed_indexes = [index for index, column in enumerate(columns) if not column]
        self._table_name = table_name
        self._warn = warn
        self._warnings_given: set[str] = set()

    def parse(self, lines: Iterator[TableLine]) -> LocatedRows:
        for line_number, cells in lines:
            if measure_width(cells) == 0:
                continue
            location = f"{self._table_name}:{line_number}"
            if len(cells) != len(self._columns):
                cells = self._fit_to_columns(cells, location)
            if self._repeats_header(cells):
                self._warn_once(location, "skipped a row that repeats the names of the columns")
                continue
            row = dict(zip(self._columns, cells, strict=False))
            if self._unnamed_indexes:
                self._check_unnamed_cells(cells, location)
                del row[""]
            yield location, row

    def _fit_to_columns(self, cells: list[Any], location: str) -> list[Any]:
        """Pad a short row with empty cells. Raises UsageError if a row has too many values, or only one cell."""
        column_count = len(self._columns)
        width = measure_width(cells)
        if width > column_count:
            fix = (
                "Put quotes around a cell that holds the delimiter, name every column, and remove any title above them."
            )
            raise UsageError(f"{self._describe_mismatch(location, width)} {fix}")
        if len(cells) == 1:
            fix = (
                "Fill in the row, put quotes around a cell that holds a line break, or remove the row if it is a note."
            )
            raise UsageError(f"{self._describe_mismatch(location, width)} {fix}")
        if len(cells) < column_count:
            self._warn_once(
                location, "this row ends early, and later ones may too; the cells that it lacks are read as empty"
            )
            padding = [""] * (column_count - len(cells))
            return cells + padding
        return cells

    def _describe_mismatch(self, location: str, width: int) -> str:
        columns = pluralize(len(self._columns), "column")
        return f"{location}: this row has {pluralize(width, 'cell')}, but {self._columns_origin} names {columns}."

    def _repeats_header(self, cells: list[Any]) -> bool:
        """Return whether a row is a copy of the header, as happens when files are joined together."""
        # One cell rules out nearly every row cheaply. It is the second, because the first may have a byte order mark.
        if len(self._columns) < 2 or cells[1] != self._columns[1]:
            return False
        return [clean_column_name(cell) for cell in cells[: len(self._columns)]] == self._columns

    def _check_unnamed_cells(self, cells: list[Any], location: str) -> None:
        """Raise UsageError if leaving out the unnamed columns would lose data."""
        for index in self._unnamed_indexes:
            if is_blank(cells[index]):
                continue
            is_row_number = index == 0 and str(cells[index]).isdigit()
            if not is_row_number:
                raise UsageError(
                    f"{location}: column {index + 1} has a value and no name. "
                    f"Name it in the header, or remove any title above the header. {NO_HEADER_HINT}"
                )
            self._warn_once(location, "left out the first column, which has no name and looks like row numbers")

    def _warn_once(self, location: str, message: str) -> None:
        if message not in self._warnings_given:
            self._warnings_given.add(message)
            self._warn(f"{location}: {message}")
