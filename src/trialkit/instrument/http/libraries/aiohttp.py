"""Captures aiohttp's client, which LiteLLM, google-genai and aiobotocore send their async calls through.

Each request gets one more client middleware. It runs after the app's own, so it sees the request as it will be sent.
"""

import asyncio
from collections.abc import Awaitable, Callable, Mapping
from contextlib import suppress
from types import ModuleType
from typing import Any

from aiohttp import BytesPayload, ClientRequest, ClientResponse, ClientTimeout
from aiohttp.helpers import sentinel

from trialkit.instrument.http.bodies import keeps_bodies, offer_body
from trialkit.instrument.http.body_reading import decompressed, receive_response
from trialkit.instrument.http.headers import headers_to_dict, list_response_headers
from trialkit.instrument.http.libraries.aiohttp_response import build_aiohttp_response
from trialkit.instrument.http.routing import route_request
from trialkit.instrument.http.urls import decode_path
from trialkit.models.exchange import Body, Response
from trialkit.models.wires.registry import find_wire_format

_ERROR_BODY_SECONDS = 0.25

_Handler = Callable[[ClientRequest], Awaitable[ClientResponse]]
"""What a middleware calls to send its request."""


async def request(
    module: ModuleType, original: Callable[..., Any], session: Any, method: str, str_or_url: Any, **options: Any
) -> Any:
    """Handle `ClientSession._request`, the private method behind `get`, `post` and the rest."""
    attempt_timeout = None
    if find_wire_format(method.upper(), _find_path(session, str_or_url)) is not None:
        # Waiting for a rate limit or a retry must not use up the app's total timeout, so each attempt gets it anew.
        timeout = _find_timeout(session, options)
        attempt_timeout = timeout.total or None
        options["timeout"] = ClientTimeout(
            connect=timeout.connect,
            sock_read=timeout.sock_read,
            sock_connect=timeout.sock_connect,
            ceil_threshold=timeout.ceil_threshold,
        )
    is_decompressed = _find_option(session, options, "auto_decompress")
    buffer_bytes = _find_option(session, options, "read_bufsize")

    async def capture(request: ClientRequest, handler: _Handler) -> ClientResponse:
        return await route_request(_AiohttpRequest(request, handler, attempt_timeout, is_decompressed, buffer_bytes))

    app_middlewares = _find_option(session, options, "middlewares") or ()
    options["middlewares"] = (*app_middlewares, capture)
    return await original(session, method, str_or_url, **options)


def _find_path(session: Any, url: Any) -> str:
    """Return the path of the full URL, since the session may have a base URL."""
    try:
        return decode_path(str(session._build_url(url)))
    except (ValueError, TypeError):  # aiohttp reports a bad URL itself.
        return ""


def _find_option(session: Any, options: Mapping[str, Any], name: str) -> Any:
    """Return an option of the request or, if it has none, the session's default."""
    value = options.get(name)
    return getattr(session, f"_{name}") if value is None else value


def _find_timeout(session: Any, options: Mapping[str, Any]) -> ClientTimeout:
    timeout = options.get("timeout", sentinel)
    if timeout is sentinel:
        timeout = session.timeout
    return timeout if isinstance(timeout, ClientTimeout) else ClientTimeout(total=timeout)


async def _offer_error_body(response: ClientResponse) -> None:
    """Few apps read an error's body, so look at what arrives in the stream's buffer, without consuming it."""
    stream = response.content
    with suppress(Exception):  # If the app reads the body, it meets the error itself.
        async with asyncio.timeout(_ERROR_BODY_SECONDS):
            await stream.wait_eof()
    offer_body(response, b"".join(getattr(stream, "_buffer", ())), is_whole=stream.is_eof())


class _AiohttpRequest:
    """The `InterceptedRequest` for an `aiohttp.ClientRequest`."""

    blocking = False

    def __init__(
        self, request: ClientRequest, handler: _Handler, timeout: float | None, is_decompressed: bool, buffer_bytes: int
    ) -> None:
        """`timeout` is the seconds for each attempt. `is_decompressed` says whether aiohttp decodes the response."""
        self.method = request.method
        self.url = str(request.url)
        self.path = request.url.path
        self.headers: Mapping[str, str] = headers_to_dict(request.headers.items())
        self._request = request
        self._handler = handler
        self._timeout = timeout
        self._is_decompressed = is_decompressed
        self._buffer_bytes = buffer_bytes
        self._content = b""
        self._last_response: ClientResponse | None = None

    def add_header(self, name: str, value: str) -> None:
        self._request.headers[name] = value

    def peek_body(self) -> Any:
        payload = self._request.body
        return payload._value if isinstance(payload, BytesPayload) else None

    async def read_body(self) -> bytes:
        payload = self._request.body
        if not isinstance(payload, bytes):
            self._content = await payload.as_bytes()
            if not isinstance(payload, BytesPayload):  # A file or an iterator can be sent only once.
                await self._request.update_body(self._content)
        return self._content

    async def send_unchanged(self) -> tuple[ClientResponse, int]:
        response = await self._send_within_timeout()
        if response.status >= 400 and keeps_bodies():
            await _offer_error_body(response)
        return response, response.status

    async def send(self, content: bytes) -> Response:
        if content is not self._content:
            await self._request.update_body(content)
            self._content = content
        response = await self._send_within_timeout()
        self._last_response = response

        headers = headers_to_dict(response.headers.items())
        body: Body = _Body(response)
        if not self._is_decompressed:
            body = decompressed(body, headers)
        return await receive_response(response.status, headers, body)

    def build_response(self, response: Response, extra_headers: Mapping[str, str], seconds: float) -> ClientResponse:
        received_headers = None if self._last_response is None else list(self._last_response.headers.items())
        headers = list_response_headers(response, received_headers, extra_headers)
        return build_aiohttp_response(self._request, response.status, headers, response.body, self._buffer_bytes)

    def build_refusal(self, status: int, headers: Mapping[str, str], body: bytes) -> ClientResponse:
        self._last_response = None
        return self.build_response(Response(status, headers, body), {}, 0)

    async def _send_within_timeout(self) -> ClientResponse:
        if self._timeout is None:
            return await self._handler(self._request)

        loop = asyncio.get_running_loop()
        deadline = loop.time() + self._timeout
        async with asyncio.timeout_at(deadline):
            response = await self._handler(self._request)
        if response.connection is not None:  # The body is still arriving, and the timeout covers it too.
            timer = loop.call_at(deadline, response.content.set_exception, TimeoutError())
            response.connection.add_callback(timer.cancel)
        return response


class _Body:
    """An aiohttp response, as the `Body` that the pipeline reads."""

    def __init__(self, response: ClientResponse) -> None:
        self._response = response

    async def read(self) -> bytes:
        return await self._response.content.readany()

    async def close(self) -> None:
        self._response.release()
