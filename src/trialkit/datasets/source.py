"""The description of a dataset: where its cases come from, and how to read them. Nothing here opens a file."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

from trialkit.errors import UsageError
from trialkit.records.cases import Case
from trialkit.values.record import Record

LocatedRows = Iterator[tuple[str, Any]]
"""What each format's reader yields: pairs of a location, such as `cases.csv:12`, and the row that is there."""

WarningCallback = Callable[[str], None]
"""A function that a reader calls with the text of each warning."""


class PreparedCases(NamedTuple):
    """Cases that an eval loader has already read, and given their ids and digests."""

    cases: Sequence[Case]
    warnings: Sequence[str]


class CaseSource(Record):
    """A dataset and the options for reading it. `tk.cases` creates one, and documents the options."""

    origin: Any
    """A Path, an iterable of records, a function that returns one, or `PreparedCases`."""
    id: str | None = None
    rename: dict[str, str] = {}
    meta: tuple[str, ...] = ()
    columns: tuple[str, ...] | None = None
    key: str | None = None
    sheet: str | int | None = None
    encoding: str | None = None

    def path(self, folder: Path) -> Path | None:
        """Return the dataset's file or folder, given the folder of the eval's file. Cases from Python have none."""
        if isinstance(self.origin, Path):
            return folder / self.origin.expanduser()
        return None

    @property
    def name(self) -> str:
        """What error messages call the dataset."""
        if isinstance(self.origin, Path):
            return str(self.origin)
        is_function = hasattr(self.origin, "__code__")
        if is_function:
            return f"{self.origin.__name__}()"
        return "cases"


def cases(
    source: Any,
    *,
    id: str | None = None,
    rename: Mapping[str, str] | None = None,
    meta: str | Iterable[str] = (),
    columns: Iterable[str] | None = None,
    key: str | None = None,
    sheet: str | int | None = None,
    encoding: str | None = None,
) -> CaseSource:
    """Describe a dataset, for `@tk.eval(cases=...)`. It is read when the eval runs.

    `source` is a file or folder (relative to the eval's file), any iterable of records, or a function that gives them.
    `id` names the field that identifies a case, `rename` maps the dataset's names to yours, and `meta` names fields
    that may change without the case counting as changed. `columns` names the columns of a table that has no header,
    `key` leads to the list inside a JSON or YAML object, `sheet` picks a workbook's sheet by name or from 0, and
    `encoding` is that of a text file which is not UTF-8.
    """
    renames = _validate_rename(rename)
    for option, value in (("id", id), ("key", key), ("encoding", encoding)):
        if value is not None and not isinstance(value, str):
            raise UsageError(f"tk.cases: {option}= takes one name as text, not {value!r}")
    column_names = _validate_columns(columns)

    described = CaseSource(
        origin=_normalize_origin(source),
        id=id,
        rename=renames,
        meta=_validate_names("meta", meta),
        columns=column_names,
        key=key,
        sheet=sheet,
        encoding=encoding,
    )
    if not isinstance(source, CaseSource):
        return described

    has_options = described != CaseSource(source)
    if has_options:
        raise UsageError("tk.cases was given the result of another tk.cases. Put all the options in one call.")
    return source


def _validate_rename(rename: Mapping[str, str] | None) -> dict[str, str]:
    if rename is None:
        return {}
    if not isinstance(rename, Mapping):
        raise UsageError('tk.cases: rename= takes a dict, such as {"Best Answer": "answer"}')
    _validate_names("rename", [*rename.keys(), *rename.values()])
    return dict(rename)


def _validate_columns(columns: Iterable[str] | None) -> tuple[str, ...] | None:
    if columns is None:
        return None
    names = _validate_names("columns", columns)
    has_duplicates = len(set(names)) < len(names)
    if not names or has_duplicates or "" in names:
        raise UsageError(f"tk.cases: columns= needs a different name for each column, not {list(names)}")
    return names


def _validate_names(option: str, value: Any) -> tuple[str, ...]:
    """Return an option that is one name, or several, as a tuple of names."""
    is_collection = isinstance(value, Iterable) and not isinstance(value, str)
    names = tuple(value) if is_collection else (value,)
    for name in names:
        if not isinstance(name, str):
            raise UsageError(f"tk.cases: {option}= takes names of fields as text, not {name!r}")
    return names


def _normalize_origin(source: Any) -> Any:
    """Return the user's dataset in a form that can be read more than once."""
    if source is None:
        # An eval with no dataset runs once, on a case that has no fields.
        return ({},)
    if isinstance(source, str) and "://" in source:
        raise UsageError("cases= does not fetch URLs. Download the file, or give a function that returns the records.")
    if isinstance(source, str | PathLike):
        return Path(source)
    if isinstance(source, Iterator) or hasattr(source, "__anext__"):
        # Few datasets are iterators, so this import is kept out of every other eval's start-up time.
        from trialkit.datasets.iterators import ReplayableIterator

        return ReplayableIterator(source)
    return source
