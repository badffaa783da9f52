"""Excel workbooks."""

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

from trialkit.core.errors import UsageError, listing, suggestion
from trialkit.datasets.limits import refuse_if_large
from trialkit.datasets.source import CaseSource, Rows, Warn
from trialkit.datasets.tables import Line, table_records


def read_workbook(path: Path, source: CaseSource, warn: Warn) -> Rows:
    sheet = _chosen(_load(path, source.name, results=False), source, warn)
    # openpyxl gives a cell's formula or its result, never both, and a missing result looks like an empty cell.
    results = cache(lambda: _load(path, source.name, results=True)[sheet.title])
    name = f"{source.name}[{sheet.title}]"
    return table_records(_lines(sheet, results, name), name, source, warn)


def _load(path: Path, name: str, *, results: bool) -> Any:
    try:
        with zipfile.ZipFile(path) as archive:  # zipfile unpacks no member past the size that it declares.
            refuse_if_large("xlsx", sum(member.file_size for member in archive.infolist()), name)
        with warnings.catch_warnings(action="ignore"):
            return openpyxl.load_workbook(path, data_only=results, keep_links=False)
    except UsageError:
        raise
    except Exception as error:  # openpyxl passes on whatever the zip and XML parsers raise.
        raise UsageError(
            f"{name}: cannot be read as a workbook ({error}). Save it again as .xlsx, with no password."
        ) from None


def _chosen(book: Any, source: CaseSource, warn: Warn) -> Any:
    sheets, wanted = book.worksheets, source.sheet
    titles = [sheet.title for sheet in sheets]
    if wanted is None:
        filled = [sheet for sheet in sheets if sheet.sheet_state == "visible" and _filled(sheet)] or sheets[:1]
        if len(filled) > 1:
            others = listing(sheet.title for sheet in filled[1:])
            warn(f'{source.name}: read the sheet "{filled[0].title}", and not {others}. Choose with sheet=.')
        wanted = filled[0].title if filled else 0
    if wanted in titles:
        return book[wanted]
    if isinstance(wanted, int) and 0 <= wanted < len(sheets):
        return sheets[wanted]
    raise UsageError(f"{source.name}: no sheet {wanted!r} among {listing(titles)}.{suggestion(str(wanted), titles)}")


def _filled(sheet: Any) -> dict[tuple[int, int], Any]:
    # The public iter_rows would make a cell for every position up to the last styled one, often a million rows down.
    return {position: cell for position, cell in sheet._cells.items() if cell.value is not None}


def _lines(sheet: Any, results: Callable[[], Any], name: str) -> Iterator[Line]:
    rows: dict[int, dict[int, Any]] = {}
    for (row, column), cell in _filled(sheet).items():
        if cell.data_type == "f":
            cell = results().cell(row, column)
            if cell.value is None and cell.data_type == "n":
                raise UsageError(
                    f"{name}:{row}: the formula in {cell.coordinate} has no stored result. "
                    "Open the workbook in a spreadsheet program and save it, or store the cell as text."
                )
        if cell.data_type == "e":
            raise UsageError(f"{name}:{row}: {cell.coordinate} holds the error {cell.value}. Mend or clear the cell.")
        rows.setdefault(row, {})[column] = _value(cell)
    for merged in sheet.merged_cells.ranges:
        # A cell merged down several rows speaks for each of them, unless a row has nothing else.
        value = rows.get(merged.min_row, {}).get(merged.min_col, "")
        for row in range(merged.min_row + 1, merged.max_row + 1):
            if row in rows:
                rows[row][merged.min_col] = value
    columns = sorted({column for cells in rows.values() for column in cells})
    previous = 0
    for row in sorted(rows):
        if row > previous + 1:
            yield row - 1, []
        yield row, [rows[row].get(column, "") for column in range(columns[0], columns[-1] + 1)]
        previous = row


def _value(cell: Any) -> Any:
    value = cell.value
    if isinstance(value, str):
        return unescape(value)
    if isinstance(value, datetime):
        return (value.date() if value.time() == time() else value).isoformat()
    if isinstance(value, time | timedelta):
        return str(value)
    if type(value) is float:
        # Excel shows 15 digits, and stores 0.1 + 0.2 with 17.
        value = float(f"{value:.15g}")
        value = int(value) if value.is_integer() and abs(value) < 1e15 else value
    if type(value) is int and re.fullmatch("00+", cell.number_format):
        return str(value).zfill(len(cell.number_format))
    return "" if value is None else value
