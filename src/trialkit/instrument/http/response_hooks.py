"""Handlers for the methods through which apps read response bodies. Each copies what is read to the call's span."""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Generator, Iterator
from contextlib import aclosing, closing
from types import ModuleType
from typing import Any

from trialkit.instrument.http.bodies import BodyRecorder, find_recorder


def read_part(module: ModuleType, original: Callable[..., Any], response: Any, *args: Any, **kwargs: Any) -> Any:
    """Handle a method of urllib3 or http.client that returns the next part of the body."""
    chunk = original(response, *args, **kwargs)
    recorder = find_recorder(response)
    if recorder is not None:
        requested_size = args[0] if args else kwargs.get("amt")
        # A decompressor may hold more data, although the connection has been read to its end.
        may_hold_more = "content-encoding" in response.headers and len(chunk or b"") == requested_size
        recorder.add_chunk(chunk or b"", is_last=response.isclosed() and not may_hold_more)
    return chunk


async def read_whole(module: ModuleType, original: Callable[..., Any], response: Any) -> Any:
    """Handle aiohttp's `read`, which `text` and `json` also call."""
    body = await original(response)
    recorder = find_recorder(response)
    if recorder is not None:
        recorder.add_chunk(body, is_last=True)
    return body


def iterate(module: ModuleType, original: Callable[..., Any], response: Any, *args: Any, **kwargs: Any) -> Any:
    """Handle a method that yields the body in chunks."""
    chunks = original(response, *args, **kwargs)
    recorder = find_recorder(response)
    return chunks if recorder is None else _copy_chunks(chunks, recorder)


def iterate_async(module: ModuleType, original: Callable[..., Any], response: Any, *args: Any, **kwargs: Any) -> Any:
    """Handle an async generator that yields the body in chunks."""
    chunks = original(response, *args, **kwargs)
    recorder = find_recorder(response)
    return chunks if recorder is None else _copy_chunks_async(chunks, recorder)


def _copy_chunks(chunks: Generator[bytes, None, None], recorder: BodyRecorder) -> Iterator[bytes]:
    with closing(chunks):
        for chunk in chunks:
            recorder.add_chunk(chunk)
            yield chunk
    recorder.add_chunk(b"", is_last=True)


async def _copy_chunks_async(chunks: AsyncGenerator[bytes, None], recorder: BodyRecorder) -> AsyncIterator[bytes]:
    async with aclosing(chunks):
        async for chunk in chunks:
            recorder.add_chunk(chunk)
            yield chunk
    recorder.add_chunk(b"", is_last=True)
