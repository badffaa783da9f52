"""Records that can be had only once, kept so that they can be read again."""

from collections.abc import Iterator
from tempfile import SpooledTemporaryFile
from typing import Any
from weakref import finalize

import msgspec

from trialkit.core.values import NotPlain, plain

_IN_MEMORY = 4 * 1024**2
_CHUNK = 256 * 1024


class Held:
    """On disk once they are many. Each is copied as it is added, since a generator may change and reuse it."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        finalize(self, self._file.close)
        self._faulty: list[Any] = []
        """The first record that is not plain data. It ends the dataset, and the reader says what is wrong with it."""

    def add(self, record: Any) -> None:
        if self._faulty:
            return
        named = isinstance(record, tuple) and hasattr(record, "_asdict")
        try:
            data = plain(record._asdict() if named else record, strict=True)
        except NotPlain:
            self._faulty = [record]
        else:
            self._file.write(msgspec.json.encode(data) + b"\n")

    def __iter__(self) -> Iterator[Any]:
        offset = 0
        while self._file.seek(offset) == offset and (lines := self._file.readlines(_CHUNK)):
            offset = self._file.tell()
            yield from map(msgspec.json.decode, lines)
        yield from self._faulty
