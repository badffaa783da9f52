"""Writing files so that a kill or a full disk damages nothing, and saying which disk is full."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

DISK_FULL_MARKER = "is full. Free some space there"
"""By these words the error is known once it has crossed to a worker as text."""


class DiskFull(OSError):
    """The message names the place and the fix. The command exits with 3."""

    def __init__(self, place: object, fix: str = "") -> None:
        super().__init__(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self._message = f"the disk that holds {place} {DISK_FULL_MARKER}{fix and f', or {fix}'}"

    def __str__(self) -> str:
        return self._message


def is_disk_full(error: BaseException | None) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


@contextmanager
def explain_full_disk(place: object, fix: str = "") -> Iterator[None]:
    """The system's own error for a failed write names no file."""
    try:
        yield
    except OSError as error:
        if is_disk_full(error) and not isinstance(error, DiskFull):
            raise DiskFull(place, fix) from None
        raise


def write_atomically(path: Path, content: bytes) -> None:
    """The file appears whole or not at all. Only a kill leaves a `.part` file behind."""
    partial = path.with_name(f"{path.name}.{os.urandom(4).hex()}.part")
    with explain_full_disk(path.parent):
        path.parent.mkdir(parents=True, exist_ok=True)
        try:
            partial.write_bytes(content)
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)
