"""The selected cases of one eval, held on disk once they are many."""

from collections.abc import Iterable, Iterator
from hashlib import blake2b
from tempfile import SpooledTemporaryFile
from weakref import finalize

import msgspec

from trialkit.core.cases import Case

_IN_MEMORY = 4 * 1024**2
_CHUNK = 256 * 1024
_decode = msgspec.json.Decoder(Case).decode


class Spool:
    """Can be read any number of times, by several readers at once."""

    def __init__(self, cases: Iterable[Case]) -> None:
        self._file = SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        finalize(self, self._file.close)
        self._count, whole = 0, blake2b(digest_size=16)
        for case in cases:
            self._file.write(line := msgspec.json.encode(case) + b"\n")
            whole.update(line)
            self._count += 1
        self.key = whole.hexdigest()
        """Identifies these cases, in this order, with all their fields."""

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Case]:
        offset = 0
        while self._file.seek(offset) == offset and (lines := self._file.readlines(_CHUNK)):
            offset = self._file.tell()
            yield from map(_decode, lines)
