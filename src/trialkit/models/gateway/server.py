"""One gateway's HTTP server. It runs on the pipeline's own event loop, which no trial's blocking code can hold up.

The program that calls it is not trusted. It chooses a call's wire format and body, but never its URL or credentials.
"""

import asyncio
import hmac
from concurrent.futures import Future
from contextvars import Context
from pathlib import Path

import msgspec
from aiohttp import web

from trialkit.errors import Halted, OutsideError, UsageError
from trialkit.models.caller import Abandoned, CacheMiss
from trialkit.models.client import with_alias_options
from trialkit.models.detection import detect_model_call
from trialkit.models.exchange import GATEWAY_TOKENS, REFUSED, Request, build_error_body, parse_model_request
from trialkit.models.gateway.responses import forward_response, refuse, refuse_model_call
from trialkit.models.limits.agent_limits import AgentLimits, LimitReached
from trialkit.models.pipeline.call_spans import record_unsent
from trialkit.models.pipeline.model_call import ModelCall
from trialkit.models.project_context import aliases
from trialkit.models.providers import Endpoint, find_alias, resolve_endpoint
from trialkit.models.sending import make_sender
from trialkit.models.wires.registry import find_wire_format
from trialkit.models.wires.wire_format import WireFormat
from trialkit.tracing import traceparent
from trialkit.tracing.state import CURRENT_PURPOSE, CURRENT_STEP
from trialkit.values.jsonable import to_jsonable

MAX_REQUEST = 64 << 20
"""The largest request body, in bytes."""
MAX_WAITING = 256
"""The most calls that one gateway may have received and not yet answered."""

_FORWARDED_REQUEST_HEADERS = (
    "anthropic-version",
    "anthropic-beta",
    "openai-beta",
    "user-agent",
    # Codex sends these.
    "originator",
    "session-id",
    "x-codex-beta-features",
    "x-openai-internal-codex-responses-lite",
)


class GatewayServer:
    """Receives a program's model calls, and sends them through the pipeline with the real credentials."""

    def __init__(
        self,
        token: str,
        endpoint: Endpoint | None,
        limits: AgentLimits,
        stopped: Future[LimitReached | Halted],
        trial_context: Context,
    ) -> None:
        """Every call goes to `endpoint` or, if that is None, to the usual provider of its wire format.

        The program must give `token` as its API key. `stopped` is set once every later call will be refused.
        """
        self.last_failure = ""
        """Why the provider last failed a call."""
        self._token = token
        self._endpoint = endpoint
        self._limits = limits
        self._stopped = stopped
        self._trial_context = trial_context
        # A gateway serves many trials if a shared fixture opened it, or if it was opened outside any trial.
        self._is_shared = trial_context.get(CURRENT_STEP) is None or trial_context.get(CURRENT_PURPOSE) == "setup"
        self._open_calls: set[asyncio.Task[web.StreamResponse]] = set()
        self._socket = ""
        self._lifecycle_lock = asyncio.Lock()  # A trial that is cancelled calls `stop` before `start` has returned.

    async def start(self, socket: str) -> int:
        """Listen on the Unix socket and return 0 or, if `socket` is empty, on a loopback port, which is returned."""
        async with self._lifecycle_lock:
            GATEWAY_TOKENS.add(self._token)
            if self._is_shared:
                traceparent.SHARED_GATEWAYS.add(self)
            app = web.Application(client_max_size=MAX_REQUEST)
            app.router.add_route("*", "/{path:.*}", self._handle_request)
            self._runner = web.AppRunner(app, access_log=None, shutdown_timeout=0.05)
            await self._runner.setup()

            site = web.UnixSite(self._runner, socket) if socket else web.TCPSite(self._runner, "127.0.0.1", 0)
            try:
                await site.start()
            except OSError as error:
                raise OutsideError("sandbox", f"the gateway cannot listen on {socket or 'loopback'}: {error}") from None
            if not socket:
                _, port = self._runner.addresses[0]
                return int(port)

            self._socket = socket
            # A container runs as another user. The folders above the socket keep the host's other users out.
            Path(socket).chmod(0o666)
            return 0

    async def stop(self) -> None:
        """Revoke the token, cancel the calls in flight and stop listening."""
        async with self._lifecycle_lock:
            GATEWAY_TOKENS.discard(self._token)
            traceparent.SHARED_GATEWAYS.discard(self)
            for call in self._open_calls:
                call.cancel()
            await asyncio.gather(*self._open_calls, return_exceptions=True)
            await self._runner.cleanup()
            if self._socket:
                Path(self._socket).unlink(missing_ok=True)

    async def _handle_request(self, incoming: web.Request) -> web.StreamResponse:
        if not self._has_token(incoming):
            return self._refuse_wrong_token(incoming)
        if self._has_expired():
            return refuse(401, "this token has ended with its trial")
        if len(self._open_calls) >= MAX_WAITING:
            return web.Response(status=429, body=build_error_body(f"over {MAX_WAITING} calls are waiting"))

        # The call runs in the trial's context, so that its span and its cost belong to the trial.
        call = asyncio.create_task(self._answer(incoming), context=self._choose_context(incoming))
        self._open_calls.add(call)
        call.add_done_callback(self._open_calls.discard)
        return await call

    def _refuse_wrong_token(self, incoming: web.Request) -> web.Response:
        """Record a model call as failed, because a program that uses its own key may catch the error and carry on."""
        reason = "the gateway takes only its own token, which is in OPENAI_API_KEY and ANTHROPIC_API_KEY"
        if self._has_expired() or find_wire_format(incoming.method, incoming.path) is None:
            return refuse(401, reason)
        return self._choose_context(incoming).run(refuse_model_call, 401, reason)

    def _choose_context(self, incoming: web.Request) -> Context:
        """Return the context of the trial that caused a call or, failing that, of the code that opened the gateway."""
        if not self._is_shared or incoming.method != "POST":
            return self._trial_context.copy()
        attribution = traceparent.attribute_call(incoming.headers.get(traceparent.HEADER, ""))
        for context in attribution.possible_senders:
            traceparent.record_unattributed_call(context)
        if attribution.context is None:
            return self._trial_context.copy()
        return attribution.context

    def _has_token(self, incoming: web.Request) -> bool:
        api_keys = [incoming.headers.get(name, "") for name in ("x-api-key", "x-goog-api-key")]
        _, _, bearer_token = incoming.headers.get("authorization", "").rpartition(" ")
        expected = self._token.encode()
        candidates = (*api_keys, bearer_token)
        return any(hmac.compare_digest(given.encode(errors="replace"), expected) for given in candidates)

    def _has_expired(self) -> bool:
        if self._token not in GATEWAY_TOKENS:
            return True
        step = self._trial_context.get(CURRENT_STEP)
        return step is not None and step.closed

    async def _answer(self, incoming: web.Request) -> web.StreamResponse:
        """Make the call, and turn each way in which it can be refused into a response."""
        wire = find_wire_format(incoming.method, incoming.path)
        if wire is None:
            return await _refuse_unknown_path(incoming)
        try:
            return await self._validate_and_call(incoming, wire)
        except web.HTTPRequestEntityTooLarge:
            return refuse_model_call(413, f"a request is at most {MAX_REQUEST >> 20} MB")
        except (ConnectionError, web.RequestPayloadError):
            return refuse(400, "the request's body could not be read")
        except UsageError as error:
            return refuse_model_call(REFUSED, str(error))
        except LimitReached as reason:
            self._mark_stopped(reason)
            return refuse(REFUSED, str(reason))
        except Halted as reason:
            self._mark_stopped(reason)
            # The reason is not passed on, because a provider that rejects a key may quote a part of it.
            return refuse(REFUSED, "the run has stopped: its output says why")
        except (CacheMiss, Abandoned) as reason:
            return refuse(REFUSED, str(reason))

    def _mark_stopped(self, reason: LimitReached | Halted) -> None:
        if not self._stopped.done():
            self._stopped.set_result(reason)

    async def _validate_and_call(self, incoming: web.Request, wire: WireFormat) -> web.StreamResponse:
        received = parse_model_request(wire, incoming.path_qs, {}, await incoming.read())
        if received is None or not (received.model or self._endpoint):
            return refuse(400, f'this is not a model call: send JSON with "model" and "{wire.prompt_fields[0]}"')
        if wire.is_background(received.body):
            return refuse_model_call(400, "a background response could not be counted, so the gateway takes none")

        endpoint = self._endpoint or resolve_endpoint(f"{wire.default_provider}/{received.model}", aliases())
        endpoint = endpoint.for_format(wire)
        async with self._limits.admit_call():
            request = self._build_provider_request(incoming, received, endpoint)
            return await self._call_model(incoming, request, endpoint)

    def _build_provider_request(self, incoming: web.Request, received: Request, endpoint: Endpoint) -> Request:
        """Return the program's request with the endpoint's URL, credentials and model."""
        wire = received.wire_format
        model = endpoint.model
        if not wire.is_chat and received.model:  # The gateway's model is a chat model, which cannot embed text.
            model = received.model
        path, body = wire.readdress_request(model, received.url, received.body)
        if self._endpoint:
            body = with_alias_options(endpoint, wire, body)

        url = endpoint.url_of(path)
        if incoming.query_string == "beta=true" and "?" not in url:  # Anthropic's SDK adds this for beta features.
            url += "?beta=true"
        forwarded = {name: incoming.headers[name] for name in _FORWARDED_REQUEST_HEADERS if name in incoming.headers}
        # The body is encoded afresh, so that the provider cannot read a repeated JSON key differently from us.
        return Request(wire, url, endpoint.headers() | forwarded, msgspec.json.encode(body), body)

    async def _call_model(self, incoming: web.Request, request: Request, endpoint: Endpoint) -> web.StreamResponse:
        alias = endpoint.alias
        if alias is None or request.model != endpoint.model:
            alias = find_alias(request.model, request.url, aliases())
        call = ModelCall(
            request, alias=alias, provider=endpoint.provider.name, has_cost_limit=self._limits.needs_prices
        )
        try:
            response = await call.run(make_sender(endpoint, request))
            return await forward_response(incoming, request, response, call.failure)
        finally:
            self._limits.charge(call.info, call.estimated_usd)
            if call.failure:
                self.last_failure = call.failure.message


async def _refuse_unknown_path(incoming: web.Request) -> web.Response:
    """If the request looks like a model call in another format, the trace records that it failed."""
    reason = (
        "the gateway takes only POST /v1/chat/completions, /responses, /messages, /embeddings, /completions, "
        "Gemini's generateContent, and Bedrock's Converse and InvokeModel"
    )
    try:
        content = await incoming.read()
    except (web.HTTPRequestEntityTooLarge, ConnectionError, web.RequestPayloadError):
        return refuse(404, reason)
    detected = detect_model_call(incoming.method, incoming.path, content)
    if detected is not None:
        record_unsent(to_jsonable(detected.model), to_jsonable(f"HTTP 404 for {incoming.path}: {reason}"))
    return refuse(404, reason)
