"""The one path of every model call, whether it comes from `tk.model`, a captured HTTP request or the gateway.

Each of those makes a `ModelCall` in the trial's context and awaits `run(send)`. The steps, in order:

1. Look in the cache. This comes first because a replay costs nothing, so no budget or rate limit applies to it.
2. Wait until the budget and the rate limits admit the call. Every retry waits again.
3. Send the request, and retry failures that are temporary.
4. Read the reply, price it, and report the cost to the budget.
5. End the call's span, and record a good reply in the cache.

Invariants, which hold however the call ends, even by cancellation:

- The span ends exactly once, so a failed call shows in the trace even if the app catches the exception.
- The call's place in the rate limiter and its claim on a cache entry are given back. Other trials wait for both.
- Only a complete reply is recorded. A partial one would be replayed as if it were whole.
- An attempt that was billed counts towards the cost, even if it failed and was retried.

The code is async but also serves sync callers. So it must wait only through `Caller.wait`, which blocks for them.
"""

import asyncio
from contextlib import suppress
from functools import partial
from time import monotonic

import msgspec
from msgspec.structs import replace

from trialkit.config.model_aliases import ModelAlias
from trialkit.errors import Halted
from trialkit.models.cache.entry import CacheEntry
from trialkit.models.cache.recordings import NAMESPACE, Recording, build_cache_key, make_recording
from trialkit.models.caller import Caller
from trialkit.models.exchange import Body, Request, Response, Send, Unreachable, build_error_body
from trialkit.models.pipeline import call_spans, replies
from trialkit.models.pipeline.meter import Meter
from trialkit.models.pipeline.relay import StreamRelay
from trialkit.models.pipeline.retry_policy import MAX_ATTEMPTS, RetryPolicy
from trialkit.models.provider_errors import ProviderError, may_reject_schema
from trialkit.models.providers import find_alias, provider_name_at
from trialkit.models.streams import StreamReader, read_whole_reply
from trialkit.models.wires.wire_format import ParsedReply
from trialkit.records.spans import CLOSED_EARLY, ModelCallInfo
from trialkit.records.usage import Usage
from trialkit.values.json_data import try_parse_json
from trialkit.values.jsonable import to_jsonable
from trialkit.values.retrying import Attempt, retry

_CONNECT_ERRORS = {
    "ConnectError",  # httpx and DSPy
    "ConnectTimeout",
    "ConnectTimeoutError",  # urllib3, where it is also the base of NewConnectionError
    "ClientConnectorError",  # aiohttp
    "ConnectionTimeoutError",
    "ConnectionRefusedError",  # http.client
    "SSLCertVerificationError",
    "gaierror",
}


class ModelCall:
    """One call to a model, with all of its attempts."""

    def __init__(
        self,
        request: Request,
        *,
        blocking: bool = False,
        alias: ModelAlias | None = None,
        provider: str = "",
        has_cost_limit: bool = False,
        schema_optional: bool = False,
    ) -> None:
        """Start the call's span.

        `blocking` is for sync code: `send` blocks the thread, and so does every other wait. With `has_cost_limit`, the
        call is under a limit other than the run's budget, so its price must be known. With `schema_optional`, the
        caller goes on without its JSON Schema if the provider rejects it, so a rejection is recorded like a reply.
        """
        caller = Caller(blocking)
        if alias is None and caller.trial_state and caller.trial_state.settings.models:
            alias = find_alias(request.model, request.url, caller.trial_state.settings.models)
        provider = provider or provider_name_at(request.url)

        self.request = request
        self.ended = False
        self.reply = ParsedReply()
        """The content of the reply."""
        self.info = ModelCallInfo(request.model, provider, Usage())
        """The tokens, cost and timing, as the span stores them."""
        self.failure: ProviderError | None = None
        """Why the latest attempt failed, if it did."""

        self._caller = caller
        self._has_cost_limit = has_cost_limit
        self._schema_optional = schema_optional
        self._meter = Meter(caller, request, provider, alias)
        self._retry_policy = RetryPolicy(alias.retries if alias else None)
        self._cache_entry: CacheEntry | None = None
        self._span = call_spans.start_span(request, provider)
        # If the app did not ask for a stream's token counts, we ask for them, and hide the extra event from the app.
        self._body_with_usage = None if request.is_signed else request.wire_format.with_usage_requested(request.body)

        # These describe the latest attempt.
        self._attempt_number = 0
        self._sent_at = 0.0
        self._seconds_to_first_token: float | None = None

    @property
    def estimated_usd(self) -> float | None:
        """What the call was expected to cost. It is estimated only under a budget or a cost limit."""
        return self._meter.estimated_usd

    async def run(self, send: Send, live: bool = True) -> Response:
        """Make the call, and return the provider's last response or a replay of its recording.

        With `live`, a streamed reply is relayed as it arrives, and the call ends when the stream does. Otherwise it is
        read to its end first. A provider's error is returned as a response, with `failure` set. Raises Halted,
        CacheMiss or Abandoned if the call may not start, and passes on any exception from `send` but Unreachable.
        """
        try:
            self._caller.check_may_call()
            await self._meter.mask_credentials()
            recording = await self._find_recording()
            if recording is not None:
                return self._replay(recording)
            await self._meter.look_up_price(self._has_cost_limit)
            return await self._send_with_retries(send, live)
        except BaseException as error:
            self._abort(error)
            raise

    # Replaying

    async def _find_recording(self) -> Recording | None:
        """Look in the cache. After a miss this call holds the entry, and must either write it or release it."""
        if not self._caller.uses_cache:
            return None
        self._cache_entry = CacheEntry(self._caller, NAMESPACE, build_cache_key(self.request))
        return await self._cache_entry.find_for_replay(Recording, f"this call to {self.request.model}")

    def _replay(self, recording: Recording) -> Response:
        if recording.rejection:
            self._attempt_number = 1
            self._end_with_failure(recording.rejection)
            return Response(recording.rejection.status, {}, build_error_body(recording.rejection.message))

        self.info = replace(recording.call, cached=True, retries=0)
        if recording.stream and not recording.is_array:
            return self._replay_stream(recording)
        content = recording.content
        self.reply = read_whole_reply(self.request.wire_format, recording.body or try_parse_json(content))
        self._end()
        return Response(200, {"content-type": "application/json"}, content)

    def _replay_stream(self, recording: Recording) -> Response:
        reader = self._create_app_stream_reader()
        content = reader.feed(self.request.wire_format.lines_to_stream(recording.lines))
        content += reader.feed(b"")
        self.reply = reader.read_reply(self.request.body)
        if self.reply.finish_reason:
            self._end()
        else:  # An earlier release could record such a stream.
            self._end("the recorded stream ends before the reply does: record it again with --cache refresh")
        return Response(200, {"content-type": self.request.wire_format.stream_content_type}, content)

    # Sending

    async def _send_with_retries(self, send: Send, live: bool) -> Response:
        response = await retry(partial(self._attempt, send, live), MAX_ATTEMPTS, self._sleep)
        if self.failure is not None:
            # A replay must see the same rejection, or the caller would not go on to its request without a schema.
            if self._cache_entry and self._schema_optional and may_reject_schema(self.failure):
                await self._cache_entry.write(Recording(self.info, rejection=self.failure))
            self._end_with_failure(self.failure)
        return response

    async def _sleep(self, seconds: float) -> None:
        await self._caller.wait(asyncio.sleep(seconds))

    async def _attempt(self, send: Send, live: bool, number: int) -> Attempt[Response]:
        await self._meter.admit()
        self._attempt_number = number
        self._sent_at = monotonic()
        self._seconds_to_first_token = None
        self.failure = None
        try:
            response = await self._receive(await self._send(send), live)
        except Unreachable as error:
            response = Response(502, {}, b"")
            self.failure = ProviderError("transient", str(error))
            await self._meter.report_unanswered(may_be_billed=False)

        if self.failure is None:
            return Attempt(response)
        return Attempt(response, self._retry_policy.choose_delay(self.failure, self._meter.successful_calls))

    async def _send(self, send: Send) -> Response:
        try:
            if self._body_with_usage is not None:
                response = await send(msgspec.json.encode(self._body_with_usage))
                if not _rejects_usage_option(response):
                    return response
                self._body_with_usage = None
            return await send(self.request.content)
        except Halted as halted:
            self._caller.halt(str(halted), is_usage_error=True)
        except Unreachable:
            raise
        except Exception as error:
            # This comes from the app's own HTTP library. Its timeouts and retries are the app's choice, so we do not
            # retry. Unless it never connected, the provider may have received the request and billed it.
            self.failure = ProviderError("unretryable", to_jsonable(f"{type(error).__name__}: {error}"))
            await self._meter.report_unanswered(may_be_billed=not _never_connected(error))
            self._end_with_failure(self.failure)
            raise

    # Receiving

    async def _receive(self, response: Response, live: bool) -> Response:
        """Process a response whose headers have arrived, and return it with the body that the caller should get."""
        if isinstance(response.body, bytes):
            await self._finish_body_attempt(response, response.body)
            return response
        if live:
            return replace(response, body=self._start_relay(response, response.body))
        return replace(response, body=await self._read_whole_stream(response, response.body))

    async def _read_whole_stream(self, response: Response, body: Body) -> bytes:
        """Read a stream before the caller sees any of it, which means that a failure can still be retried."""
        reader = StreamReader(self.request.wire_format)
        interruption = None
        try:
            while chunk := await body.read():
                self.feed_stream(reader, chunk)
        except Unreachable as error:
            interruption = ProviderError("transient", str(error))
        finally:
            await body.close()
        reader.feed(b"")

        if interruption and self.is_reply_complete(reader):
            interruption = None  # Nothing is missing, and the caller never sees the lost connection.
        await self._finish_stream_attempt(response, reader, interruption)
        return bytes(reader.raw)

    async def _finish_body_attempt(self, response: Response, content: bytes) -> None:
        self.reply, self.failure = replies.classify_body(self.request, response, content)
        await self._finish_attempt(response, content, is_stream=False)

    async def _finish_stream_attempt(
        self, response: Response, reader: StreamReader, interruption: ProviderError | None
    ) -> None:
        self.reply, self.failure = replies.classify_stream(self.request, response, reader, interruption)
        await self._finish_attempt(response, bytes(reader.raw), is_stream=True)

    async def _finish_attempt(self, response: Response, content: bytes, is_stream: bool) -> None:
        """Charge for a reply that has been read. If it is good, end the call and record the reply."""
        seconds = monotonic() - self._sent_at
        succeeded = self.failure is None
        attempt_info = await self._meter.measure(self.reply, succeeded, seconds, self._seconds_to_first_token)
        self.info = self._add_earlier_attempts(attempt_info)
        await self._meter.report(attempt_info, self.failure, response.headers)
        if not succeeded:
            return

        self._end()
        if self._cache_entry is None:
            return
        if self.reply.finish_reason == "queued":  # A background response has no content yet.
            self._cache_entry.release()
        else:
            # The recording has the cost of this attempt alone, because a replay has no failed attempts.
            await self._cache_entry.write(make_recording(self.request.wire_format, attempt_info, content, is_stream))

    def _add_earlier_attempts(self, attempt_info: ModelCallInfo) -> ModelCallInfo:
        if self._attempt_number == 1:
            return attempt_info
        info = replace(attempt_info, retries=self._attempt_number - 1)
        if self.info.usage.calls:  # An earlier attempt failed part way, and was billed.
            total = self.info.spend + info.spend
            info = replace(info, usage=total.usage, cost=total.cost, cost_parts={})
        return info

    # Relaying a stream. `StreamRelay` calls the public methods here as the app reads.

    def _start_relay(self, response: Response, body: Body) -> Body:
        # The span keeps these values if the app neither reads the stream to its end nor closes it.
        self._span.update(call=replace(self.info, usage=Usage(calls=1), tool_calls_known=False))

        # The app's code now runs while this call holds its tickets. If the app makes another call meanwhile, that one
        # must not queue behind this one, or the trial would wait for itself.
        if self._meter.ticket:
            self._caller.hold(self._meter.ticket)
        if self._cache_entry:
            self._caller.hold(self._cache_entry.ticket)
        return StreamRelay(self, response, body, self._create_app_stream_reader())

    def _create_app_stream_reader(self) -> StreamReader:
        return StreamReader(self.request.wire_format, hide_usage=self._body_with_usage is not None)

    def feed_stream(self, reader: StreamReader, chunk: bytes) -> bytes:
        """Parse the next chunk of a stream, and return the whole events that the app may now see."""
        for_app = reader.feed(chunk)
        if self._seconds_to_first_token is None and reader.has_token:
            self._seconds_to_first_token = monotonic() - self._sent_at
        return for_app

    def is_reply_complete(self, reader: StreamReader) -> bool:
        """Whether the model has finished its reply. The token counts may still be to come."""
        return bool(reader.read_reply(self.request.body).finish_reason)

    async def finish_stream(
        self, response: Response, reader: StreamReader, interruption: ProviderError | None = None
    ) -> None:
        """End the call when its relayed stream ends. The app has seen part of it, so a failure is not retried."""
        if self.ended:
            return
        await self._finish_stream_attempt(response, reader, interruption)
        if self.failure:
            self._end_with_failure(self.failure)
            # The app may go on with the partial reply as if it were whole, so the trial must not simply be scored.
            self._caller.record_provider_failure(self.request.content, self.failure.message, cut=True)

    def abandon_stream(self, reader: StreamReader, error: BaseException | None) -> None:
        """End the call with what has arrived so far, because the app will read no more of its stream."""
        if not self.ended:
            self.reply = reader.read_reply(self.request.body)
            self.info = replace(
                self.info,
                usage=self.reply.usage or Usage(calls=1),
                first_token=self._seconds_to_first_token,
                warnings=("the token counts are incomplete",),
            )
        self._abort(error)

    # Ending

    def _end_with_failure(self, failure: ProviderError) -> None:
        """End the call with a failure that will not be retried."""
        message = f"{self.request.model} at {self.info.provider}: {failure.message}"
        self.failure = replace(failure, message=message)
        self.info = replace(self.info, retries=self._attempt_number - 1)
        self._end(message, is_provider_fault=failure.is_providers_fault)
        if failure.kind == "fatal":
            # Every later call would fail too, so the run halts. This caller still gets the provider's own response.
            with suppress(Halted):
                self._caller.halt(message)

    def _abort(self, error: BaseException | None) -> None:
        """Release all that the call holds. This never waits, so it is safe during cancellation, and it may repeat."""
        self._meter.release()
        if not self.ended:
            message = f"{type(error).__name__}: {error}" if error else CLOSED_EARLY
            self._end(to_jsonable(message))
        if self._cache_entry:
            self._cache_entry.release()

    def _end(self, error: str | None = None, is_provider_fault: bool = False) -> None:
        self.ended = True

        # A thread or task may outlive the trial that started it. That trial's trace is closed, so the call is recorded
        # under the step that has taken over the trial's background work.
        self._caller.adopt()
        if self._caller.adopted and self._caller.step:
            self._span = call_spans.start_background_span(self._caller.step, self.request, self.info.provider)

        # A provider's failure is noted on the step, so that it is not scored as the app's own. A success clears an
        # earlier failure of the same request, as when the app's SDK has retried it.
        if not error:
            self._caller.clear_provider_failure(self.request.content)
        elif is_provider_fault:
            self._caller.record_provider_failure(self.request.content, error)
        if error and self._cache_entry:
            self._cache_entry.release()
        call_spans.end_span(self._span, self.info, self.reply, error)


def _never_connected(error: Exception) -> bool:
    """Whether an HTTP library's error says that no connection was made. Names are used, so no library is imported."""
    cause = getattr(error, "reason", error)  # urllib3 wraps the last attempt's error.
    return any(error_class.__name__ in _CONNECT_ERRORS for error_class in (*type(error).__mro__, *type(cause).__mro__))


def _rejects_usage_option(response: Response) -> bool:
    """Whether the server does not know the option that asks for a stream's token counts."""
    if response.status not in (400, 422) or not isinstance(response.body, bytes):
        return False
    return b"stream_options" in response.body or b"include_usage" in response.body
