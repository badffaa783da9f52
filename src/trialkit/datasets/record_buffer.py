"""A buffer for records that can be produced only once, so that they can be read again."""

from collections.abc import Iterator
from tempfile import SpooledTemporaryFile
from typing import Any
from weakref import finalize

import msgspec

from trialkit.values.jsonable import NotPlain, to_jsonable

_MAX_BYTES_IN_MEMORY = 4 * 1024**2
_READ_CHUNK_BYTES = 256 * 1024


class RecordBuffer:
    """Stores rows as JSON Lines, and moves them to disk once they are large.

    Each row is copied as it is added, because a generator may modify an object and yield it again.
    """

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(_MAX_BYTES_IN_MEMORY)  # noqa: SIM115
        finalize(self, self._file.close)
        # The first row that is not plain data ends the dataset. It is kept as it is, and yielded last, so that the
        # reader reports what is wrong with it, and where.
        self._has_invalid_row = False
        self._invalid_row: Any = None

    def add(self, row: Any) -> None:
        if self._has_invalid_row:
            return
        is_named_tuple = isinstance(row, tuple) and hasattr(row, "_asdict")
        try:
            data = to_jsonable(row._asdict() if is_named_tuple else row, strict=True)
        except NotPlain:
            self._has_invalid_row = True
            self._invalid_row = row
            return
        self._file.write(msgspec.json.encode(data) + b"\n")

    def __iter__(self) -> Iterator[Any]:
        # Several iterators may share the file, so each one keeps its own offset.
        offset = 0
        while True:
            self._file.seek(offset)
            lines = self._file.readlines(_READ_CHUNK_BYTES)
            if not lines:
                break
            offset = self._file.tell()
            for line in lines:
                yield msgspec.json.decode(line)
        if self._has_invalid_row:
            yield self._invalid_row
