"""CSV and TSV."""

import csv
import re
from collections import deque
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

from trialkit.core.errors import UsageError
from trialkit.core.record import Record
from trialkit.datasets.files import format_of, open_text
from trialkit.datasets.source import CaseSource, Rows, Warn
from trialkit.datasets.tables import SAMPLE_ROWS, Line, header_index, table_records, width

_MAX_CELL = 100_000_000
"""A quote that is never closed makes one cell of the rest of the file, and this ends it."""
_SAMPLE_CHARACTERS = 1 << 18


class Dialect(Record):
    delimiter: str
    declared: bool = False
    """The first line is Excel's `sep=;`."""
    spaced: bool = False
    """A space follows each delimiter, as people type it."""
    quoted: bool = True

    def options(self) -> dict[str, Any]:
        quoting = csv.QUOTE_MINIMAL if self.quoted else csv.QUOTE_NONE
        return {"delimiter": self.delimiter, "skipinitialspace": self.spaced, "quoting": quoting}


def read_delimited(path: Path, source: CaseSource, warn: Warn) -> Rows:
    with open_text(path, source) as text:
        dialect = dialect_of(text, path, source)
        yield from table_records(split_lines(text, dialect, source.name), source.name, source, warn)


def split_lines(text: Iterable[str], dialect: Dialect, name: str) -> Iterator[Line]:
    reader = csv.reader(islice(text, dialect.declared, None), strict=True, **dialect.options())
    number = first = 1 + dialect.declared
    try:
        for cells in reader:
            yield number, cells
            number = first + reader.line_num
    except csv.Error as error:
        raise UsageError(
            f"{name}:{number}: a quote in this row is not closed, or has text after it ({error}). "
            'Put the whole cell in quotes, and write each quote inside it twice: "say ""hi""".'
        ) from None


def dialect_of(text: TextIO, path: Path, source: CaseSource) -> Dialect:
    """How the file is written. Leaves it at its start."""
    # The limit is the whole process's, and its default of 128 KiB is below what a document in a cell needs.
    csv.field_size_limit(max(csv.field_size_limit(), _MAX_CELL))
    sample = text.readlines(_SAMPLE_CHARACTERS)
    declared = re.fullmatch(r'"?sep=([^\r\n"])"?[,;\t]*\s*', sample[0], re.IGNORECASE) if sample else None
    if declared:
        delimiter, sample = declared[1], sample[1:]
    else:
        choices = "\t,;|" if format_of(path, source.name) == "tsv" else ",;\t|"
        delimiter = max(choices, key=lambda choice: _plausibility(_first_rows(sample, choice), source))
    rows = _first_rows(sample, delimiter)
    header = rows[header_index(rows)] if rows and source.columns is None else []
    spaced = width(header) > 1 and all(cell.startswith(" ") for cell in header[1 : width(header)])
    text.seek(0)
    quoted = delimiter != "\t" or _quotes_pair_up(text)
    text.seek(0)
    return Dialect(delimiter, bool(declared), spaced, quoted)


def _first_rows(sample: list[str], delimiter: str) -> list[list[str]]:
    rows: list[list[str]] = []
    with suppress(csv.Error):
        rows.extend(islice(csv.reader(sample, delimiter=delimiter), SAMPLE_ROWS))
    return rows


def _plausibility(rows: list[list[str]], source: CaseSource) -> tuple[float, ...]:
    """Orders delimiters: the right one splits the header, and gives most rows as many cells as the header has."""
    if not rows:
        return ()
    at = 0 if source.columns else header_index(rows)
    count = len(source.columns) if source.columns else width(rows[at])
    fits = [width(row) <= count <= len(row) for row in rows[at:] if width(row)]
    if count < 2 or not any(fits):
        return ()
    share = sum(fits) / len(fits)
    return share > 0.5, -at, share, count


def _quotes_pair_up(text: TextIO) -> bool:
    """Spreadsheets quote the cells of TSV as those of CSV. Most other programs write a quote as any other character."""
    try:
        deque(csv.reader(text, delimiter="\t", strict=True), maxlen=0)
    except csv.Error:
        return False
    return True
