"""The selected cases of one eval, held on disk once they are many."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from hashlib import blake2b
from itertools import islice
from tempfile import SpooledTemporaryFile, gettempdir
from typing import IO
from weakref import finalize

import msgspec

from trialkit.disk.files import explain_full_disk
from trialkit.records.cases import Case

_IN_MEMORY = 4 * 1024**2
_CHUNK = 256 * 1024
_BATCH = 100
_encode_lines = msgspec.json.Encoder().encode_lines
_decode = msgspec.json.Decoder(Case).decode


class CaseSpool:
    """Can be read any number of times, by several readers at once."""

    def __init__(self, cases: Iterable[Case]) -> None:
        self._file = SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        finalize(self, _discard, self._file)
        self._count, whole, left = 0, blake2b(digest_size=16), iter(cases)
        while batch := list(islice(left, _BATCH)):
            whole.update(lines := _encode_lines(batch))
            self._count += len(batch)
            with explain_full_disk(f"the temporary folder {gettempdir()}", "set TMPDIR to another folder"):
                self._file.write(lines)
                self._file.flush()
        self.key = whole.hexdigest()
        """Identifies these cases, in this order, with all their fields."""

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Case]:
        offset = 0
        while self._file.seek(offset) == offset and (lines := self._file.readlines(_CHUNK)):
            offset = self._file.tell()
            yield from map(_decode, lines)


def _discard(file: IO[bytes]) -> None:
    with suppress(OSError):  # On a full disk, closing tries the failed write again.
        file.close()
