"""Captures lm15, the client inside DSPy 3.5 and later. It speaks HTTP over its own sockets, with no other library.

The code here is given the `transports` package of DSPy's copy of lm15.
"""

import dataclasses
from collections.abc import AsyncIterator, Callable, Generator, Iterator, Mapping
from types import ModuleType
from typing import Any

from trialkit.instrument.http.body_reading import receive_response
from trialkit.instrument.http.chunked_body import ChunkedBody
from trialkit.instrument.http.headers import (
    headers_to_dict,
    list_response_headers,
    reason_phrase,
    without_body_encoding,
)
from trialkit.instrument.http.routing import route_blocking_request, route_request
from trialkit.instrument.http.urls import decode_path
from trialkit.models.caller import run_blocking
from trialkit.models.exchange import Body, Response


def stream(transports: ModuleType, original: Callable[..., Any], transport: Any, request: Any) -> Any:
    """Handle `StdlibTransport.stream`, which sends every request, whether or not its reply is streamed."""

    async def send(request: Any) -> Any:
        return original(transport, request)

    return route_blocking_request(_Lm15Request(transports, send, request, blocking=True))


def async_stream(transports: ModuleType, original: Callable[..., Any], transport: Any, request: Any) -> Any:
    """Handle `StdlibAsyncTransport.stream`."""

    async def send(request: Any) -> Any:
        return await original(transport, request)

    return _PendingResponse(_Lm15Request(transports, send, request, blocking=False))


class _Lm15Request:
    """The `InterceptedRequest` for a `TransportRequest`."""

    def __init__(self, transports: ModuleType, send: Callable[[Any], Any], request: Any, *, blocking: bool) -> None:
        self.method: str = request.method
        self.url: str = request.url
        self.path = decode_path(request.url)
        self.headers: Mapping[str, str] = headers_to_dict(request.headers)
        self.blocking = blocking
        self._transports = transports
        self._send = send
        self._request = request
        self._last_response: Any = None

    def add_header(self, name: str, value: str) -> None:
        self._request = dataclasses.replace(self._request, headers=[*self._request.headers, (name, value)])

    def peek_body(self) -> bytes:
        body: bytes = self._request.body
        return body

    async def read_body(self) -> bytes:
        return self.peek_body()

    async def send_unchanged(self) -> tuple[Any, int]:
        response = await self._send(self._request)
        return response, response.status

    async def send(self, content: bytes) -> Response:
        request = self._request
        if content is not request.body:
            request = dataclasses.replace(request, body=content, headers=without_body_encoding(request.headers))
        response = await self._send(request)
        self._last_response = response
        chunks = iter(response) if self.blocking else aiter(response)
        body = ChunkedBody(response, chunks, blocking=self.blocking)
        return await receive_response(response.status, headers_to_dict(response.headers), body)

    def build_response(self, response: Response, extra_headers: Mapping[str, str], seconds: float) -> Any:
        received_headers = None if self._last_response is None else self._last_response.headers
        head = {
            "status": response.status,
            "reason": reason_phrase(response.status),
            "headers": list_response_headers(response, received_headers, extra_headers),
            "http_version": "HTTP/1.1",
        }
        body = response.body

        async def release(body_consumed: bool) -> None:
            if not isinstance(body, bytes):
                await body.close()

        if self.blocking:
            return self._transports.TransportResponse(
                **head, chunks=_iter_chunks(body), release=lambda body_consumed: run_blocking(release(body_consumed))
            )
        return self._transports.AsyncTransportResponse(**head, chunks=_aiter_chunks(body), release=release)

    def build_refusal(self, status: int, headers: Mapping[str, str], body: bytes) -> Any:
        self._last_response = None
        return self.build_response(Response(status, headers, body), {}, 0)


class _PendingResponse:
    """What the async `stream` returns. The caller either awaits it or enters it with `async with`."""

    def __init__(self, request: _Lm15Request) -> None:
        self._request = request
        self._response: Any = None

    def __await__(self) -> Generator[Any, None, Any]:
        return route_request(self._request).__await__()

    async def __aenter__(self) -> Any:
        self._response = await self
        return self._response

    async def __aexit__(self, *error: object) -> None:
        await self._response.aclose()


def _iter_chunks(body: bytes | Body) -> Iterator[bytes]:
    if isinstance(body, bytes):
        yield body
        return
    while chunk := run_blocking(body.read()):
        yield chunk


async def _aiter_chunks(body: bytes | Body) -> AsyncIterator[bytes]:
    if isinstance(body, bytes):
        yield body
        return
    while chunk := await body.read():
        yield chunk
