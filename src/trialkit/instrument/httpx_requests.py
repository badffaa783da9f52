"""One of the app's own HTTP requests, between httpx's terms and the pipeline's."""

import functools
from collections.abc import AsyncIterator, Callable, Iterator
from datetime import timedelta
from typing import Any

from trialkit.errors import Halted
from trialkit.instrument.http_spans import http_span
from trialkit.instrument.unread_calls import UnreadCallRefused, start_unread_call
from trialkit.models.caller import Abandoned, CacheMiss, drive
from trialkit.models.exchange import (
    GATEWAY_TOKENS,
    NO_MORE_TRIES,
    REFUSED,
    Body,
    Request,
    Response,
    is_stream,
    model_request,
    refusal_body,
    wire_at,
)
from trialkit.models.pipeline.model_call import ModelCall
from trialkit.tracing.state import TRACED

_OF_THE_ENCODED_BODY = (b"content-encoding", b"content-length", b"transfer-encoding")
[_NO_MORE_TRIES] = [(name.encode(), value.encode()) for name, value in NO_MORE_TRIES.items()]


def carry_blocking(library: Any, transport: Callable[[Any], Any], theirs: Any) -> Any:
    return drive(carry(library, transport, theirs, blocking=True))


async def carry(library: Any, transport: Callable[[Any], Any], theirs: Any, blocking: bool = False) -> Any:
    """The response for the app. With `blocking`, `transport` is a sync one and this never suspends."""
    link, headers = _Link(library, transport, theirs, blocking), _by_name(theirs.headers)
    if (wire := wire_at(theirs.method, theirs.url.path)) and "multipart" not in headers.get("content-type", ""):
        content = theirs.read() if blocking else await theirs.aread()
        request = model_request(wire, str(theirs.url), headers, content)
        if request and (not GATEWAY_TOKENS or GATEWAY_TOKENS.isdisjoint(request.secrets)):
            return await link.model_call(request)
    try:
        unread = start_unread_call(
            theirs.method, str(theirs.url), headers.values(), _content_if_loaded(library, theirs)
        )
    except UnreadCallRefused as refusal:
        return _refusal_response(library, refusal)
    if unread:
        with unread.sending():
            response = await link.reach(theirs)
        unread.answered(response.status_code)
        return response
    with http_span(theirs.method, str(theirs.url)) as opened:
        response = await link.reach(theirs)
        opened.set(status=response.status_code)
        return response


def _content_if_loaded(library: Any, request: Any) -> bytes | None:
    """An upload that is streamed is left unread."""
    try:
        return bytes(request.content)
    except library.RequestNotRead:
        return None


def _refusal_response(library: Any, reason: Exception) -> Any:
    """As a response, the reason reaches the app. SDKs would retry an exception, and call it a lost connection."""
    headers = NO_MORE_TRIES | {"content-type": "application/json"}
    return library.Response(REFUSED, headers=headers, content=refusal_body(str(reason)))


class _Link:
    def __init__(self, library: Any, transport: Callable[[Any], Any], theirs: Any, blocking: bool) -> None:
        self._library, self._transport, self._theirs, self._blocking = library, transport, theirs, blocking
        self._last: Any = None

    async def reach(self, request: Any) -> Any:
        TRACED.set(True)
        try:
            return self._transport(request) if self._blocking else await self._transport(request)
        finally:
            TRACED.set(False)  # Not by a token: an abandoned call is collected in another context.

    async def model_call(self, request: Request) -> Any:
        passage = ModelCall(request, blocking=self._blocking)
        try:
            response = await passage.through(self._send)
        except (Halted, CacheMiss, Abandoned) as stop:
            return _refusal_response(self._library, stop)
        last, body = self._last, response.body
        if last is not None and isinstance(body, bytes) and not passage.refusal:
            last.elapsed = timedelta(seconds=passage.call.seconds or 0)  # httpx only times what it reads itself.
            return last
        headers = list(response.headers.items()) if last is None else _decoded_headers(last)
        if passage.refusal and passage.refusal.kind != "wrong":
            headers = [*(pair for pair in headers if pair[0].lower() != _NO_MORE_TRIES[0]), _NO_MORE_TRIES]
        stream = self._library.ByteStream(body) if isinstance(body, bytes) else _stream_type(self._library)(body)
        extensions = {} if last is None else last.extensions
        return self._library.Response(response.status, headers=headers, stream=stream, extensions=extensions)

    async def _send(self, content: bytes) -> Response:
        request = self._theirs
        if content is not request.content:
            kept = [pair for pair in request.headers.raw if pair[0].lower() not in _OF_THE_ENCODED_BODY]
            request = self._library.Request(
                request.method, request.url, headers=kept, content=content, extensions=request.extensions
            )
        self._last = response = await self.reach(request)
        response.request = request
        pieces, headers = _Pieces(response, self._blocking), _by_name(response.headers)
        if is_stream(response.status_code, headers):
            return Response(response.status_code, headers, pieces)
        try:
            whole = response.read() if self._blocking else await response.aread()
        except BaseException:
            await pieces.close()
            raise
        return Response(response.status_code, headers, whole)


def _by_name(headers: Any) -> dict[str, str]:
    """Each look-up in httpx's own headers goes through them all."""
    return {name.decode("latin-1").lower(): value.decode("latin-1") for name, value in headers.raw}


def _decoded_headers(response: Any) -> list[Any]:
    return [pair for pair in response.headers.raw if pair[0].lower() not in _OF_THE_ENCODED_BODY]


class _Pieces:
    def __init__(self, response: Any, blocking: bool) -> None:
        self._response, self._blocking = response, blocking
        self._pieces: Any = None

    async def read(self) -> bytes:
        if self._pieces is None:
            self._pieces = self._response.iter_bytes() if self._blocking else self._response.aiter_bytes()
        piece: bytes = next(self._pieces, b"") if self._blocking else await anext(self._pieces, b"")
        return piece

    async def close(self) -> None:
        self._response.close() if self._blocking else await self._response.aclose()


@functools.cache
def _stream_type(library: Any) -> Any:
    """Each library insists on streams of its own classes."""

    class Relayed(library.SyncByteStream, library.AsyncByteStream):  # type: ignore[misc]
        def __init__(self, body: Body) -> None:
            self._body = body

        def __iter__(self) -> Iterator[bytes]:
            while piece := drive(self._body.read()):
                yield piece

        async def __aiter__(self) -> AsyncIterator[bytes]:
            while piece := await self._body.read():
                yield piece

        def close(self) -> None:
            drive(self._body.close())

        async def aclose(self) -> None:
            await self._body.close()

    return Relayed
