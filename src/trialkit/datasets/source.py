"""Where an eval's cases come from, and how to read them. Nothing here touches a file."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from os import PathLike
from pathlib import Path
from typing import Any

from trialkit.core.errors import UsageError
from trialkit.core.record import Record

Rows = Iterator[tuple[str, Any]]
"""What each format's reader yields: a place, such as `cases.csv:12`, and what stands there."""

Warn = Callable[[str], None]


class CaseSource(Record):
    """A dataset and the options for reading it. `tk.cases` makes one."""

    origin: Any
    id: str | None = None
    rename: dict[str, str] = {}
    meta: tuple[str, ...] = ()
    columns: tuple[str, ...] | None = None
    key: str | None = None
    sheet: str | int | None = None
    encoding: str | None = None

    def path(self, folder: Path) -> Path | None:
        """The dataset's file or folder, given the folder of the eval's file. None for cases made in Python."""
        return folder / self.origin.expanduser() if isinstance(self.origin, Path) else None

    @property
    def name(self) -> str:
        """What messages call the dataset."""
        if isinstance(self.origin, Path):
            return str(self.origin)
        return f"{self.origin.__name__}()" if hasattr(self.origin, "__code__") else "cases"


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
    if rename is not None and not isinstance(rename, Mapping):
        raise UsageError('tk.cases: rename= takes a dict, such as {"Best Answer": "answer"}')
    renamed = dict(rename or {})
    _names("rename", [*renamed, *renamed.values()])
    for option, value in (("id", id), ("key", key), ("encoding", encoding)):
        if value is not None and not isinstance(value, str):
            raise UsageError(f"tk.cases: {option}= takes one name as text, not {value!r}")
    named = None if columns is None else _names("columns", columns)
    if named is not None and (not named or len(set(named)) < len(named) or not all(named)):
        raise UsageError(f"tk.cases: columns= needs a different name for each column, not {list(named)}")
    made = CaseSource(_origin(source), id, renamed, _names("meta", meta), named, key, sheet, encoding)
    if not isinstance(source, CaseSource):
        return made
    if made != CaseSource(source):
        raise UsageError("tk.cases was given the result of another tk.cases. Put all the options in one call.")
    return source


def _names(option: str, given: Any) -> tuple[str, ...]:
    names = tuple(given) if isinstance(given, Iterable) and not isinstance(given, str) else (given,)
    for name in names:
        if not isinstance(name, str):
            raise UsageError(f"tk.cases: {option}= takes names of fields as text, not {name!r}")
    return names


def _origin(source: Any) -> Any:
    if source is None:
        return ({},)
    if isinstance(source, str) and "://" in source:
        raise UsageError("cases= does not fetch URLs. Download the file, or give a function that returns the records.")
    if isinstance(source, str | PathLike):
        return Path(source)
    if isinstance(source, Iterator) or hasattr(source, "__anext__"):
        from trialkit.datasets.objects import Replay

        return Replay(source)
    return source
