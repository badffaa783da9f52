"""Reading a dataset that Python code supplies: a list, an iterator, a data frame, or a function that returns one."""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from trialkit.datasets.iterators import resolve_async
from trialkit.datasets.source import CaseSource, LocatedRows, WarningCallback
from trialkit.errors import UsageError, quote_names
from trialkit.values.signatures import read_signature

# Data frames are converted this many rows at a time, so that a second copy of the whole frame is never in memory.
_BATCH_ROWS = 4096


def read_python_objects(source: CaseSource, warn: WarningCallback) -> LocatedRows:
    name = source.name
    dataset = source.origin
    if callable(dataset) and not isinstance(dataset, Iterable):
        dataset = _call_for_cases(dataset, name, warn)
    dataset = resolve_async(dataset)
    if source.key is not None:
        dataset = _select_key(dataset, source.key, name)
    for index, row in enumerate(_iterate_rows(dataset, name)):
        yield f"{name}[{index}]", row


def _call_for_cases(function: Any, name: str, warn: WarningCallback) -> Any:
    """A function may take a parameter named `warn`, to add warnings to the run's summary."""
    if not inspect.isfunction(function):
        return function()
    signature = read_signature(function, follow_wrapped=False)
    parameter = signature.parameters.get("warn")
    asks_for_warn = parameter is not None and parameter.default is parameter.empty
    arguments = {"warn": warn} if asks_for_warn else {}
    # The signature is checked first, so that a TypeError from inside the function is not blamed on its parameters.
    try:
        signature.bind(**arguments)
    except TypeError as error:
        raise UsageError(f"{name}: a function that gives cases is called with no arguments ({error})") from None
    return function(**arguments)


def _select_key(dataset: Any, key: str, name: str) -> Any:
    mapping = dataset if isinstance(dataset, Mapping) else {}
    if key not in mapping:
        raise UsageError(f'{name}: there is no key "{key}". Its keys: {quote_names(mapping)}.')
    return mapping[key]


def _iterate_rows(dataset: Any, name: str) -> Any:
    """Return an iterator over a dataset's rows.

    Iterating over a data frame gives its columns, so each library is asked for rows in its own way. The libraries are
    recognised by their methods, which avoids importing them.
    """
    if hasattr(dataset, "itertuples"):
        return _iterate_pandas_rows(dataset, name)
    is_polars = hasattr(dataset, "iter_rows") and hasattr(dataset, "to_dicts")
    if is_polars:
        return iter(dataset.iter_rows(named=True))
    if hasattr(dataset, "to_pylist"):
        return _iterate_arrow_rows(dataset)

    if isinstance(dataset, Mapping):
        raise UsageError(
            f"{name}: expected a list of records, not a mapping with the keys {quote_names(dataset)}. "
            "Put one record in a list, or pick the key that holds the records with tk.cases(..., key=)."
        )
    is_iterable = isinstance(dataset, Iterable) or hasattr(dataset, "__getitem__")
    if isinstance(dataset, str | bytes) or not is_iterable:
        raise UsageError(f"{name}: expected a list or other iterable of records, not {type(dataset).__name__}")
    return iter(dataset)


def _iterate_arrow_rows(table: Any) -> Iterator[Any]:
    for start in range(0, len(table), _BATCH_ROWS):
        yield from table[start : start + _BATCH_ROWS].to_pylist()


def _iterate_pandas_rows(frame: Any, name: str) -> Iterator[dict[Any, Any]]:
    # A named index holds data, such as the ids, so it becomes a column unless there is one of that name already.
    index_is_named = any(frame.index.names)
    if index_is_named and set(frame.index.names).isdisjoint(frame.columns):
        frame = frame.reset_index()
    if not frame.columns.is_unique:
        duplicates = frame.columns[frame.columns.duplicated()]
        raise UsageError(f"{name}: the data frame repeats {quote_names(duplicates)}")

    for start in range(0, len(frame), _BATCH_ROWS):
        batch = frame.iloc[start : start + _BATCH_ROWS]
        # This replaces NaN, NaT and NA with None, which only a column of objects can hold.
        batch = batch.astype(object).where(batch.notna(), None)
        for row in batch.to_dict("records"):
            yield {column: _format_if_date(cell) for column, cell in row.items()}


def _format_if_date(cell: Any) -> Any:
    if hasattr(cell, "isoformat"):
        return cell.isoformat()
    return cell
