"""The HTTP responses that a gateway gives to the program that calls it."""

from contextlib import suppress

from aiohttp import web

from trialkit.errors import Halted
from trialkit.masking.secrets import Secrets
from trialkit.models.exchange import NO_MORE_TRIES, Body, Request, Response, Unreachable, build_error_body
from trialkit.models.pipeline.call_spans import record_unsent
from trialkit.models.provider_errors import ProviderError
from trialkit.values.jsonable import to_jsonable

_FORWARDED_RESPONSE_HEADERS = ("content-type", "request-id", "x-request-id", "retry-after")


async def forward_response(
    incoming: web.Request, request: Request, response: Response, failure: ProviderError | None
) -> web.StreamResponse:
    """Pass on the provider's response to `request`. Raises Halted for a failure that stops the run."""
    headers = {name: response.headers[name] for name in _FORWARDED_RESPONSE_HEADERS if name in response.headers}
    if not isinstance(response.body, bytes):
        outgoing = web.StreamResponse(status=response.status, headers=headers)
        await _forward_stream(incoming, outgoing, response.body)
        return outgoing
    if failure is None:
        return web.Response(status=response.status, headers=headers, body=response.body)

    if failure.kind == "fatal":
        raise Halted(failure.message)
    if failure.kind != "invalid request":
        headers |= NO_MORE_TRIES  # The pipeline has done the retrying.
    body = _mask_credentials(response.body or build_error_body(failure.message), request)
    return web.Response(status=response.status, headers=headers, body=body)


async def _forward_stream(incoming: web.Request, outgoing: web.StreamResponse, body: Body) -> None:
    """The stream is read to its end even if the program hangs up, because its token counts come last."""
    try:
        with suppress(ConnectionError):
            await outgoing.prepare(incoming)
        while chunk := await body.read():
            with suppress(ConnectionError):
                await outgoing.write(chunk)
    except Unreachable:
        if incoming.transport:
            incoming.transport.close()  # A stream that was cut must not look complete.
    finally:
        await body.close()


def _mask_credentials(body: bytes, request: Request) -> bytes:
    """A provider's error may quote the real API key, which the program must never see."""
    secrets = Secrets({})
    for secret in request.secrets:
        secrets.add(secret)
    return secrets.mask_bytes(body)


def refuse(status: int, reason: str) -> web.Response:
    """Return an error of the gateway's own, which SDKs do not retry."""
    body = build_error_body(reason)
    return web.Response(status=status, headers=NO_MORE_TRIES, content_type="application/json", body=body)


def refuse_model_call(status: int, reason: str) -> web.Response:
    """Refuse a model call, and record in the trace that it failed, since the program may not report it."""
    record_unsent("", to_jsonable(f"HTTP {status}: {reason}"))
    return refuse(status, reason)
