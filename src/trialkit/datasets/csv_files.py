"""Reading CSV and TSV files, whose delimiter and quoting are detected from their content."""

import csv
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TextIO

from trialkit.datasets.files import open_text, require_format
from trialkit.datasets.headers import SAMPLE_ROWS, find_header_index, fits_column_count, measure_width
from trialkit.datasets.source import CaseSource, LocatedRows, WarningCallback
from trialkit.datasets.tables import TableLine, read_table
from trialkit.errors import UsageError
from trialkit.values.record import Record

# A quote that is never closed turns the rest of the file into one cell, and this limit stops that.
_MAX_CELL_CHARACTERS = 100_000_000
_SAMPLE_CHARACTERS = 256 * 1024
_SEP_LINE = re.compile(r'"?sep=(?P<delimiter>[^\r\n"])"?[,;\t]*\s*', re.IGNORECASE)

# If several delimiters fit equally well, the first in the list is chosen.
_CSV_DELIMITERS = (",", ";", "\t", "|")
_TSV_DELIMITERS = ("\t", ",", ";", "|")


class Dialect(Record):
    """How a CSV or TSV file is written."""

    delimiter: str
    has_sep_line: bool = False
    """Whether the first line declares the delimiter, as in Excel's `sep=;`."""
    space_after_delimiter: bool = False
    """Whether a space follows each delimiter, as is common in files that were typed by hand."""
    uses_quotes: bool = True
    """If False, a quote is an ordinary character."""

    def to_csv_options(self) -> dict[str, Any]:
        """Return the keyword arguments for `csv.reader` and `csv.writer`."""
        quoting = csv.QUOTE_MINIMAL if self.uses_quotes else csv.QUOTE_NONE
        return {"delimiter": self.delimiter, "skipinitialspace": self.space_after_delimiter, "quoting": quoting}


class _DelimiterFit(NamedTuple):
    """How well a delimiter splits a sample. These compare field by field, and the greater one is the better fit."""

    fits_most_rows: bool
    negated_header_index: int
    """This is negated so that a header nearer the top wins."""
    share_of_rows: float
    column_count: int


_NO_FIT = _DelimiterFit(fits_most_rows=False, negated_header_index=-SAMPLE_ROWS, share_of_rows=0.0, column_count=0)


def read_csv(path: Path, source: CaseSource, warn: WarningCallback) -> LocatedRows:
    with open_text(path, source) as file:
        dialect = detect_dialect(file, path, source)
        yield from read_table(split_lines(file, dialect, source.name), source.name, source, warn)


def split_lines(text: Iterable[str], dialect: Dialect, name: str) -> Iterator[TableLine]:
    """Split text into rows of cells. A row spans several lines if a quoted cell holds a line break."""
    skipped_lines = 1 if dialect.has_sep_line else 0
    reader = csv.reader(islice(text, skipped_lines, None), strict=True, **dialect.to_csv_options())
    line_number = skipped_lines + 1
    try:
        for cells in reader:
            yield TableLine(line_number, cells)
            line_number = skipped_lines + reader.line_num + 1
    except csv.Error as error:
        raise UsageError(
            f"{name}:{line_number}: a quote in this row is not closed, or has text after it ({error}). "
            'Put the whole cell in quotes, and write each quote inside it twice: "say ""hi""".'
        ) from None


def detect_dialect(file: TextIO, path: Path, source: CaseSource) -> Dialect:
    """Work out how a file is written, and rewind it to its start."""
    # This limit applies to the whole process. Its default of 128 KiB is too small for a cell that holds a document.
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL_CHARACTERS))

    sample = file.readlines(_SAMPLE_CHARACTERS)
    sep_line = _SEP_LINE.fullmatch(sample[0]) if sample else None
    if sep_line is not None:
        delimiter = sep_line["delimiter"]
        sample = sample[1:]
    else:
        candidates = _TSV_DELIMITERS if require_format(path, source.name) == "tsv" else _CSV_DELIMITERS
        delimiter = max(candidates, key=lambda candidate: _rate_delimiter(candidate, sample, source))

    has_header = source.columns is None
    space_after_delimiter = has_header and _header_has_spaces(_split_sample(sample, delimiter))

    # Spreadsheets quote the cells of TSV as they do those of CSV, but most other programs never quote TSV.
    uses_quotes = True
    if delimiter == "\t":
        file.seek(0)
        uses_quotes = _is_valid_quoted_tsv(file)

    file.seek(0)
    return Dialect(
        delimiter,
        has_sep_line=sep_line is not None,
        space_after_delimiter=space_after_delimiter,
        uses_quotes=uses_quotes,
    )


def _split_sample(sample: list[str], delimiter: str) -> list[list[str]]:
    """Return the first rows of the sample, up to any that cannot be parsed."""
    rows = []
    with suppress(csv.Error):
        for row in islice(csv.reader(sample, delimiter=delimiter), SAMPLE_ROWS):
            rows.append(row)
    return rows


def _rate_delimiter(delimiter: str, sample: list[str], source: CaseSource) -> _DelimiterFit:
    """Rate a delimiter. The right one splits the header, and gives most rows as many cells as the header has."""
    rows = _split_sample(sample, delimiter)
    if not rows:
        return _NO_FIT
    if source.columns:
        header_index = 0
        column_count = len(source.columns)
    else:
        header_index = find_header_index(rows)
        column_count = measure_width(rows[header_index])

    non_blank_rows = [row for row in rows[header_index:] if measure_width(row) > 0]
    fitting_rows = [row for row in non_blank_rows if fits_column_count(row, column_count)]
    if column_count < 2 or not fitting_rows:
        return _NO_FIT
    share = len(fitting_rows) / len(non_blank_rows)
    return _DelimiterFit(
        fits_most_rows=share > 0.5,
        negated_header_index=-header_index,
        share_of_rows=share,
        column_count=column_count,
    )


def _header_has_spaces(rows: list[list[str]]) -> bool:
    """Return whether a space follows every delimiter in the header."""
    if not rows:
        return False
    header = rows[find_header_index(rows)]
    width = measure_width(header)
    return width > 1 and all(cell.startswith(" ") for cell in header[1:width])


def _is_valid_quoted_tsv(file: TextIO) -> bool:
    """Return whether the whole file can be parsed by CSV's rules for quotes."""
    try:
        for _ in csv.reader(file, delimiter="\t", strict=True):
            pass
    except csv.Error:
        return False
    return True
