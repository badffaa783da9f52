"""Prices one model call, and keeps it within the run's budget and rate limits.

The budget and the limits belong to the host, which may be in another process. Each attempt asks the host to admit it,
and then reports how it ended. A run with no budget and no limits skips both round trips until a provider pushes back.
"""

from collections.abc import Mapping
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from trialkit.config.model_aliases import ModelAlias, RateLimits
from trialkit.models.caller import Caller
from trialkit.models.exchange import Request, split_secrets
from trialkit.models.limits.budget import describe_missing_price
from trialkit.models.pipeline.call_spans import list_warnings
from trialkit.models.pricing.costs import calculate_cost_parts
from trialkit.models.pricing.lookup import find_prices, start_price_lookup
from trialkit.models.pricing.self_hosting import is_self_hosted
from trialkit.models.provider_errors import ProviderError, seconds_until_reset
from trialkit.models.providers import rate_limit_key
from trialkit.models.wires.azure_urls import is_azure_url
from trialkit.models.wires.wire_format import ParsedReply
from trialkit.records.spans import ModelCallInfo
from trialkit.records.usage import Cost, Usage
from trialkit.tracing.host import CallReport, CallRequest, Host, PriceQuery, PriceTable, Ticket

_BYTES_PER_TOKEN = 4
_MAX_ESTIMATED_OUTPUT_TOKENS = 1000
_MAX_ESTIMATED_INPUT_TOKENS = 100_000
"""An image is many bytes but few tokens, so the size of a large request says little."""

_NO_LIMITS = RateLimits()

_throttled_limit_keys: set[str] = set()
"""The limit keys (each is one model at one host) for which a provider has told this process to slow down."""

_was_priced: dict[str, bool] = {}
"""For each model at each host that has replied to this process, whether the cost of any reply was known."""

_masked_credentials: WeakKeyDictionary[Host, set[tuple[str, ...]]] = WeakKeyDictionary()
"""The credentials that each host has already been asked to mask."""


class Meter:
    """One call's side of the budget and the rate limiter."""

    def __init__(self, caller: Caller, request: Request, provider: str, alias: ModelAlias | None) -> None:
        self.estimated_usd: float | None = None
        self.ticket: Ticket | None = None
        """Names the current attempt's place in the rate limiter, from `admit` until `report` or `release`."""
        self.successful_calls = 0
        """How many of the run's calls to this model had succeeded at the time of the latest report."""

        self._caller = caller
        self._request = request
        self._limit_key = rate_limit_key(request.url, request.model)
        self._has_budget = caller.trial_state is not None and caller.trial_state.settings.budget is not None
        public_url, _ = split_secrets(request.url)
        seller = "azure" if is_azure_url(public_url) else request.wire_format.only_provider or provider
        self._price_query = PriceQuery(request.model, seller, public_url)
        self._provider = provider

        self._limits = _NO_LIMITS
        self._configured_prices: PriceTable | None = None
        if alias is not None:
            self._limits = RateLimits(alias.requests_per_minute, alias.tokens_per_minute, alias.concurrency)
            if alias.prices:
                self._configured_prices = PriceTable(tiers=((0, alias.prices),))

    async def mask_credentials(self) -> None:
        """Have the request's credentials masked in all that is stored, whether or not the call is replayed.

        The host knows the keys in environment variables, but not one that is written in the app's code.
        """
        state = self._caller.trial_state
        if state is None:
            return
        secrets = self._request.secrets
        already_masked = _masked_credentials.setdefault(state.host, set())
        if secrets and secrets not in already_masked:
            await self._caller.wait(state.host.add_secrets(list(secrets)))
            already_masked.add(secrets)

    async def look_up_price(self, has_cost_limit: bool) -> None:
        """Start finding the model's price. Under a budget or a cost limit, wait for it, and halt if there is none."""
        if self._configured_prices is None and not is_self_hosted(self._price_query):
            start_price_lookup(self._caller, self._price_query)
        if not (self._has_budget or has_cost_limit):
            return

        prices = await self._find_prices(ParsedReply())
        if prices is not None:
            self.estimated_usd = sum(calculate_cost_parts(prices, self._estimate_usage()).values())
        elif not self._is_priced_by_its_reply():
            limit = "--budget" if self._has_budget else "a limit on cost"
            self._caller.halt(describe_missing_price(self._request.model, limit), is_usage_error=True)

    def _is_priced_by_its_reply(self) -> bool:
        """Whether one call may be sent to learn the price. If its reply does not tell, the next call is refused."""
        if self._price_query.provider == "openrouter":  # It reports the cost of each call.
            return True
        # A deployment may be called anything, but its reply names the model.
        return self._price_query.provider == "azure" and _was_priced.get(self._limit_key, True)

    def _estimate_usage(self) -> Usage:
        body = self._request.body
        max_tokens = body.get("max_tokens") or body.get("max_completion_tokens") or body.get("max_output_tokens")
        output_tokens = _MAX_ESTIMATED_OUTPUT_TOKENS
        if isinstance(max_tokens, int) and max_tokens > 0:
            output_tokens = min(max_tokens, output_tokens)
        input_tokens = min(len(self._request.content) // _BYTES_PER_TOKEN, _MAX_ESTIMATED_INPUT_TOKENS)
        return Usage(calls=1, input_tokens=input_tokens, output_tokens=output_tokens)

    async def admit(self) -> None:
        """Wait until an attempt may start. Raises Halted or Abandoned if it never may."""
        caller = self._caller
        caller.check_may_call()
        is_limited = self._has_budget or self._limit_key in _throttled_limit_keys or self._limits != _NO_LIMITS
        if caller.trial_state is None or not is_limited:
            return

        # The ticket is stored before the wait, so that `release` can withdraw it if the wait is cancelled.
        self.ticket = caller.new_ticket()
        tokens = self._estimate_usage().input_tokens
        request = CallRequest(self._limit_key, self._limits, tokens, self.estimated_usd, caller.may_wait)
        refusal = await caller.wait(caller.trial_state.host.admit(self.ticket, request))
        if refusal:
            if not caller.adopt():
                caller.halt(refusal)
            # The call lost its place only because its trial ended. It now belongs to another step, and queues again.
            await self.admit()
        caller.check_may_call()  # The trial may have timed out, or the run halted, during the wait.

    async def report(self, call: ModelCallInfo, failure: ProviderError | None, headers: Mapping[str, str]) -> None:
        """Tell the host how an attempt that got a response ended."""
        usd = call.cost.usd if call.usage.calls else 0.0
        tokens = call.usage.input_tokens + call.usage.output_tokens
        if failure is None:
            report = CallReport(self._limit_key, call.seconds, tokens, usd, pause=seconds_until_reset(headers))
        elif failure.kind == "throttled":
            report = CallReport(self._limit_key, tokens=tokens, usd=usd, throttled=True, pause=failure.wait or 0.0)
        else:
            report = CallReport(self._limit_key, tokens=tokens, usd=usd)
        await self._send_report(report)

    async def report_unanswered(self, *, may_be_billed: bool) -> None:
        """Tell the host that an attempt got no response. If it may have been billed, it is charged its estimate."""
        await self._send_report(CallReport(self._limit_key, usd=None if may_be_billed else 0.0))

    async def _send_report(self, report: CallReport) -> None:
        if report.throttled or report.pause:
            _throttled_limit_keys.add(self._limit_key)
        caller = self._caller
        if caller.trial_state is None:
            return
        if self.ticket is None and self._limit_key not in _throttled_limit_keys:
            return
        # An attempt that did not ask to be admitted still reports, so that the rate limiter learns from it.
        ticket = self.ticket or caller.new_ticket()
        self.successful_calls = await caller.wait(caller.trial_state.host.settle(ticket, report))
        caller.unhold(ticket)
        self.ticket = None

    def release(self) -> None:
        """Give up the attempt's place without a report. This never waits."""
        ticket = self.ticket
        self.ticket = None
        if ticket is not None:
            self._caller.release(ticket)

    async def measure(
        self, reply: ParsedReply, succeeded: bool, seconds: float, seconds_to_first_token: float | None
    ) -> ModelCallInfo:
        """Return the tokens, cost and timing of one attempt."""
        provider = self._provider
        model_ran = succeeded or reply.usage or reply.text or reply.tool_calls
        if not model_ran:  # The provider refused the request, which costs nothing.
            return ModelCallInfo(self._request.model, provider, Usage())

        cost, cost_parts = await self._calculate_cost(reply)
        return ModelCallInfo(
            model=reply.model or self._request.model,
            provider=provider,
            usage=reply.usage or Usage(calls=1),
            cost=cost,
            tool_calls=reply.tool_calls,
            finish_reason=reply.finish_reason,
            seconds=seconds,
            first_token=seconds_to_first_token,
            cost_parts=cost_parts,
            warnings=list_warnings(reply),
        )

    async def _calculate_cost(self, reply: ParsedReply) -> tuple[Cost, dict[str, float]]:
        """Return the cost and its parts. Without token counts or a price the cost is unknown, never zero."""
        cost = Cost()
        parts: dict[str, float] = {}
        if reply.usage is not None:
            prices = await self._find_prices(reply)
            if prices is not None:
                parts = calculate_cost_parts(prices, reply.usage, reply.cache_write_1h, reply.searches)
                cost = Cost(sum(parts.values(), 0.0), "estimated")
        if reply.reported_usd is not None:
            cost = Cost(reply.reported_usd, "reported")
        _was_priced[self._limit_key] = _was_priced.get(self._limit_key, False) or cost.usd is not None
        return cost, parts

    async def _find_prices(self, reply: ParsedReply) -> PriceTable | None:
        if self._configured_prices is not None:
            return self._configured_prices
        query = replace(self._price_query, service_tier=reply.service_tier, speed=reply.speed)
        for model in self._list_names_to_price(reply.model):
            query = replace(query, model=model)
            if is_self_hosted(query):
                return None  # A local server answers to any name, so a hosted model's name proves nothing.
            prices = await find_prices(self._caller, query)
            if prices is not None:
                return prices
        return None

    def _list_names_to_price(self, answering_model: str) -> list[str]:
        """Return the names under which to look for the model's price, in order."""
        query = self._price_query
        if answering_model in ("", query.model):
            return [query.model]
        if query.provider == "bedrock":  # Only the requested name tells a global price from a regional one.
            return [query.model, answering_model]
        return [answering_model, query.model]  # The requested name may be an alias or a deployment.
