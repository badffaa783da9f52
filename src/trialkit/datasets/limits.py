"""Limits on the size of a dataset's file. Uncompressed formats that are read as a stream have none."""

import io
from typing import IO, Any

from trialkit.errors import UsageError

MIB = 2**20

MAX_BYTES_BY_FORMAT = {"json": 1024 * MIB, "yaml": 16 * MIB, "xlsx": 256 * MIB}
"""The limits on the uncompressed size of the formats that are parsed in one piece."""
MAX_LINE_BYTES = 256 * MIB
"""The limit on one line of a gzipped file that is read as a stream."""
MAX_COMPRESSION_RATIO = 400
"""Cases that share a long prompt compress about 200 to 1. The most that deflate can reach is 1,032 to 1."""
RATIO_EXEMPT_BYTES = 256 * MIB
"""A file may decompress to this size whatever its compression ratio."""


def check_size(file_format: str | None, size: int, name: str) -> None:
    """Raise UsageError if `size` bytes are too many for a format that is parsed in one piece."""
    if file_format not in MAX_BYTES_BY_FORMAT:
        return
    limit = MAX_BYTES_BY_FORMAT[file_format]
    if size > limit:
        raise UsageError(
            f"{name}: holds over {limit // MIB:,} MiB, the most for .{file_format}, which is read in one piece. "
            "Save it as .jsonl or .csv, which have no such limit."
        )


class LimitedGzipReader(io.RawIOBase):
    """Wraps an open gzip file, and raises UsageError as soon as its content exceeds a limit.

    The limits are checked while reading, because a gzip file has no reliable record of its uncompressed size.
    """

    def __init__(self, stream: IO[bytes], compressed_size: int, file_format: str | None, name: str) -> None:
        self._stream = stream
        self._format = file_format
        self._name = name
        self._max_bytes = max(RATIO_EXEMPT_BYTES, compressed_size * MAX_COMPRESSION_RATIO)
        self._line_start = 0

    def readinto(self, buffer: Any) -> int:
        start = self._stream.tell()
        chunk = self._stream.read(len(buffer))
        last_line_break = max(chunk.rfind(b"\n"), chunk.rfind(b"\r"))
        if last_line_break >= 0:
            self._line_start = start + last_line_break + 1
        self._check_limits(start + len(chunk))
        buffer[: len(chunk)] = chunk
        return len(chunk)

    def _check_limits(self, position: int) -> None:
        check_size(self._format, position, self._name)
        if position > self._max_bytes:
            raise UsageError(
                f"{self._name}: unpacks to over {MAX_COMPRESSION_RATIO} times its size. "
                "If that is expected, decompress it first."
            )
        is_read_by_line = self._format not in MAX_BYTES_BY_FORMAT
        if is_read_by_line and position - self._line_start > MAX_LINE_BYTES:
            raise UsageError(
                f"{self._name}: has a line of over {MAX_LINE_BYTES // MIB} MiB. "
                "If that is expected, decompress it first."
            )

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        position = self._stream.seek(offset, whence)
        self._line_start = min(self._line_start, position)
        return position

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def close(self) -> None:
        self._stream.close()
        super().close()
