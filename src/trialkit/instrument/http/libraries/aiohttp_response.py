"""Gives the result of a model call to the app as an `aiohttp.ClientResponse`.

aiohttp has no public way to make a response without a connection, so this sets private attributes.
tests/instrument/test_libraries.py fails if a new version changes one.
"""

import asyncio
import functools
import inspect
from types import SimpleNamespace
from typing import Any

from aiohttp import ClientRequest, ClientResponse, HttpVersion11, StreamReader
from multidict import CIMultiDict, CIMultiDictProxy

from trialkit.instrument.http.headers import HeaderList, reason_phrase
from trialkit.models.exchange import Body

# aiohttp 3.14 added a parameter, from which a response reads how many bytes were sent.
_NEEDS_STREAM_WRITER = "stream_writer" in inspect.signature(ClientResponse.__init__).parameters

_closing_tasks: set[asyncio.Task[None]] = set()
"""An event loop holds its tasks only weakly."""


def build_aiohttp_response(
    request: ClientRequest, status: int, headers: HeaderList, body: bytes | Body, buffer_bytes: int
) -> ClientResponse:
    """Return a response whose body is unread. `buffer_bytes` is aiohttp's `read_bufsize`, which limits a line."""
    response_class: Any = request.response_class
    if isinstance(body, bytes):
        content = StreamReader(_NO_CONNECTION, buffer_bytes, loop=request.loop)
        content.feed_data(body)
        content.feed_eof()
    else:
        content = _PipelineReader(body, buffer_bytes, request.loop)
        response_class = _define_streamed_class(response_class)

    version_options = {"stream_writer": SimpleNamespace(output_size=0)} if _NEEDS_STREAM_WRITER else {}
    response: ClientResponse = response_class(
        request.method,
        request.original_url,
        writer=None,
        continue100=None,
        timer=None,
        request_info=request.request_info,
        traces=request._traces,
        loop=request.loop,
        session=request.session,
        **version_options,
    )
    response.version = HttpVersion11
    response.status = status
    response.reason = reason_phrase(status)
    response.content = content
    response._headers = CIMultiDictProxy(CIMultiDict(headers))
    response._raw_headers = tuple((_encode(name), _encode(value)) for name, value in headers)
    response._raw_cookie_headers = tuple(response._headers.getall("set-cookie", ())) or None
    return response


def _encode(text: str) -> bytes:
    return text.encode(errors="surrogateescape")  # The reverse of how aiohttp decodes a header.


class _NoConnection:
    """What a `StreamReader` needs of its connection. There is no socket to pause."""

    _reading_paused = False

    def pause_reading(self) -> None:
        pass

    def resume_reading(self, resume_parser: bool = True) -> None:
        pass


_NO_CONNECTION: Any = _NoConnection()


class _PipelineReader(StreamReader):
    """A `Body` from the pipeline, as the `content` that the app reads."""

    def __init__(self, body: Body, buffer_bytes: int, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(_NO_CONNECTION, buffer_bytes, loop=loop)
        self._body = body
        self._next_chunk: asyncio.Task[None] | None = None
        self.closing: asyncio.Task[None] | None = None

    async def _wait(self, func_name: str) -> None:
        """Every read method of `StreamReader` calls this when it needs more data."""
        # An app may give up on one read, as `asyncio.wait_for` does, and then read on. That must not end the call.
        if self._next_chunk is None or self._next_chunk.done():
            self._next_chunk = self._loop.create_task(self._fetch_chunk())
        await asyncio.wait([self._next_chunk])
        error = self.exception()
        if error is not None:
            raise error

    async def _fetch_chunk(self) -> None:
        try:
            chunk = await self._body.read()
        except Exception as error:
            self.set_exception(error)
            return
        if chunk:
            self.begin_http_chunk_receiving()
            self.feed_data(chunk)
            self.end_http_chunk_receiving()
        else:
            self.feed_eof()

    def start_closing(self) -> None:
        """End the model call. aiohttp closes a response without awaiting, so this starts a task."""
        if self.closing is None and not self._loop.is_closed():
            self.closing = self._loop.create_task(self._close())
            _closing_tasks.add(self.closing)
            self.closing.add_done_callback(_closing_tasks.discard)

    async def _close(self) -> None:
        if self._next_chunk is not None and self._next_chunk.cancel():
            await asyncio.wait([self._next_chunk])
        await self._body.close()


@functools.cache
def _define_streamed_class(response_class: Any) -> Any:
    """Define a subclass of the session's response class, which the app may have replaced."""

    class StreamedResponse(response_class):  # type: ignore[misc]
        """A response that ends its model call when the app closes it."""

        def close(self) -> None:
            self.content.start_closing()
            super().close()

        def release(self) -> Any:
            self.content.start_closing()
            return super().release()

        async def wait_for_close(self) -> None:
            """`async with` calls this on leaving, so the call has ended by the time that the app goes on."""
            await super().wait_for_close()
            await self.content.closing

    return StreamedResponse
