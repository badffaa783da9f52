"""Read and write raw file descriptors asynchronously.

Nothing here stays attached to an event loop after it returns, so a sandbox can be used from any loop.
"""

import asyncio
import os
from collections.abc import Iterator
from contextlib import contextmanager

from trialkit.sandbox.output import OutputBuffer

_MAX_PIPE_CAPACITY = 1 << 20


async def read_chunk(fd: int) -> bytes:
    """Wait for the next bytes from a pipe or socket. Return empty bytes at the end of the stream."""
    loop = asyncio.get_running_loop()
    readable = asyncio.Event()
    loop.add_reader(fd, readable.set)
    try:
        await readable.wait()
    finally:
        loop.remove_reader(fd)
    try:
        return os.read(fd, 65536)
    except ConnectionResetError:
        return b""


async def write_all(fd: int, data: bytes) -> None:
    """Write `data` to a non-blocking pipe, and wait whenever the pipe is full."""
    loop = asyncio.get_running_loop()
    remaining = memoryview(data)
    while remaining:
        try:
            written = os.write(fd, remaining)
            remaining = remaining[written:]
        except BlockingIOError:
            writable = asyncio.Event()
            loop.add_writer(fd, writable.set)
            try:
                await writable.wait()
            finally:
                loop.remove_writer(fd)


def drain_pipe(fd: int, output: OutputBuffer) -> bool:
    """Move the bytes that are waiting in a non-blocking pipe to `output`. Return False at the end of the stream."""
    try:
        chunk = os.read(fd, _MAX_PIPE_CAPACITY)
    except BlockingIOError:
        return True
    output.add(chunk)
    return bool(chunk)


def has_writer(fd: int) -> bool:
    """Return whether a process may still write to a non-blocking pipe. Any bytes that are waiting are discarded."""
    return drain_pipe(fd, OutputBuffer(0))


@contextmanager
def collect_output(fd: int, output: OutputBuffer) -> Iterator[None]:
    """Copy from a non-blocking pipe to `output` while the block runs.

    Leaving the block does not wait for the end of the stream, because a background process may keep the pipe open.
    """
    loop = asyncio.get_running_loop()

    def on_readable() -> None:
        still_open = drain_pipe(fd, output)
        if not still_open:
            loop.remove_reader(fd)

    loop.add_reader(fd, on_readable)
    try:
        yield
    finally:
        loop.remove_reader(fd)
        drain_pipe(fd, output)
