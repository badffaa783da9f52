"""One gateway's HTTP server. It lives on the pipeline's own loop, which no trial's blocking code can hold up.

The program is not trusted: it chooses a call's format and body, and never its URL or credentials.
"""

import asyncio
import hmac
from concurrent.futures import Future
from contextlib import suppress
from contextvars import Context
from pathlib import Path

import msgspec
from aiohttp import web

from trialkit.errors import Halted, OutsideError, UsageError
from trialkit.masking.secrets import Secrets
from trialkit.models.caller import Abandoned, CacheMiss
from trialkit.models.client import make_sender, with_alias_options
from trialkit.models.detection import detect_model_call
from trialkit.models.exchange import (
    GATEWAY_TOKENS,
    NO_MORE_TRIES,
    REFUSED,
    Body,
    Request,
    Response,
    Unreachable,
    build_error_body,
    parse_model_request,
)
from trialkit.models.limits.agent_limits import Allowance, UsedUp
from trialkit.models.pipeline.call_spans import record_unsent
from trialkit.models.pipeline.model_call import ModelCall
from trialkit.models.project_context import aliases
from trialkit.models.providers import Endpoint, find_alias, resolve_endpoint
from trialkit.models.wires import anthropic, embeddings, responses
from trialkit.models.wires.registry import find_wire_format
from trialkit.tracing.state import CURRENT_STEP
from trialkit.values.jsonable import to_jsonable

MAX_REQUEST = 64 << 20
MAX_WAITING = 256
"""Calls of one gateway that have been received and not yet answered."""

_SENT_ON = (
    *("anthropic-version", "anthropic-beta", "openai-beta", "user-agent"),
    *("originator", "session-id", "x-codex-beta-features", "x-openai-internal-codex-responses-lite"),  # Codex's.
)
_SENT_BACK = ("content-type", "request-id", "x-request-id", "retry-after")


class Server:
    def __init__(
        self,
        token: str,
        place: Endpoint | None,
        allowance: Allowance,
        stopped: Future[UsedUp | Halted],
        context: Context,
    ) -> None:
        """Calls are made in `context`, the trial's. With no `place`, each goes to its format's usual provider."""
        self._token, self._place, self._allowance = token, place, allowance
        self._stopped, self._context = stopped, context
        self._calls: set[asyncio.Task[web.StreamResponse]] = set()
        self._changing = asyncio.Lock()
        self._socket = ""
        self.failure = ""
        """Why the provider last failed a call."""

    async def start(self, socket: str) -> int:
        """Listen on a unix socket or, with none, on a loopback port, which is returned."""
        async with self._changing:
            GATEWAY_TOKENS.add(self._token)
            app = web.Application(client_max_size=MAX_REQUEST)
            app.router.add_route("*", "/{path:.*}", self._handle)
            self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.05)
            await self._runner.setup()
            try:
                await (
                    web.UnixSite(self._runner, socket) if socket else web.TCPSite(self._runner, "127.0.0.1", 0)
                ).start()
            except OSError as error:
                raise OutsideError("sandbox", f"the gateway cannot listen on {socket or 'loopback'}: {error}") from None
            if not socket:
                return int(self._runner.addresses[0][1])
            self._socket = socket
            Path(socket).chmod(0o666)  # A container's user is not ours. The folders above keep the host's others out.
            return 0

    async def stop(self) -> None:
        async with self._changing:
            GATEWAY_TOKENS.discard(self._token)
            for call in self._calls:
                call.cancel()
            await asyncio.gather(*self._calls, return_exceptions=True)
            await self._runner.cleanup()
            if self._socket:
                Path(self._socket).unlink(missing_ok=True)

    async def _handle(self, theirs: web.Request) -> web.StreamResponse:
        given = theirs.headers.get("x-api-key", ""), theirs.headers.get("authorization", "").rpartition(" ")[2]
        if not any(hmac.compare_digest(token.encode(errors="replace"), self._token.encode()) for token in given):
            return _refuse(
                401, "the gateway takes only its own token, which is in OPENAI_API_KEY and ANTHROPIC_API_KEY"
            )
        if self._token not in GATEWAY_TOKENS or ((step := self._context.get(CURRENT_STEP)) and step.closed):
            return _refuse(401, "this token has ended with its trial")
        if len(self._calls) >= MAX_WAITING:
            return web.Response(status=429, body=build_error_body(f"over {MAX_WAITING} calls are waiting"))
        self._calls.add(call := asyncio.create_task(self._answer(theirs), context=self._context.copy()))
        call.add_done_callback(self._calls.discard)
        return await call

    async def _answer(self, theirs: web.Request) -> web.StreamResponse:
        if not (wire := find_wire_format(theirs.method, theirs.path)):
            why = "the gateway takes only POST /v1/chat/completions, /responses, /messages, /embeddings"
            with suppress(web.HTTPRequestEntityTooLarge, ConnectionError, web.RequestPayloadError):
                if detected := detect_model_call(theirs.method, theirs.path, await theirs.read()):
                    record_unsent(to_jsonable(detected.model), to_jsonable(f"HTTP 404 for {theirs.path}: {why}"))
            return _refuse(404, why)
        try:
            if not (asked := parse_model_request(wire, "", {}, await theirs.read())) or not (
                asked.model or self._place
            ):
                return _refuse(400, f'this is not a model call: send JSON with "model" and "{wire.FIELDS[0]}"')
            if wire is responses and asked.body.get("background"):
                return _refuse_call(400, "a background response could not be counted, so the gateway takes none")
            place = self._place or resolve_endpoint(
                f"{'anthropic' if wire is anthropic else 'openai'}/{asked.model}", aliases()
            )
            async with self._allowance.turn():
                return await self._call(theirs, self._addressed(asked, theirs, place), place)
        except web.HTTPRequestEntityTooLarge:
            return _refuse_call(413, f"a request is at most {MAX_REQUEST >> 20} MB")
        except (ConnectionError, web.RequestPayloadError):
            return _refuse(400, "the request's body could not be read")
        except UsageError as error:
            return _refuse_call(REFUSED, str(error))
        except (UsedUp, Halted, CacheMiss, Abandoned) as stop:
            if isinstance(stop, UsedUp | Halted) and not self._stopped.done():
                self._stopped.set_result(stop)
            # A provider that refuses a key may quote a part of it.
            return _refuse(
                REFUSED, "the run has stopped: its output says why" if isinstance(stop, Halted) else str(stop)
            )

    def _addressed(self, asked: Request, theirs: web.Request, place: Endpoint) -> Request:
        url = place.url_of(asked.wire.PATH)
        if theirs.query_string == "beta=true" and "?" not in url:
            url += "?beta=true"
        headers = place.headers() | {name: theirs.headers[name] for name in _SENT_ON if name in theirs.headers}
        body = asked.body if asked.wire is embeddings and asked.model else asked.body | {"model": place.model}
        body = with_alias_options(place, asked.wire, body) if self._place else body
        # Encoded afresh, so that the provider cannot read a repeated key in another way than we did.
        return Request(asked.wire, url, headers, msgspec.json.encode(body), body)

    async def _call(self, theirs: web.Request, request: Request, place: Endpoint) -> web.StreamResponse:
        alias = place.alias if request.model == place.model else None
        alias = alias or find_alias(request.model, request.url, aliases())
        passage = ModelCall(request, alias=alias, provider=place.provider.name, capped=self._allowance.needs_prices)
        try:
            response = await passage.through(make_sender(place, request))
            headers = {name: response.headers[name] for name in _SENT_BACK if name in response.headers}
            if not isinstance(response.body, bytes):
                return await _relay(theirs, web.StreamResponse(status=response.status, headers=headers), response.body)
            if passage.refusal:
                return _failed(passage, response, response.body, headers)
            return web.Response(status=response.status, headers=headers, body=response.body)
        finally:
            self._allowance.charge(passage.call, passage.estimated_usd)
            self.failure = passage.refusal.message if passage.refusal else self.failure


async def _relay(theirs: web.Request, ours: web.StreamResponse, body: Body) -> web.StreamResponse:
    """A program that hangs up does not end the call: its token counts come last."""
    try:
        with suppress(ConnectionError):
            await ours.prepare(theirs)
        while piece := await body.read():
            with suppress(ConnectionError):
                await ours.write(piece)
    except Unreachable:
        if theirs.transport:
            theirs.transport.close()  # A cut stream must not look whole.
    finally:
        await body.close()
    return ours


def _failed(passage: ModelCall, response: Response, body: bytes, headers: dict[str, str]) -> web.Response:
    assert passage.refusal
    if passage.refusal.kind == "fatal":
        raise Halted(passage.refusal.message)
    secrets = Secrets({})
    for secret in passage.request.secrets:
        secrets.add(secret)
    if passage.refusal.kind != "wrong":
        headers |= NO_MORE_TRIES
    body = secrets.mask_bytes(body or build_error_body(passage.refusal.message))
    return web.Response(status=response.status, headers=headers, body=body)


def _refuse_call(status: int, why: str) -> web.Response:
    """Refuse a model call, and record that it failed, since the program may not report it."""
    record_unsent("", to_jsonable(f"HTTP {status}: {why}"))
    return _refuse(status, why)


def _refuse(status: int, why: str) -> web.Response:
    return web.Response(
        status=status, headers=NO_MORE_TRIES, content_type="application/json", body=build_error_body(why)
    )
