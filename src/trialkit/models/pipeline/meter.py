"""One call's dealings with the run's budget and limits, and its price."""

from collections.abc import Mapping
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from trialkit.config.model_aliases import Prices, RateLimits
from trialkit.models.caller import Caller
from trialkit.models.exchange import Request, split_secrets
from trialkit.models.limits.rate_limiter import unpriced
from trialkit.models.pipeline.call_spans import warnings
from trialkit.models.pricing import lookup as tariffs
from trialkit.models.pricing.price_list import cost_parts
from trialkit.models.provider_errors import ProviderError, stated_pause
from trialkit.models.providers import gate_of
from trialkit.models.wires.shapes import Answer
from trialkit.records.spans import ModelCallInfo
from trialkit.records.usage import Cost, Usage
from trialkit.tracing.host import CallReport, CallRequest, Host, PriceQuery, PriceTable, Ticket

_GUESSED_OUTPUT = 1000
_MOST_GUESSED_INPUT = 100_000
"""Images are many bytes and few tokens."""

_watched: set[str] = set()
"""Gates that have refused a call of this process. Until then, a call with no budget or limit does not ask the host."""
_concealed: WeakKeyDictionary[Host, set[tuple[str, ...]]] = WeakKeyDictionary()


class Meter:
    def __init__(
        self, caller: Caller, request: Request, provider: str, limits: RateLimits, prices: Prices | None
    ) -> None:
        self._caller, self._request, self._limits = caller, request, limits
        self._gate = gate_of(request.url, request.model)
        self._query = PriceQuery(request.model, provider, split_secrets(request.url)[0])
        self._own_tariff = PriceTable(((0, prices),)) if prices else None
        self._budgeted = caller.running is not None and caller.running.settings.budget is not None
        self.guessed_usd: float | None = None
        self.ticket: Ticket | None = None
        self.successes = 0
        """Calls that had got through the gate when this one last heard."""

    async def conceal_keys(self) -> None:
        """Have the request's credentials masked in all that is stored, whether or not the call is replayed."""
        caller = self._caller
        if caller.running and (secrets := self._request.secrets):
            told = _concealed.setdefault(caller.running.host, set())
            if secrets not in told:  # A key that is written in code is in no variable.
                await caller.wait(caller.running.host.conceal(list(secrets)))
                told.add(secrets)

    async def prepare(self, capped: bool) -> None:
        caller = self._caller
        if not self._own_tariff:
            tariffs.ask_early(caller, self._query)
        if self._budgeted or capped:
            if tariff := await self._tariff(Answer()):
                self.guessed_usd = sum(cost_parts(tariff, self._guess()).values())
            elif self._query.provider != "openrouter":  # It reports each call's cost.
                limit = "--budget" if self._budgeted else "a limit on cost"
                caller.halt(unpriced(self._request.model, limit), wrong_request=True)

    def _guess(self) -> Usage:
        body = self._request.body
        most = body.get("max_tokens") or body.get("max_completion_tokens") or body.get("max_output_tokens")
        output = min(most, _GUESSED_OUTPUT) if isinstance(most, int) and most > 0 else _GUESSED_OUTPUT
        return Usage(1, 0, min(len(self._request.content) // 4, _MOST_GUESSED_INPUT), output)

    async def admit(self) -> None:
        caller = self._caller
        caller.go_on()
        if caller.running and (self._budgeted or self._gate in _watched or self._limits != RateLimits()):
            self.ticket = caller.ticket()
            ask = CallRequest(self._gate, self._limits, self._guess().input_tokens, self.guessed_usd, caller.patient)
            if refusal := await caller.wait(caller.running.host.admit(self.ticket, ask)):
                if not caller.adopt():
                    caller.halt(refusal)
                await self.admit()  # Its place in the queue went when its trial ended.
            caller.go_on()

    async def settle(
        self, call: ModelCallInfo, refusal: ProviderError | None, headers: Mapping[str, str], maybe_billed: bool = False
    ) -> None:
        caller, throttled = self._caller, refusal is not None and refusal.kind == "throttled"
        pause = stated_pause(headers) if refusal is None else (refusal.wait or 0.0) * throttled
        if throttled or pause:
            _watched.add(self._gate)
        if caller.running and (self.ticket or self._gate in _watched):
            usd = call.cost.usd if call.usage.calls or maybe_billed else 0.0
            tokens = call.usage.input_tokens + call.usage.output_tokens
            outcome = CallReport(self._gate, None if refusal else call.seconds, tokens, usd, throttled, pause)
            ticket = self.ticket or caller.ticket()
            self.successes = await caller.wait(caller.running.host.settle(ticket, outcome))
            caller.holds(ticket, False)
            self.ticket = None

    def release(self) -> None:
        ticket, self.ticket = self.ticket, None
        if ticket:
            self._caller.release(ticket)

    def unanswered(self) -> ModelCallInfo:
        return ModelCallInfo(self._request.model, self._query.provider, Usage())

    async def priced(self, answer: Answer, good: bool, seconds: float, first_token: float | None) -> ModelCallInfo:
        if not (good or answer.usage or answer.text or answer.tool_calls):
            return self.unanswered()
        tariff = await self._tariff(answer) if answer.usage else None
        parts = (
            cost_parts(tariff, answer.usage, answer.cache_write_1h, answer.searches) if tariff and answer.usage else {}
        )
        cost = Cost(sum(parts.values(), 0.0), "estimated") if tariff else Cost()
        return ModelCallInfo(
            answer.model or self._request.model,
            self._query.provider,
            answer.usage or Usage(calls=1),
            cost if answer.reported_usd is None else Cost(answer.reported_usd, "reported"),
            tool_calls=answer.tool_calls,
            finish_reason=answer.finish_reason,
            seconds=seconds,
            first_token=first_token,
            cost_parts=parts,
            warnings=warnings(answer),
        )

    async def _tariff(self, answer: Answer) -> PriceTable | None:
        """That of the model that answered, where it is known: a name can stand for several."""
        if self._own_tariff:
            return self._own_tariff
        asked = replace(self._query, service_tier=answer.service_tier, speed=answer.speed)
        if answer.model not in ("", asked.model) and (
            found := await tariffs.tariff(self._caller, replace(asked, model=answer.model))
        ):
            return found
        return await tariffs.tariff(self._caller, asked)
