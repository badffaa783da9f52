"""Atomic file writes, and errors that say which disk is full."""

import errno
import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

DISK_FULL_MARKER = "is full. Free some space there"
"""Identifies a DiskFull error after it has passed between processes as text."""


class DiskFull(OSError):
    """A write failed for lack of space. The message names the place and the fix, and the command exits with 3."""

    def __init__(self, place: object, fix: str = "") -> None:
        super().__init__(errno.ENOSPC, os.strerror(errno.ENOSPC))
        self._message = f"the disk that holds {place} {DISK_FULL_MARKER}"
        if fix:
            self._message += f", or {fix}"

    def __str__(self) -> str:
        return self._message


def is_disk_full(error: BaseException | None) -> bool:
    return isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT)


@contextmanager
def explain_full_disk(place: object, fix: str = "") -> Iterator[None]:
    """Turn an out-of-space error, which names no file, into a DiskFull that names `place`."""
    try:
        yield
    except OSError as error:
        if is_disk_full(error) and not isinstance(error, DiskFull):
            raise DiskFull(place, fix) from None
        raise


@contextmanager
def atomic_replacement(path: Path, *, draft_name: str = "") -> Iterator[Path]:
    """Yield the path of a draft to write, and move the draft to `path` when the block ends without an error.

    Readers see the old file or the new one, never a part. A draft is left behind only if the process is killed. By
    default it is called `NAME.RANDOM.part`, which is how the store and the cache recognise one when they clean up.
    """
    draft = path.with_name(draft_name or f"{path.name}.{os.urandom(4).hex()}.part")
    path.parent.mkdir(parents=True, exist_ok=True)
    try:
        yield draft
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)


def write_atomically(path: Path, content: bytes) -> None:
    """Write a file, and any missing folders, so that it appears whole or not at all."""
    with explain_full_disk(path.parent), atomic_replacement(path) as draft:
        draft.write_bytes(content)
