"""The one path of every model call: cache, budget, limits and retries, provider, usage and price, span.

An entrance makes a `ModelCall` in the trial's context, and awaits `through(send)`.
"""

import asyncio
from contextlib import suppress
from random import Random
from time import monotonic

import msgspec
from msgspec.structs import replace

from trialkit.config.model_aliases import ModelAlias, RateLimits
from trialkit.errors import Halted
from trialkit.models.cache import recordings
from trialkit.models.cache.entry import Entry
from trialkit.models.caller import Caller
from trialkit.models.events import MALFORMED, Events
from trialkit.models.exchange import Body, Request, Response, Send, Unreachable, refusal_body
from trialkit.models.pipeline import call_spans
from trialkit.models.pipeline.meter import Meter
from trialkit.models.pipeline.relay import Relay
from trialkit.models.provider_errors import ProviderError, may_reject_schema, refusal
from trialkit.models.providers import alias_for, provider_at
from trialkit.models.wires import chat
from trialkit.models.wires.other_tools import other_tool_calls
from trialkit.models.wires.shapes import Answer, Json, loads
from trialkit.records.spans import CLOSED_EARLY, ModelCallInfo
from trialkit.records.usage import Usage
from trialkit.values.jsonable import to_jsonable

RETRIES = 3
THROTTLED_RETRIES = 6
"""Since the last time that any call got through."""
MAX_TRIES = 100
FIRST_WAIT = 0.5

_jitter = Random()  # The app may have seeded the shared one.


class ModelCall:
    """One call. Once it has ended, `answer` and `call` say what came of it, and `refusal` why it failed."""

    def __init__(
        self,
        request: Request,
        *,
        blocking: bool = False,
        alias: ModelAlias | None = None,
        provider: str = "",
        capped: bool = False,
        schema_optional: bool = False,
    ) -> None:
        """`blocking` is for `drive`, with a `send` that blocks. A `capped` call needs a price, as under a budget.

        With `schema_optional`, a rejection of the schema is recorded too, since the caller goes on without it.
        """
        self._schema_optional = schema_optional
        self._capped = capped
        self.request = request
        self._caller = caller = Caller(blocking)
        if alias is None and caller.running and caller.running.settings.models:
            alias = alias_for(request.model, request.url, caller.running.settings.models)
        provider = provider or provider_at(request.url)
        self._retries = alias.retries if alias else None
        limits = (
            RateLimits(alias.requests_per_minute, alias.tokens_per_minute, alias.concurrency) if alias else RateLimits()
        )
        self._meter = Meter(caller, request, provider, limits, alias.prices if alias else None)
        self._entry: Entry | None = None
        self._span = call_spans.begin(request, provider)
        self._adds_usage = _lacks_usage(request)
        self._tries = 0
        self._sent = 0.0
        self._first_token: float | None = None
        self.ended = False
        self.answer = Answer()
        self.call = ModelCallInfo(request.model, provider, Usage())
        self.refusal: ProviderError | None = None

    @property
    def guessed_usd(self) -> float | None:
        """What a call that needs a price was expected to cost."""
        return self._meter.guessed_usd

    async def through(self, send: Send, live: bool = True) -> Response:
        """The provider's own last response, or its recording. A `live` stream is passed on as it comes.

        Raises Halted, CacheMiss or Abandoned for a call that may not start, and passes on what `send` raises.
        """
        try:
            self._caller.go_on()
            await self._meter.conceal_keys()
            if self._caller.caching:
                self._entry = Entry(self._caller, recordings.NAMESPACE, recordings.key_of(self.request))
                if found := await self._entry.recall(recordings.Recording, f"this call to {self.request.model}"):
                    return self._replay(found)
            await self._meter.prepare(self._capped)
            return await self._persist(send, live)
        except BaseException as error:
            self._give_up(error)
            raise

    def _replay(self, found: recordings.Recording) -> Response:
        if found.rejection:
            self._tries = 1
            self._fail(found.rejection)
            return Response(found.rejection.status, {}, refusal_body(found.rejection.message))
        content = found.content
        if found.stream:
            events = Events(self.request.wire, self._adds_usage)
            content = events.feed(content) + events.feed(b"")
            self.answer = self.read(events)
        else:
            self.answer = self.read(found.body or loads(content))
        self.call = replace(found.call, cached=True, retries=0)
        if found.stream and not self.answer.finish_reason:  # An earlier release could keep such a stream.
            self._end("the recorded stream ends before the reply does: record it again with --cache refresh")
        else:
            self._end(None)
        return Response(200, {"content-type": "text/event-stream" if found.stream else "application/json"}, content)

    async def _persist(self, send: Send, live: bool) -> Response:
        failures = successes = 0
        while True:
            await self._meter.admit()
            self._tries, self._sent, self._first_token = self._tries + 1, monotonic(), None
            try:
                response = await self._send(send)
                if isinstance(content := response.body, bytes):
                    await self._judge(response, content)
                elif live:
                    return replace(response, body=self._relayed(response, content))
                else:
                    response = replace(response, body=await self._drained(response, content))
            except Unreachable as error:
                response, self.refusal = Response(502, {}, b""), ProviderError("passing", str(error))
                await self._meter.settle(self._meter.unanswered(), self.refusal, {})
            if not (failed := self.refusal):
                return response
            failures = 1 if self._meter.successes > successes and failed.kind == "throttled" else failures + 1
            successes = self._meter.successes
            if (wait := self._wait_after(failed, failures)) is None:
                if self._entry and self._schema_optional and may_reject_schema(failed):
                    await self._entry.keep(recordings.Recording(self.call, rejection=failed))
                self._fail(failed)
                return response
            await self._caller.wait(asyncio.sleep(wait))

    async def _send(self, send: Send) -> Response:
        """A stream of Chat Completions has token counts only if it asks for them."""
        try:
            if self._adds_usage:
                options = (self.request.body.get("stream_options") or {}) | {"include_usage": True}
                response = await send(msgspec.json.encode(self.request.body | {"stream_options": options}))
                said = response.body if isinstance(response.body, bytes) and response.status in (400, 422) else b""
                if b"stream_options" not in said and b"include_usage" not in said:
                    return response
                self._adds_usage = False
            return await send(self.request.content)
        except Halted as halted:
            self._caller.halt(str(halted), wrong_request=True)
        except Unreachable:
            raise
        except Exception as error:  # The app's own transport, whose timeouts and retries are the app's to choose.
            self.refusal = ProviderError("broken", to_jsonable(f"{type(error).__name__}: {error}"))
            await self._meter.settle(
                self._meter.unanswered(), self.refusal, {}, maybe_billed="Connect" not in type(error).__name__
            )
            self._fail(self.refusal)
            raise

    def _wait_after(self, failed: ProviderError, failures: int) -> float | None:
        usual = THROTTLED_RETRIES if failed.kind == "throttled" else RETRIES
        allowed = usual if self._retries is None else self._retries
        if failed.kind not in ("throttled", "passing") or failures > allowed or self._tries >= MAX_TRIES:
            return None
        wait = min(FIRST_WAIT * 2.0 ** (failures - 1), 30) if failed.wait is None else failed.wait
        return wait * _jitter.uniform(1, 1.1)

    def read(self, reply: object) -> Answer:
        with suppress(*MALFORMED):
            body = self.request.wire.fold(reply.seen) if isinstance(reply, Events) else reply
            if not isinstance(body, dict):
                return Answer()
            answer = self.request.wire.read(body)
            if isinstance(reply, Events) and not reply.ended and self._lacks_choices(body):
                answer = replace(answer, finish_reason="")
            return replace(answer, other_tool_calls=other_tool_calls(body))
        return Answer()

    def _lacks_choices(self, body: Json) -> bool:
        """Whether a stream has yet to begin some of the `n` choices that were asked for."""
        wanted = self.request.body.get("n")
        return self.request.wire is chat and isinstance(wanted, int) and len(body["choices"]) < wanted

    async def _judge(self, response: Response, reply: bytes | Events, cut: ProviderError | None = None) -> None:
        """Read a reply that has ended, pay for it, and keep it if it is good."""
        seconds, stream = monotonic() - self._sent, isinstance(reply, Events)
        content = bytes(reply.raw) if isinstance(reply, Events) else reply
        body = reply if stream else loads(content)
        self.answer = answer = self.read(body) if response.status < 300 else Answer()
        if response.status >= 300 or answer.error:
            said = answer.error or body or content[:2000].decode(errors="replace")
            self.refusal = refusal(response.status, response.headers, said)
        elif answer.finish_reason and cut is None:
            self.refusal = None
        elif stream:
            self.refusal = cut or ProviderError("passing", "the stream ended before the reply did")
        else:
            self.refusal = ProviderError("broken", f"the reply is not in this API's format: {content[:200]!r}")
        call = own = await self._meter.priced(answer, self.refusal is None, seconds, self._first_token)
        if self.call.usage.calls:  # An earlier try failed part way, and was billed.
            total = self.call.spend + call.spend
            call = replace(call, usage=total.usage, cost=total.cost, cost_parts={})
        self.call = replace(call, retries=self._tries - 1) if self._tries > 1 else call
        await self._meter.settle(own, self.refusal, response.headers)
        if self.refusal is None:
            self._end(None)
            if self._entry and answer.finish_reason != "queued":
                await self._entry.keep(recordings.recording(own, content, stream))
            elif self._entry:
                self._entry.drop()

    def take(self, events: Events, piece: bytes) -> bytes:
        passed = events.feed(piece)
        if self._first_token is None and events.has_token:
            self._first_token = monotonic() - self._sent
        return passed

    async def _drained(self, response: Response, body: Body) -> bytes:
        events = Events(self.request.wire)
        cut = None
        try:
            while piece := await body.read():
                self.take(events, piece)
        except Unreachable as error:
            cut = ProviderError("passing", str(error))
        finally:
            await body.close()
        events.feed(b"")
        if cut and self.read(events).finish_reason:
            cut = None  # The reply is whole, and the app never sees the lost connection.
        await self._judge(response, events, cut)
        return bytes(events.raw)

    def _relayed(self, response: Response, body: Body) -> Body:
        # This stands if the app neither reads the stream to its end nor closes it.
        self._span.update(call=replace(self.call, usage=Usage(calls=1), tool_calls_known=False))
        for held in filter(None, [self._meter.ticket, self._entry.ticket if self._entry else None]):
            self._caller.holds(held, True)
        return Relay(self, response, body, Events(self.request.wire, self._adds_usage))

    async def finish(self, response: Response, events: Events, cut: ProviderError | None = None) -> None:
        """A relayed stream has ended. The app has seen part of it, so it is not tried again."""
        if not self.ended:
            await self._judge(response, events, cut)
            if self.refusal:
                self._fail(self.refusal)
                self._caller.blame(self.request.content, self.refusal.message, cut=True)

    def leave(self, events: Events, error: BaseException | None) -> None:
        """The app reads no more of a relayed stream."""
        if not self.ended:
            self.answer = self.read(events)
            usage, warning = self.answer.usage or Usage(calls=1), "the token counts are incomplete"
            self.call = replace(self.call, usage=usage, first_token=self._first_token, warnings=(warning,))
        self._give_up(error)

    def _fail(self, failed: ProviderError) -> None:
        message = f"{self.request.model} at {self.call.provider}: {failed.message}"
        self.refusal = replace(failed, message=message)
        self.call = replace(self.call, retries=self._tries - 1)
        self._end(message, failed.kind in ("throttled", "passing", "broken"))
        if failed.kind == "fatal":
            with suppress(Halted):
                self._caller.halt(message)

    def _give_up(self, error: BaseException | None) -> None:
        self._meter.release()
        if not self.ended:
            self._end(to_jsonable(f"{type(error).__name__}: {error}" if error else CLOSED_EARLY))
        if self._entry:
            self._entry.drop()

    def _end(self, error: str | None, providers_fault: bool = False) -> None:
        self.ended = True
        self._caller.adopt()
        if self._caller.adopted and self._caller.step:
            self._span = call_spans.begin_under(self._caller.step, self.request, self.call.provider)
        if providers_fault or not error:
            self._caller.blame(self.request.content, error)
        if error and self._entry:
            self._entry.drop()
        call_spans.end(self._span, self.call, self.answer, error)


def _lacks_usage(request: Request) -> bool:
    if request.wire is not chat or not request.body.get("stream"):
        return False
    options = request.body.get("stream_options") or {}
    return isinstance(options, dict) and not options.get("include_usage")
