"""Captures urllib3, which requests and botocore send through."""

import functools
from collections.abc import Callable, Iterator, Mapping
from types import ModuleType
from typing import Any

from urllib3 import HTTPResponse
from urllib3._collections import HTTPHeaderDict  # Only urllib3 2 exports it.

from trialkit.instrument.http.bodies import offer_body
from trialkit.instrument.http.body_reading import CHUNK_BYTES, peek_upload, read_upload, receive_response
from trialkit.instrument.http.headers import headers_to_dict, list_response_headers, without_body_encoding
from trialkit.instrument.http.routing import route_blocking_request
from trialkit.instrument.http.stdlib_response import build_stdlib_response
from trialkit.instrument.http.urls import build_url, decode_path
from trialkit.models.exchange import Response

POSITIONAL_OPTIONS = (
    "retries",
    "redirect",
    "assert_same_host",
    "timeout",
    "pool_timeout",
    "release_conn",
    "chunked",
    "body_pos",
    "preload_content",
    "decode_content",
)
"""The parameters of `urlopen` that follow `headers`."""


def urlopen(
    module: ModuleType,
    original: Callable[..., Any],
    pool: Any,
    method: str,
    url: str,
    body: Any = None,
    headers: Any = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Handle `HTTPConnectionPool.urlopen`."""
    send = functools.partial(original, pool, method, url)
    full_url = build_url(pool.scheme, pool.host, pool.port, url)
    sent_headers = pool.headers if headers is None else headers
    options = dict(zip(POSITIONAL_OPTIONS, args, strict=False)) | kwargs
    return route_blocking_request(_Urllib3Request(send, method, full_url, body, sent_headers, options))


class _Urllib3Request:
    """The `InterceptedRequest` for one call of `urlopen`."""

    blocking = True

    def __init__(
        self, send: Callable[..., Any], method: str, url: str, body: Any, headers: Any, options: dict[str, Any]
    ) -> None:
        self.method = method.upper()
        self.url = url
        self.path = decode_path(url)
        self.headers: Mapping[str, str] = headers_to_dict(headers.items())
        self._send = send
        self._body = body
        self._app_headers = headers
        self._options = options
        self._content = b""
        self._last_response: Any = None

    def add_header(self, name: str, value: str) -> None:
        # The app's own mapping is left alone, because it may be used for other trials' requests too.
        self._app_headers = HTTPHeaderDict(self._app_headers)
        self._app_headers[name] = value

    def peek_body(self) -> Any:
        return peek_upload(self._body)

    async def read_body(self) -> bytes:
        self._content = read_upload(self._body, "utf-8")
        if self._body is not None and self.peek_body() is None:  # A file or an iterator is now used up.
            self._body = self._content
            self._options.pop("body_pos", None)
        return self._content

    async def send_unchanged(self) -> tuple[Any, int]:
        response = self._send(self._body, self._app_headers, **self._options)
        if self._options.get("preload_content", True):  # urllib3 has already read the body.
            offer_body(response, response._body or b"", is_whole=True)
        return response, response.status

    async def send(self, content: bytes) -> Response:
        # The connection must stay with the response until the pipeline has read the body.
        options = self._options | {"preload_content": False, "release_conn": False}
        if content is self._content:
            response = self._send(self._body, self._app_headers, **options)
        else:
            headers = dict(without_body_encoding(self._app_headers.items()))
            response = self._send(content, headers, **options | {"chunked": False})
        self._last_response = response
        return await receive_response(response.status, headers_to_dict(response.headers.iteritems()), _Body(response))

    def build_response(self, response: Response, extra_headers: Mapping[str, str], seconds: float) -> Any:
        received = self._last_response
        received_headers = None if received is None else list(received.headers.iteritems())
        headers = list_response_headers(response, received_headers, extra_headers)
        stdlib_response = build_stdlib_response(response.status, headers, response.body)
        return HTTPResponse(
            body=stdlib_response,
            headers=headers,  # type: ignore[arg-type]
            status=response.status,
            version=stdlib_response.version,
            reason=stdlib_response.reason,
            preload_content=self._options.get("preload_content", True),
            decode_content=self._options.get("decode_content", True),
            original_response=stdlib_response,  # requests reads the cookies from this.
            retries=None if received is None else received.retries,
            request_method=self.method,
            request_url=self._options.get("request_url", self.url),
        )

    def build_refusal(self, status: int, headers: Mapping[str, str], body: bytes) -> Any:
        self._last_response = None
        return self.build_response(Response(status, headers, body), {}, 0)


class _Body:
    """A urllib3 response, as the `Body` that the pipeline reads."""

    def __init__(self, response: Any) -> None:
        self._response = response
        self._chunks = _iter_chunks(response)

    async def read(self) -> bytes:
        return next(self._chunks, b"")

    async def close(self) -> None:
        # A response that was read to its end has given its connection back to the pool, so this leaves that open.
        self._response.close()
        self._response.release_conn()


def _iter_chunks(response: Any) -> Iterator[bytes]:
    """Yield a body in pieces, each as soon as it arrives."""
    if hasattr(HTTPResponse, "read1"):
        while chunk := response.read1(CHUNK_BYTES, decode_content=True):
            yield chunk
    else:  # Before urllib3 2.2. Unless the body is chunked, this waits until it can fill a piece.
        yield from response.stream(CHUNK_BYTES, decode_content=True)
