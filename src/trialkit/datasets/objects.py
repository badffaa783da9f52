"""Records that Python code supplies: lists, iterators, data frames and functions."""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from trialkit.core.errors import UsageError, listing
from trialkit.datasets.held import Held
from trialkit.datasets.source import CaseSource, Rows

_BATCH = 4096


class Replay:
    """An iterator that can be read again, with the same records or the same exception."""

    def __init__(self, once: Any) -> None:
        self._once = once
        self._records: Held | None = None
        self._failure: BaseException | None = None

    def __iter__(self) -> Iterator[Any]:
        if self._failure is not None:
            raise self._failure
        if self._records is None:
            try:
                self._records = _held(_awaited(self._once))
            except BaseException as failure:
                self._failure = failure
                raise
        return iter(self._records)


def _held(records: Iterable[Any]) -> Held:
    if isinstance(records, Held):
        return records
    held = Held()
    for record in records:
        held.add(record)
    return held


def read_objects(source: CaseSource) -> Rows:
    name, given = source.name, source.origin
    given = _awaited(_called(given, name) if callable(given) and not isinstance(given, Iterable) else given)
    if source.key is not None:
        if not isinstance(given, Mapping) or source.key not in given:
            keys = listing(given) if isinstance(given, Mapping) else "none"
            raise UsageError(f'{name}: there is no key "{source.key}". Its keys: {keys}.')
        given = given[source.key]
    for index, record in enumerate(_records(given, name)):
        yield f"{name}[{index}]", record


def _called(function: Any, name: str) -> Any:
    if inspect.isfunction(function):
        try:
            inspect.signature(function, follow_wrapped=False).bind()
        except TypeError as error:
            raise UsageError(f"{name}: a function that gives cases is called with no arguments ({error})") from None
    return function()


def _is_async(given: Any) -> bool:
    return hasattr(given, "__aiter__") and not isinstance(given, Iterable)


def _awaited(given: Any) -> Any:
    if not (inspect.isawaitable(given) or _is_async(given)):
        return given
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    async def collect() -> Any:
        result = await given if inspect.isawaitable(given) else given
        if not _is_async(result):
            return result
        held = Held()
        async for record in result:
            held.add(record)
        return held

    # This thread may already be running a loop, as a notebook's is.
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(asyncio.run, collect()).result()


def _records(given: Any, name: str) -> Any:
    """Data frames iterate over their columns, so they are asked for their rows."""
    if hasattr(given, "itertuples"):
        return _pandas_rows(given, name)
    if hasattr(given, "iter_rows") and hasattr(given, "to_dicts"):
        return iter(given.iter_rows(named=True))
    if hasattr(given, "to_pylist"):
        return (row for at in range(0, len(given), _BATCH) for row in given[at : at + _BATCH].to_pylist())
    if isinstance(given, Mapping):
        raise UsageError(
            f"{name}: expected a list of records, not a mapping with the keys {listing(given)}. "
            "Put one record in a list, or pick the key that holds the records with tk.cases(..., key=)."
        )
    if isinstance(given, str | bytes) or not (isinstance(given, Iterable) or hasattr(given, "__getitem__")):
        raise UsageError(f"{name}: expected a list or other iterable of records, not {type(given).__name__}")
    return iter(given)


def _pandas_rows(frame: Any, name: str) -> Any:
    if any(frame.index.names) and not set(frame.index.names) & set(frame.columns):
        frame = frame.reset_index()
    if not frame.columns.is_unique:
        raise UsageError(f"{name}: the data frame repeats {listing(frame.columns[frame.columns.duplicated()])}")
    for at in range(0, len(frame), _BATCH):
        part = frame.iloc[at : at + _BATCH]
        for row in part.astype(object).where(part.notna(), None).to_dict("records"):
            yield {column: cell.isoformat() if hasattr(cell, "isoformat") else cell for column, cell in row.items()}
