"""Decides what happens to a captured request, whichever library sent it.

A model call in a known wire format goes through the pipeline. Any other request is sent unchanged, and recorded as a
span. This code is async, but serves sync libraries too: their requests block rather than suspend, so
`route_blocking_request` can run it without an event loop.
"""

from collections.abc import Mapping
from typing import Any, Protocol, TypeVar

from trialkit.errors import Halted
from trialkit.instrument.http.observation import observe_request
from trialkit.instrument.http.unread_calls import UnreadCallRefused, suspend_capture
from trialkit.models.caller import Abandoned, CacheMiss, run_blocking
from trialkit.models.exchange import (
    GATEWAY_TOKENS,
    NO_MORE_TRIES,
    REFUSED,
    Request,
    Response,
    build_error_body,
    parse_model_request,
)
from trialkit.models.pipeline.model_call import ModelCall
from trialkit.models.wires.registry import find_wire_format
from trialkit.tracing import traceparent

LibraryResponse = TypeVar("LibraryResponse", covariant=True)


class InterceptedRequest(Protocol[LibraryResponse]):
    """One of the app's requests. It translates between an HTTP library's objects and the pipeline's."""

    method: str
    url: str
    path: str
    headers: Mapping[str, str]
    """By their names in lower case."""
    blocking: bool
    """True for a sync library, whose coroutines here must block the thread and never suspend."""

    def add_header(self, name: str, value: str) -> None:
        """Add a header that the request does not have, before it is sent."""

    def peek_body(self) -> Any:
        """Return the body if it is already in memory, or else None. A streamed upload must not be consumed."""

    async def read_body(self) -> bytes:
        """Return the whole body. The request must still be fit to send afterwards."""

    async def send_unchanged(self) -> tuple[LibraryResponse, int]:
        """Send the request as the app made it. Return the library's response, with its body unread, and its status."""

    async def send(self, content: bytes) -> Response:
        """Send one attempt of a model call with this body. A streamed response's body is left open, as a `Body`."""

    def build_response(self, response: Response, extra_headers: Mapping[str, str], seconds: float) -> LibraryResponse:
        """Convert the result of a model call for the app: that of the last `send` or, if there was none, a replay."""

    def build_refusal(self, status: int, headers: Mapping[str, str], body: bytes) -> LibraryResponse:
        """Return a response that trialkit gives in place of the server's."""


def route_blocking_request(intercepted: InterceptedRequest[LibraryResponse]) -> LibraryResponse:
    """Do `route_request` on this thread, for a sync library."""
    return run_blocking(route_request(intercepted))


async def route_request(intercepted: InterceptedRequest[LibraryResponse]) -> LibraryResponse:
    """Handle one request, and return the response for the app."""
    request = await _parse_model_call(intercepted)
    if request is None:
        return await _pass_through(intercepted)
    return await _call_model(intercepted, request)


async def _parse_model_call(intercepted: InterceptedRequest[Any]) -> Request | None:
    """Return the request in the pipeline's terms, or None if it is not for the pipeline."""
    wire = find_wire_format(intercepted.method, intercepted.path)
    if wire is None or "multipart" in intercepted.headers.get("content-type", ""):
        return None
    content = await intercepted.read_body()
    request = parse_model_request(wire, intercepted.url, intercepted.headers, content)
    if request is None:
        return None
    if GATEWAY_TOKENS and not GATEWAY_TOKENS.isdisjoint(request.secrets):
        return None  # The gateway sends this call through the pipeline, and it must be counted only once.
    return request


async def _pass_through(intercepted: InterceptedRequest[LibraryResponse]) -> LibraryResponse:
    new_traceparent = traceparent.prepare_request(intercepted.headers.get(traceparent.HEADER))
    if new_traceparent:
        intercepted.add_header(traceparent.HEADER, new_traceparent)

    observing = observe_request(intercepted.method, intercepted.url, intercepted.headers, intercepted.peek_body())
    try:
        with observing as observation, suspend_capture():
            response, observation.status = await intercepted.send_unchanged()
            observation.response = response
    except UnreadCallRefused as refusal:
        return _refuse(intercepted, refusal)
    return response


async def _call_model(intercepted: InterceptedRequest[LibraryResponse], request: Request) -> LibraryResponse:
    async def send(content: bytes) -> Response:
        with suspend_capture():
            return await intercepted.send(content)

    call = ModelCall(request, blocking=intercepted.blocking)
    try:
        response = await call.run(send)
    except (Halted, CacheMiss, Abandoned) as reason:
        return _refuse(intercepted, reason)

    extra_headers: Mapping[str, str] = {}
    if call.failure and call.failure.kind != "invalid request":
        extra_headers = NO_MORE_TRIES  # The pipeline has done the retrying. The SDK's retries would multiply it.
    return intercepted.build_response(response, extra_headers, call.info.seconds or 0)


def _refuse(intercepted: InterceptedRequest[LibraryResponse], reason: Exception) -> LibraryResponse:
    """Give the reason as a response. SDKs would retry an exception, and then report it as a lost connection."""
    headers = NO_MORE_TRIES | {"content-type": "application/json"}
    return intercepted.build_refusal(REFUSED, headers, build_error_body(str(reason)))
