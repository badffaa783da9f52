"""Keep the content of files in a temporary file, so that a large workspace does not fill the memory."""

import os
import tempfile
import weakref
from collections.abc import Iterable, Iterator
from hashlib import blake2b
from typing import IO, NamedTuple

CHUNK_BYTES = 1 << 20


class Spool:
    """A nameless temporary file that holds the content of many files. It is deleted when nothing refers to it."""

    def __init__(self) -> None:
        self._file = tempfile.TemporaryFile()  # noqa: SIM115
        weakref.finalize(self, self._file.close)

    def append(self, chunks: Iterable[bytes]) -> "SpooledContent":
        offset = self._file.tell()
        content_hash = blake2b(digest_size=8)
        for chunk in chunks:
            self._file.write(chunk)
            content_hash.update(chunk)
        self._file.flush()
        return SpooledContent(self, offset, self._file.tell() - offset, content_hash.hexdigest())

    def read(self, offset: int, size: int) -> Iterator[bytes]:
        """Yield a range of bytes in chunks. Several threads may read at the same time."""
        end = offset + size
        for start in range(offset, end, CHUNK_BYTES):
            yield os.pread(self._file.fileno(), min(CHUNK_BYTES, end - start), start)


class SpooledContent(NamedTuple):
    """The place of one file's content in a spool."""

    spool: Spool
    offset: int
    size: int
    digest: str
    """The same as `values.jsonable.digest` gives for these bytes."""


def read_chunks(file: IO[bytes], size: int) -> Iterator[bytes]:
    """Yield the next `size` bytes of a file in chunks, or fewer if the file ends first."""
    while size > 0:
        chunk = file.read(min(size, CHUNK_BYTES))
        if not chunk:
            return
        size -= len(chunk)
        yield chunk
