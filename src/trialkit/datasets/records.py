"""Converting a dataset's rows into records, which are dicts of plain data under the dataset's own field names."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from trialkit.datasets.dispatch import read_rows
from trialkit.datasets.source import CaseSource, WarningCallback
from trialkit.errors import UsageError
from trialkit.values.jsonable import NotPlain, is_ascii_row, to_jsonable, to_text
from trialkit.values.text import pluralize, truncate


class EmptyDataset(UsageError):
    """A dataset has no rows."""


def ignore_warning(message: str) -> None:
    """Discard a reader's warning."""


def read_records(
    source: CaseSource, folder: Path, warn: WarningCallback = ignore_warning
) -> Iterator[tuple[str, dict[str, Any]]]:
    """Yield the location and the record of each row. Raises UsageError if the dataset is empty."""
    is_empty = True
    for location, row in read_rows(source, folder, warn):
        is_empty = False
        yield location, make_record(row, location, source)
    if is_empty:
        raise EmptyDataset(f"{source.name}: the dataset has no rows, so there are no cases. Add at least one.")


def make_record(row: Any, location: str, source: CaseSource) -> dict[str, Any]:
    """Return a copy of a row as a record. A list or a bare value gets its field names from `source.columns`."""
    # Most rows are dicts of text and numbers, which need no conversion.
    if type(row) is dict and is_ascii_row(row):
        return row.copy()

    is_named_tuple = isinstance(row, tuple) and hasattr(row, "_asdict")
    if is_named_tuple:
        row = row._asdict()
    try:
        data = to_jsonable(row, strict=True)
    except NotPlain as error:
        raise UsageError(f"{location}: {error}. A case holds plain data: build other objects in a fixture.") from None
    if isinstance(data, dict):
        return data

    if source.columns is None:
        raise UsageError(
            f'{location}: a record has fields, such as {{"question": ...}}, but this is {truncate(to_text(data), 40)}. '
            "To name bare values, or the items of lists, use tk.cases(..., columns=[...])."
        )
    values = data if isinstance(data, list) else [data]
    if len(values) != len(source.columns):
        raise UsageError(f"{location}: has {pluralize(len(values), 'value')}, but columns= names {len(source.columns)}")
    return dict(zip(source.columns, values, strict=True))
