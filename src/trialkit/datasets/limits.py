"""How large a dataset's file may be. Formats that stream have no limit of their own."""

import io
from typing import IO, Any

from trialkit.core.errors import UsageError

MIB = 2**20
WHOLE = {"json": 1024 * MIB, "yaml": 16 * MIB, "xlsx": 256 * MIB}
"""The most unpacked bytes of the formats that are parsed in one piece."""
MAX_LINE = 256 * MIB
ALWAYS_UNPACKED, MAX_RATIO = 256 * MIB, 400
"""Cases that share a long prompt pack to about a 200th. Deflate's best is a 1,032nd."""


def refuse_if_large(kind: str | None, size: int, name: str) -> None:
    if kind in WHOLE and size > WHOLE[kind]:
        raise UsageError(
            f"{name}: holds over {WHOLE[kind] // MIB:,} MiB, the most for .{kind}, which is read in one piece. "
            "Save it as .jsonl or .csv, which have no such limit."
        )


class Unpacked(io.RawIOBase):
    """What a gzipped file holds. Reading stops at a limit, since nothing in the file says truly how much is to come."""

    def __init__(self, stream: IO[bytes], packed: int, kind: str | None, name: str) -> None:
        self._stream, self._kind, self._name = stream, kind, name
        self._most = max(ALWAYS_UNPACKED, packed * MAX_RATIO)
        self._line_start = 0

    def readinto(self, buffer: Any) -> int:
        start = self._stream.tell()
        chunk = self._stream.read(len(buffer))
        end = start + len(chunk)
        if (last := max(chunk.rfind(b"\n"), chunk.rfind(b"\r"))) >= 0:
            self._line_start = start + last + 1
        refuse_if_large(self._kind, end, self._name)
        if end > self._most:
            raise UsageError(f"{self._name}: unpacks to over {MAX_RATIO} times its size. If that is right, unpack it.")
        if self._kind not in WHOLE and end - self._line_start > MAX_LINE:
            raise UsageError(f"{self._name}: has a line of over {MAX_LINE // MIB} MiB. If that is right, unpack it.")
        buffer[: len(chunk)] = chunk
        return len(chunk)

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
