"""Reads the responses of libraries that have both a blocking and an async client."""

from typing import Any


class ChunkedBody:
    """A streamed response, as the `Body` that the pipeline reads.

    If `blocking`, `chunks` is an iterator and the response has `close`. Otherwise `chunks` is an async iterator and the
    response has `aclose`.
    """

    def __init__(self, response: Any, chunks: Any, *, blocking: bool) -> None:
        self._response = response
        self._chunks = chunks
        self._blocking = blocking

    async def read(self) -> bytes:
        chunk: bytes = next(self._chunks, b"") if self._blocking else await anext(self._chunks, b"")
        return chunk

    async def close(self) -> None:
        if self._blocking:
            self._response.close()
        else:
            await self._response.aclose()
