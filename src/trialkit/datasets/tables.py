"""Rows of cells, from CSV or a workbook, as records: finding the header, and fitting each row to it."""

import re
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from itertools import chain, islice
from typing import Any

from trialkit.core.errors import UsageError, listing
from trialkit.core.text import clip, counted
from trialkit.datasets.source import CaseSource, Rows, Warn

Line = tuple[int, list[Any]]
"""The number of a row's first line, and its cells. An empty cell is ""."""

SAMPLE_ROWS = 60
_MAX_TITLE_ROWS = 20
_MAX_NAME = 60
_NO_HEADER = "If the file has no header, name its columns with tk.cases(..., columns=[...])."


def table_records(lines: Iterable[Line], name: str, source: CaseSource, warn: Warn) -> Rows:
    lines = iter(lines)
    if source.columns is not None:
        return _fitted(lines, list(source.columns), name, "columns= names", warn)
    # Some rows are blank, perhaps thousands of them, so the sample starts at the first that is not.
    first = next((line for line in lines if width(line[1])), None)
    if first is None:
        return iter(())
    sample = [first, *islice(lines, SAMPLE_ROWS)]
    at = header_index([cells for _, cells in sample])
    number, header = sample[at]
    if at:
        title = clip(" ".join(map(str, first[1])), 40)
        warn(f'{name}:{number}: took this row as the header, and skipped the title above it ("{title}")')
    names = header_names(header, f"{name}:{number}")
    if any(len(column) > _MAX_NAME or re.fullmatch(r"-?[\d.]+", column) for column in names):
        warn(f"{name}:{number}: took this row as the header, though it looks like data. {_NO_HEADER}")
    return _fitted(chain(sample[at + 1 :], lines), names, name, f"the header (line {number}) names", warn)


def width(cells: Sequence[Any]) -> int:
    """How many cells there are, without the blank ones at the end."""
    count = len(cells)
    while count and _blank(cells[count - 1]):
        count -= 1
    return count


def _blank(cell: Any) -> bool:
    return type(cell) is str and not cell.strip()


def header_index(rows: Sequence[Sequence[Any]]) -> int:
    """Which of a table's first rows is its header: the first that is not blank, unless that is plainly a title."""
    filled = [sum(not _blank(cell) for cell in row) for row in rows]
    used = [index for index, count in enumerate(filled) if count]
    for position, index in enumerate(used[1:_MAX_TITLE_ROWS], 1):
        above, below, row = used[:position], used[position + 1 :], rows[index]
        if filled[index] <= max(filled[other] for other in above):
            continue
        apart = not filled[index - 1]
        titles = all(filled[other] == 1 or str(rows[other][0]).startswith("# ") for other in above)
        # A lone word over rows with commas is more likely the header of one column whose cells lack their quotes.
        lone_word = not apart and len(rows[used[0]]) == 1 and re.fullmatch(r"\w+", str(rows[used[0]][0]))
        fits = below and all(width(rows[other]) <= width(row) <= len(rows[other]) for other in below[:3])
        # A narrower header that leaves a column unnamed may have a blank row under it too.
        set_apart = apart and width(rows[used[0]]) < width(row)
        if (titles or set_apart) and not lone_word and fits and _like_names(row):
            return index
        if filled[index] > 2:
            break
    return used[0] if used else 0


def _like_names(cells: Sequence[Any]) -> bool:
    names = [cell for cell in cells if not _blank(cell)]
    return len(set(names)) == len(names) and all(
        isinstance(name, str)
        and len(name) <= _MAX_NAME
        and re.search(r"[^\W\d]|#", name)
        and not re.search(r"[.!]\s*$", name)
        for name in names
    )


def header_names(cells: Sequence[Any], place: str) -> list[str]:
    names = [_header_name(cell) for cell in cells[: width(cells)]]
    if any("\0" in name for name in names):
        raise UsageError(f'{place}: the header has NUL bytes. If the file is UTF-16, give encoding="utf-16-le".')
    if repeated := [name for name, count in Counter(names).items() if name and count > 1]:
        shown = listing(clip(name, 40) for name in repeated)
        raise UsageError(f"{place}: the header repeats {shown}. Give each column its own name. {_NO_HEADER}")
    return names


def _header_name(cell: Any) -> str:
    return str(cell).replace("\ufeff", "").strip()


def _fitted(lines: Iterator[Line], names: list[str], name: str, named_by: str, warn: Warn) -> Rows:
    count, unnamed, told = len(names), [index for index, column in enumerate(names) if not column], set()

    def tell(number: int, message: str) -> None:
        if message not in told:
            told.add(message)
            warn(f"{name}:{number}: {message}")

    for number, cells in lines:
        if not cells or (_blank(cells[0]) and not width(cells)):
            continue
        if len(cells) != count:
            if width(cells) > count or len(cells) == 1:
                raise _misfit(f"{name}:{number}", width(cells), f"{named_by} {counted(count, 'column')}", count)
            if len(cells) < count:
                tell(number, "this row ends early, and later ones may too; the cells that it lacks are read as empty")
                cells = [*cells, *[""] * (count - len(cells))]
        if count > 1 and cells[1] == names[1] and list(map(_header_name, cells[:count])) == names:
            tell(number, "skipped a row that repeats the names of the columns")
            continue
        record = dict(zip(names, cells, strict=False))
        for index in unnamed:
            record.pop("", None)
            if _blank(cells[index]):
                continue
            if index or not str(cells[0]).isdigit():
                raise UsageError(
                    f"{name}:{number}: column {index + 1} has a value and no name. "
                    f"Name it in the header, or remove any title above the header. {_NO_HEADER}"
                )
            tell(number, "left out the first column, which has no name and looks like row numbers")
        yield f"{name}:{number}", record


def _misfit(place: str, found: int, expected: str, count: int) -> UsageError:
    if found > count:
        fix = "Put quotes around a cell that holds the delimiter, name every column, and remove any title above them."
    else:
        fix = "Fill in the row, put quotes around a cell that holds a line break, or remove the row if it is a note."
    return UsageError(f"{place}: this row has {counted(found, 'cell')}, but {expected}. {fix}")
