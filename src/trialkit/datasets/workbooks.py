"""Reading one sheet of an Excel workbook."""

import re
import warnings
import zipfile
from collections.abc import Callable, Iterator
from datetime import datetime, time, timedelta
from functools import cache
from pathlib import Path
from typing import Any

import openpyxl
from openpyxl.utils.escape import unescape

from trialkit.datasets.hints import CHOOSE_SHEET_HINT
from trialkit.datasets.limits import check_size
from trialkit.datasets.source import CaseSource, LocatedRows, WarningCallback
from trialkit.datasets.tables import TableLine, read_table
from trialkit.errors import UsageError, did_you_mean, quote_names

# These are values of openpyxl's `cell.data_type`. An empty cell has the numeric type.
_FORMULA_TYPE = "f"
_NUMERIC_TYPE = "n"
_ERROR_TYPE = "e"

_Grid = dict[int, dict[int, Any]]
"""The values of the filled cells, by row number and then by column number."""


def read_workbook(path: Path, source: CaseSource, warn: WarningCallback) -> LocatedRows:
    workbook = _load_workbook(path, source.name, formula_results=False)
    sheet = _choose_sheet(workbook, source, warn)

    # openpyxl gives either a cell's formula or its stored result, and a missing result looks like an empty cell. So
    # the formulas are loaded first, and the workbook is loaded a second time if the sheet turns out to have any.
    @cache
    def load_results_sheet() -> Any:
        return _load_workbook(path, source.name, formula_results=True)[sheet.title]

    name = f"{source.name}[{sheet.title}]"
    grid = _read_grid(sheet, load_results_sheet, name)
    _fill_merged_cells(sheet, grid)
    return read_table(_convert_to_lines(grid), name, source, warn)


def _load_workbook(path: Path, name: str, *, formula_results: bool) -> Any:
    try:
        # The declared sizes can be trusted, because zipfile never decompresses a member beyond its declared size.
        with zipfile.ZipFile(path) as archive:
            check_size("xlsx", sum(member.file_size for member in archive.infolist()), name)
        with warnings.catch_warnings(action="ignore"):
            return openpyxl.load_workbook(path, data_only=formula_results, keep_links=False)
    except UsageError:
        raise
    except Exception as error:  # openpyxl passes on whatever the ZIP and XML parsers raise.
        raise UsageError(
            f"{name}: cannot be read as a workbook ({error}). Save it again as .xlsx, with no password."
        ) from None


def _choose_sheet(workbook: Any, source: CaseSource, warn: WarningCallback) -> Any:
    """Return the sheet that the source names. By default, it is the first visible sheet that is not empty."""
    sheets = workbook.worksheets
    wanted = source.sheet
    if wanted is None:
        candidates = [sheet for sheet in sheets if sheet.sheet_state == "visible" and list_filled_cells(sheet)]
        if len(candidates) > 1:
            others = quote_names(sheet.title for sheet in candidates[1:])
            warn(f'{source.name}: read the sheet "{candidates[0].title}", and not {others}. {CHOOSE_SHEET_HINT}')
        if candidates:
            return candidates[0]
        wanted = 0

    titles = [sheet.title for sheet in sheets]
    if wanted in titles:
        return workbook[wanted]
    if isinstance(wanted, int) and 0 <= wanted < len(sheets):
        return sheets[wanted]
    raise UsageError(
        f"{source.name}: no sheet {wanted!r} among {quote_names(titles)}.{did_you_mean(str(wanted), titles)}"
    )


def list_filled_cells(sheet: Any) -> list[Any]:
    """Return the cells that have a value.

    This uses openpyxl's private `_cells`, which a test guards. The public `iter_rows` would create a cell for every
    position up to the last styled one, which is often a million rows down.
    """
    return [cell for cell in sheet._cells.values() if cell.value is not None]


def _read_grid(sheet: Any, load_results_sheet: Callable[[], Any], name: str) -> _Grid:
    """Read every filled cell. Raises UsageError for a cell that holds an error, or a formula with no result."""
    grid: _Grid = {}
    for cell in list_filled_cells(sheet):
        if cell.data_type == _FORMULA_TYPE:
            cell = load_results_sheet().cell(cell.row, cell.column)
            if cell.value is None and cell.data_type == _NUMERIC_TYPE:
                raise UsageError(
                    f"{name}:{cell.row}: the formula in {cell.coordinate} has no stored result. "
                    "Open the workbook in a spreadsheet program and save it, or store the cell as text."
                )
        if cell.data_type == _ERROR_TYPE:
            raise UsageError(
                f"{name}:{cell.row}: {cell.coordinate} holds the error {cell.value}. Fix or clear the cell."
            )
        row = grid.setdefault(cell.row, {})
        row[cell.column] = _convert_cell(cell)
    return grid


def _fill_merged_cells(sheet: Any, grid: _Grid) -> None:
    """Copy the value of a cell that is merged down several rows into each of them, except rows that are empty."""
    for merged in sheet.merged_cells.ranges:
        value = grid.get(merged.min_row, {}).get(merged.min_col, "")
        for row_number in range(merged.min_row + 1, merged.max_row + 1):
            if row_number in grid:
                grid[row_number][merged.min_col] = value


def _convert_to_lines(grid: _Grid) -> Iterator[TableLine]:
    """Yield rows of equal length, from the first column that is used to the last."""
    if not grid:
        return
    first_column = min(min(row) for row in grid.values())
    last_column = max(max(row) for row in grid.values())
    previous_number = 0
    for row_number in sorted(grid):
        if row_number > previous_number + 1:
            # One blank line stands for a gap of any size. Finding the header depends on seeing the gaps.
            yield TableLine(row_number - 1, [])
        row = grid[row_number]
        yield TableLine(row_number, [row.get(column, "") for column in range(first_column, last_column + 1)])
        previous_number = row_number


def _convert_cell(cell: Any) -> Any:
    """Return a cell's value as plain data, as close as possible to what Excel displays."""
    value = cell.value
    if value is None:
        return ""
    if isinstance(value, str):
        return unescape(value)
    if isinstance(value, datetime):
        # Excel stores a date as a time of midnight.
        if value.time() == time():
            return value.date().isoformat()
        return value.isoformat()
    if isinstance(value, time | timedelta):
        return str(value)
    if type(value) is float:
        # Excel displays 15 significant digits, but stores 0.1 + 0.2 with 17.
        value = float(f"{value:.15g}")
        if value.is_integer() and abs(value) < 1e15:
            value = int(value)
    if type(value) is int and re.fullmatch("00+", cell.number_format):
        # A format such as 00000 displays leading zeros, as postal codes need.
        return str(value).zfill(len(cell.number_format))
    return value
