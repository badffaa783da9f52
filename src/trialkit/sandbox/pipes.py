"""Waits on bare descriptors. Nothing here belongs to one event loop, so any loop may use a sandbox."""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from trialkit.sandbox.backend import Printed

_CHUNK = 1 << 20  # All that a pipe can hold.


async def receive(fd: int) -> bytes:
    """The next bytes, or none at the end."""
    loop = asyncio.get_running_loop()
    ready = asyncio.Event()
    loop.add_reader(fd, ready.set)
    try:
        await ready.wait()
    finally:
        loop.remove_reader(fd)
    try:
        return os.read(fd, 65536)
    except ConnectionResetError:
        return b""


def pour(fd: int, printed: Printed) -> bool:
    """Move what waits in a non-blocking pipe. False if its last writer has gone."""
    with suppress(BlockingIOError):
        printed.add(chunk := os.read(fd, _CHUNK))
        return bool(chunk)
    return True


@contextmanager
def pouring(fd: int, printed: Printed) -> Iterator[None]:
    """Collect from a pipe during the block, without waiting for its end: a background process may hold it open."""
    loop = asyncio.get_running_loop()
    loop.add_reader(fd, lambda: pour(fd, printed) or loop.remove_reader(fd))
    try:
        yield
    finally:
        loop.remove_reader(fd)
        pour(fd, printed)
