"""Holds the selected cases of one eval: in memory while they are few, and then in a temporary file."""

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

_MAX_BYTES_IN_MEMORY = 4 * 1024**2
_BYTES_PER_READ = 256 * 1024
_CASES_PER_WRITE = 100
_encoder = msgspec.json.Encoder()
_decoder = msgspec.json.Decoder(Case)


class CaseSpool:
    """A list of cases that can be iterated any number of times. Iterations may be interleaved."""

    def __init__(self, cases: Iterable[Case]) -> None:
        self._file = SpooledTemporaryFile(_MAX_BYTES_IN_MEMORY)  # noqa: SIM115
        finalize(self, _close_quietly, self._file)
        self._count = 0
        hasher = blake2b(digest_size=16)
        remaining = iter(cases)
        while batch := list(islice(remaining, _CASES_PER_WRITE)):
            lines = _encoder.encode_lines(batch)
            hasher.update(lines)
            self._count += len(batch)
            with explain_full_disk(f"the temporary folder {gettempdir()}", "set TMPDIR to another folder"):
                self._file.write(lines)
                self._file.flush()
        self.key = hasher.hexdigest()
        """Identifies these cases, in this order, with all their fields."""

    def __len__(self) -> int:
        return self._count

    def __iter__(self) -> Iterator[Case]:
        offset = 0
        while True:
            self._file.seek(offset)  # Another iteration may have moved the file's position.
            lines = self._file.readlines(_BYTES_PER_READ)
            if not lines:
                return
            offset = self._file.tell()
            yield from map(_decoder.decode, lines)


def _close_quietly(file: IO[bytes]) -> None:
    with suppress(OSError):  # On a full disk, closing tries the failed write again.
        file.close()
