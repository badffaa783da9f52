"""Captures the standard library's http.client, which urllib sends through.

One method sends a request and another receives its response, so the work in progress is kept on the connection:

- `request` sends a possible model call through the pipeline to its end, and keeps the outcome for `getresponse`.
- Every other request passes through `endheaders`, even one that the app writes piece by piece with `putrequest`. Its
  span starts there, and ends in `getresponse`.
"""

import functools
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from http.client import HTTPS_PORT, HTTPConnection, HTTPResponse, IncompleteRead
from types import ModuleType
from typing import Any

from trialkit.instrument.http.bodies import keeps_bodies, offer_body
from trialkit.instrument.http.body_reading import CHUNK_BYTES, decompressed, peek_upload, read_upload, receive_response
from trialkit.instrument.http.headers import headers_to_dict, list_response_headers, without_body_encoding
from trialkit.instrument.http.observation import Observation, observe_request
from trialkit.instrument.http.routing import route_blocking_request
from trialkit.instrument.http.stdlib_response import build_stdlib_response
from trialkit.instrument.http.unread_calls import UnreadCallRefused
from trialkit.instrument.http.urls import build_url, decode_path
from trialkit.models.exchange import Response
from trialkit.models.wires.registry import find_wire_format
from trialkit.tracing import traceparent

_FINISH = "_trialkit_finish"
"""The attribute of a connection that holds the function to run in place of its next `getresponse`."""


def request(
    module: ModuleType,
    original: Callable[..., Any],
    connection: Any,
    method: str,
    url: str,
    body: Any = None,
    headers: Mapping[Any, Any] = {},
    **options: Any,
) -> None:
    """Handle `HTTPConnection.request`."""
    vars(connection).pop(_FINISH, None)
    if find_wire_format(method, decode_path(url)) is None:
        original(connection, method, url, body, headers, **options)
        return

    send = functools.partial(original, connection, method, url, **options)
    intercepted = _HttpClientRequest(connection, send, method, url, body, headers)
    try:
        response = route_blocking_request(intercepted)
    except Exception as error:
        # Each error must come from the usual method, because urllib wraps only those of `request` in a URLError.
        if not intercepted.was_sent:
            raise
        setattr(connection, _FINISH, functools.partial(_raise, error))
    else:
        setattr(connection, _FINISH, lambda receive: response)


def endheaders(
    module: ModuleType, original: Callable[..., Any], connection: Any, message_body: Any = None, **options: Any
) -> None:
    """Handle `HTTPConnection.endheaders`, which sends the lines that the connection has buffered."""
    if not connection._buffer:  # No request was started, which http.client reports itself.
        original(connection, message_body, **options)
        return
    request_line, *header_lines = [line.decode("latin-1") for line in connection._buffer]
    method, target, _ = request_line.split(" ")
    headers = {name: value for name, _, value in (line.partition(": ") for line in header_lines)}
    _add_traceparent(connection, header_lines)
    observing = observe_request(method, _build_full_url(connection, target), headers, peek_upload(message_body))

    with ExitStack() as span:
        try:
            observation = span.enter_context(observing)
        except UnreadCallRefused:
            connection._buffer.clear()  # Otherwise the next request would send these lines too.
            connection.close()
            raise
        original(connection, message_body, **options)
        setattr(connection, _FINISH, functools.partial(_receive_and_end_span, span.pop_all(), observation))


def _add_traceparent(connection: Any, header_lines: list[str]) -> None:
    own_value = None
    for line in header_lines:
        name, _, value = line.partition(":")
        if name.lower() == traceparent.HEADER:
            own_value = value
    new_value = traceparent.prepare_request(own_value)
    if new_value:
        connection.putheader(traceparent.HEADER, new_value)


def getresponse(module: ModuleType, original: Callable[..., Any], connection: Any) -> Any:
    """Handle `HTTPConnection.getresponse`."""
    finish = vars(connection).pop(_FINISH, None)
    if finish is None:
        return original(connection)
    return finish(functools.partial(original, connection))


def _raise(error: Exception, receive: Callable[[], HTTPResponse]) -> HTTPResponse:
    raise error


def _receive_and_end_span(
    span: ExitStack, observation: Observation, receive: Callable[[], HTTPResponse]
) -> HTTPResponse:
    with span:
        response = receive()
        observation.status = response.status
        observation.response = response
        _offer_error_body(response)
    return response


def _offer_error_body(response: HTTPResponse) -> None:
    """urllib raises for an error status, so few apps read its body. Peeking at the body does not consume it."""
    if response.status < 400 or not response.length or not keeps_bodies():
        return
    with suppress(OSError):  # If the app reads the body, it meets the error itself.
        start = response.peek()[: response.length]
        offer_body(response, start, is_whole=len(start) == response.length)


def _build_full_url(connection: Any, target: str) -> str:
    scheme = "https" if connection.default_port == HTTPS_PORT else "http"
    if connection._tunnel_host:  # The connection's own host is a proxy.
        return build_url(scheme, connection._tunnel_host, connection._tunnel_port, target)
    return build_url(scheme, connection.host, connection.port, target)


class _HttpClientRequest:
    """The `InterceptedRequest` for one call of `request`, together with its `getresponse`."""

    blocking = True

    def __init__(
        self, connection: Any, send: Callable[..., Any], method: str, target: str, body: Any, headers: Mapping[Any, Any]
    ) -> None:
        self.method = method
        self.url = _build_full_url(connection, target)
        self.path = decode_path(target)
        self.headers: Mapping[str, str] = headers_to_dict(headers.items())
        self.was_sent = False
        """Whether the latest attempt got as far as waiting for its response."""
        self._connection = connection
        self._send = send
        self._body = body
        self._app_headers = headers
        self._last_response: HTTPResponse | None = None

    def add_header(self, name: str, value: str) -> None:
        self._app_headers = {**self._app_headers, name: value}

    def peek_body(self) -> Any:
        return peek_upload(self._body)

    async def read_body(self) -> bytes:
        content = read_upload(self._body, "latin-1")
        self._body = content
        return content

    async def send_unchanged(self) -> tuple[HTTPResponse, int]:
        response = self._exchange(self._body, self._app_headers)
        return response, response.status

    async def send(self, content: bytes) -> Response:
        if self._last_response is not None:
            self._connection.close()  # The server may have closed it during the wait for a retry. Sending reopens it.
        if content is self._body:
            response = self._exchange(content, self._app_headers)
        else:
            response = self._exchange(content, dict(without_body_encoding(self._app_headers.items())))
        self._last_response = response
        headers = headers_to_dict(response.getheaders())
        return await receive_response(response.status, headers, decompressed(_Body(response), headers))

    def build_response(self, response: Response, extra_headers: Mapping[str, str], seconds: float) -> HTTPResponse:
        received_headers = None if self._last_response is None else self._last_response.getheaders()
        headers = list_response_headers(response, received_headers, extra_headers)
        return build_stdlib_response(response.status, headers, response.body)

    def build_refusal(self, status: int, headers: Mapping[str, str], body: bytes) -> HTTPResponse:
        self._last_response = None
        return self.build_response(Response(status, headers, body), {}, 0)

    def _exchange(self, body: Any, headers: Mapping[Any, Any]) -> HTTPResponse:
        self.was_sent = False
        self._send(body, headers)
        self.was_sent = True
        # A subclass's own `getresponse` runs later, when the app calls it.
        return HTTPConnection.getresponse(self._connection)


class _Body:
    """An http.client response, as the `Body` that the pipeline reads."""

    def __init__(self, response: HTTPResponse) -> None:
        self._response = response

    async def read(self) -> bytes:
        chunk = self._response.read1(CHUNK_BYTES)
        if not chunk and self._response.length:  # Unlike `read`, `read1` does not report a body that ends too soon.
            raise IncompleteRead(b"", self._response.length)
        return chunk

    async def close(self) -> None:
        self._response.close()
