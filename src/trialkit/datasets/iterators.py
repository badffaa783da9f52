"""Making one-shot iterators, coroutines and async iterables readable like a list."""

import inspect
from collections.abc import Iterable, Iterator
from typing import Any

from trialkit.datasets.record_buffer import RecordBuffer


class ReplayableIterator:
    """Wraps a sync or async iterator so that every pass over it gives the same rows, or raises the same exception."""

    def __init__(self, iterator: Any) -> None:
        self._iterator = iterator
        self._buffer: RecordBuffer | None = None
        self._error: BaseException | None = None

    def __iter__(self) -> Iterator[Any]:
        if self._error is not None:
            raise self._error
        if self._buffer is None:
            try:
                self._buffer = _buffer_rows(resolve_async(self._iterator))
            except BaseException as error:
                self._error = error
                raise
        return iter(self._buffer)


def _buffer_rows(rows: Iterable[Any]) -> RecordBuffer:
    if isinstance(rows, RecordBuffer):
        return rows
    buffer = RecordBuffer()
    for row in rows:
        buffer.add(row)
    return buffer


def resolve_async(value: Any) -> Any:
    """Await an awaitable, and collect an async iterable into a buffer. Any other value is returned as it is."""
    if not inspect.isawaitable(value) and not _is_async_only(value):
        return value
    import asyncio
    from concurrent.futures import ThreadPoolExecutor

    # The event loop runs in another thread, because this one may already have a loop running, as in a notebook.
    with ThreadPoolExecutor(max_workers=1) as pool:
        future = pool.submit(asyncio.run, _collect(value))
        return future.result()


async def _collect(value: Any) -> Any:
    if inspect.isawaitable(value):
        value = await value
    if not _is_async_only(value):
        return value
    buffer = RecordBuffer()
    async for row in value:
        buffer.add(row)
    return buffer


def _is_async_only(value: Any) -> bool:
    """Return whether a value works with `async for`, but not with a plain `for`."""
    return hasattr(value, "__aiter__") and not isinstance(value, Iterable)
