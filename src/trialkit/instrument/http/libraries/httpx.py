"""Captures httpx and httpx2, which the openai and anthropic SDKs send through.

The two packages have the same interface but different classes, so the code here is given the package as `httpx`.
"""

import functools
from collections.abc import AsyncIterator, Callable, Iterator, Mapping
from datetime import timedelta
from types import ModuleType
from typing import Any

from trialkit.instrument.http.chunked_body import ChunkedBody
from trialkit.instrument.http.routing import route_blocking_request, route_request
from trialkit.instrument.http.worker_connections import borrow_pool
from trialkit.models.caller import run_blocking
from trialkit.models.exchange import Body, Response, is_stream

_BODY_ENCODING_HEADERS = (b"content-encoding", b"content-length", b"transfer-encoding")
"""These describe a body as it was sent, so they are wrong for one that has been decoded or changed."""


def handle_request(httpx: ModuleType, original: Callable[..., Any], transport: Any, request: Any) -> Any:
    """Handle `HTTPTransport.handle_request`."""
    send = functools.partial(original, transport)
    return route_blocking_request(_HttpxRequest(httpx, send, request, blocking=True))


async def handle_async_request(httpx: ModuleType, original: Callable[..., Any], transport: Any, request: Any) -> Any:
    """Handle `AsyncHTTPTransport.handle_async_request`."""
    await borrow_pool(transport)
    send = functools.partial(original, transport)
    return await route_request(_HttpxRequest(httpx, send, request, blocking=False))


async def handle_aiohttp_transport_request(
    module: ModuleType, original: Callable[..., Any], transport: Any, request: Any
) -> Any:
    """Handle the transport of the httpx-aiohttp package, whose module imports httpx or httpx2 as `httpx`."""
    send = functools.partial(original, transport)
    return await route_request(_HttpxRequest(module.httpx, send, request, blocking=False))


class _HttpxRequest:
    """The `InterceptedRequest` for an `httpx.Request`."""

    def __init__(self, httpx: Any, send: Callable[[Any], Any], request: Any, *, blocking: bool) -> None:
        self.method: str = request.method
        self.url = str(request.url)
        self.path: str = request.url.path
        self.headers = _headers_to_dict(request.headers)
        self.blocking = blocking
        self._httpx = httpx
        self._send = send
        self._request = request
        self._last_response: Any = None

    def add_header(self, name: str, value: str) -> None:
        self._request.headers[name] = value

    def peek_body(self) -> bytes | None:
        try:
            return bytes(self._request.content)
        except self._httpx.RequestNotRead:
            return None

    async def read_body(self) -> bytes:
        return await self._read_whole(self._request)

    async def send_unchanged(self) -> tuple[Any, int]:
        response = await self._call_transport(self._request)
        return response, response.status_code

    async def send(self, content: bytes) -> Response:
        request = self._with_content(content)
        response = await self._call_transport(request)
        response.request = request
        self._last_response = response

        headers = _headers_to_dict(response.headers)
        chunks = response.iter_bytes() if self.blocking else response.aiter_bytes()
        stream = ChunkedBody(response, chunks, blocking=self.blocking)
        if is_stream(response.status_code, headers):
            return Response(response.status_code, headers, stream)
        try:
            body = await self._read_whole(response)
        except BaseException:
            await stream.close()
            raise
        return Response(response.status_code, headers, body)

    def build_response(self, response: Response, extra_headers: Mapping[str, str], seconds: float) -> Any:
        original = self._last_response
        if original is not None and isinstance(response.body, bytes) and not extra_headers:
            original.elapsed = timedelta(seconds=seconds)  # httpx times only the responses that it reads itself.
            return original

        if original is None:
            headers = self._httpx.Headers(response.headers)
            extensions = {}
        else:
            headers = self._httpx.Headers(_without_body_encoding(original.headers))
            extensions = original.extensions
        headers.update(extra_headers)

        if isinstance(response.body, bytes):
            stream = self._httpx.ByteStream(response.body)
        else:
            stream = _define_stream_class(self._httpx)(response.body)
        return self._httpx.Response(response.status, headers=headers, stream=stream, extensions=extensions)

    def build_refusal(self, status: int, headers: Mapping[str, str], body: bytes) -> Any:
        return self._httpx.Response(status, headers=headers, content=body)

    def _with_content(self, content: bytes) -> Any:
        """Return the app's request, or a copy of it if the pipeline has changed the body."""
        request = self._request
        if content is request.content:
            return request
        headers = _without_body_encoding(request.headers)
        return self._httpx.Request(
            request.method, request.url, headers=headers, content=content, extensions=request.extensions
        )

    async def _call_transport(self, request: Any) -> Any:
        if self.blocking:
            return self._send(request)
        return await self._send(request)

    async def _read_whole(self, message: Any) -> bytes:
        """Read the body of a request or a response."""
        content: bytes = message.read() if self.blocking else await message.aread()
        return content


def _headers_to_dict(headers: Any) -> Mapping[str, str]:
    """Copy headers to a dict, because each lookup in `httpx.Headers` scans them all."""
    return {name.decode("latin-1").lower(): value.decode("latin-1") for name, value in headers.raw}


def _without_body_encoding(headers: Any) -> list[tuple[bytes, bytes]]:
    return [(name, value) for name, value in headers.raw if name.lower() not in _BODY_ENCODING_HEADERS]


@functools.cache
def _define_stream_class(httpx: Any) -> Any:
    """Define a stream class for this package: httpx and httpx2 each accept only subclasses of their own."""

    class PipelineStream(httpx.SyncByteStream, httpx.AsyncByteStream):  # type: ignore[misc]
        """A `Body` from the pipeline, as the stream that the app reads."""

        def __init__(self, body: Body) -> None:
            self._body = body

        def __iter__(self) -> Iterator[bytes]:
            while chunk := run_blocking(self._body.read()):
                yield chunk

        async def __aiter__(self) -> AsyncIterator[bytes]:
            while chunk := await self._body.read():
                yield chunk

        def close(self) -> None:
            run_blocking(self._body.close())

        async def aclose(self) -> None:
            await self._body.close()

    return PipelineStream
