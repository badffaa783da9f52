"""Finding the header of a table, which may have blank rows or a title above it, and reading its column names."""

import re
from collections import Counter
from collections.abc import Sequence
from typing import Any

from trialkit.datasets.hints import NO_HEADER_HINT, UTF16_OPTION
from trialkit.errors import UsageError, quote_names
from trialkit.values.text import truncate

Cells = Sequence[Any]

SAMPLE_ROWS = 60
"""How many rows from the top of a table are examined to find its header and its delimiter."""

_MAX_TITLE_ROWS = 20
_MAX_NAME_LENGTH = 60
_LETTER_OR_HASH = re.compile(r"[^\W\d]|#")
_END_OF_SENTENCE = re.compile(r"[.!]\s*$")
_NUMBER = re.compile(r"-?[\d.]+")


def is_blank(cell: Any) -> bool:
    return type(cell) is str and not cell.strip()


def measure_width(cells: Cells) -> int:
    """Return the number of cells in a row, not counting the blank ones at its end. A blank row has width 0."""
    width = len(cells)
    while width > 0 and is_blank(cells[width - 1]):
        width -= 1
    return width


def find_header_index(rows: Sequence[Cells]) -> int:
    """Return the index of the header. It is the first row that is not blank, unless that row is clearly a title."""
    filled_counts = [_count_filled_cells(row) for row in rows]
    non_blank = [index for index, count in enumerate(filled_counts) if count > 0]
    if not non_blank:
        return 0

    most_filled_above = filled_counts[non_blank[0]]
    for index in non_blank[1:_MAX_TITLE_ROWS]:
        # A header has more filled cells than any row of the title above it.
        if filled_counts[index] <= most_filled_above:
            continue
        if _is_header_below_title(rows, index):
            return index
        if filled_counts[index] > 2:
            # This row is too full to be part of a title, so the header cannot be any further down.
            break
        most_filled_above = filled_counts[index]
    return non_blank[0]


def _count_filled_cells(cells: Cells) -> int:
    return sum(1 for cell in cells if not is_blank(cell))


def _is_header_below_title(rows: Sequence[Cells], index: int) -> bool:
    """Return whether the row at `index` looks like a header, with a title above it and data below it."""
    candidate = rows[index]
    rows_above = [row for row in rows[:index] if measure_width(row) > 0]
    rows_below = [row for row in rows[index + 1 :] if measure_width(row) > 0]
    first_row = rows_above[0]
    follows_blank_row = measure_width(rows[index - 1]) == 0

    # A single word directly above rows with commas is more likely the header of one column whose cells lack quotes.
    first_row_is_one_word = len(first_row) == 1 and re.fullmatch(r"\w+", str(first_row[0])) is not None
    if first_row_is_one_word and not follows_blank_row:
        return False

    # A blank row alone does not make a title of what is above it. A real header that leaves a column unnamed may have
    # a blank row under it too, so the first row must also be narrower than the candidate.
    title_is_set_apart = follows_blank_row and measure_width(first_row) < measure_width(candidate)
    if not title_is_set_apart and not all(_is_title_line(row) for row in rows_above):
        return False

    width = measure_width(candidate)
    if not rows_below or not all(fits_column_count(row, width) for row in rows_below[:3]):
        return False
    return _looks_like_column_names(candidate)


def fits_column_count(cells: Cells, column_count: int) -> bool:
    """Return whether a row has a cell for every column, and nothing but blank cells beyond them."""
    return measure_width(cells) <= column_count <= len(cells)


def _is_title_line(cells: Cells) -> bool:
    return _count_filled_cells(cells) == 1 or str(cells[0]).startswith("# ")


def _looks_like_column_names(cells: Cells) -> bool:
    names = [cell for cell in cells if not is_blank(cell)]
    if len(set(names)) < len(names):
        return False
    for name in names:
        if not isinstance(name, str) or len(name) > _MAX_NAME_LENGTH:
            return False
        if not _LETTER_OR_HASH.search(name) or _END_OF_SENTENCE.search(name):
            return False
    return True


def looks_like_data(names: list[str]) -> bool:
    """Return whether a header has a number or a long text among its names, which suggests that it is no header."""
    return any(len(name) > _MAX_NAME_LENGTH or _NUMBER.fullmatch(name) for name in names)


def parse_header(cells: Cells, location: str) -> list[str]:
    """Return the column names in a header. An unnamed column is "". Raises UsageError."""
    names = [clean_column_name(cell) for cell in cells[: measure_width(cells)]]
    if any("\0" in name for name in names):
        raise UsageError(f"{location}: the header has NUL bytes. If the file is UTF-16, give {UTF16_OPTION}.")
    duplicates = [truncate(name, 40) for name, count in Counter(names).items() if name and count > 1]
    if duplicates:
        raise UsageError(
            f"{location}: the header repeats {quote_names(duplicates)}. Give each column its own name. {NO_HEADER_HINT}"
        )
    return names


def clean_column_name(cell: Any) -> str:
    """Return a header cell as text, without byte order marks or surrounding space."""
    return str(cell).replace("\ufeff", "").strip()
