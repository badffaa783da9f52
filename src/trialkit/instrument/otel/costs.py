"""Prices the model calls that only OpenTelemetry or a hand-made span reported, and charges them to the budget.

These calls did not go through the pipeline. They are priced after the step, because a price lookup must be awaited, and
nothing can be awaited while a span ends.
"""

from msgspec.structs import replace

from trialkit.models.caller import new_ticket
from trialkit.models.limits.budget import describe_missing_price
from trialkit.models.pricing.costs import calculate_cost_parts
from trialkit.records.spans import ModelCallInfo, Span
from trialkit.records.usage import Cost
from trialkit.tracing.host import CallReport, CallRequest, PriceQuery, PriceTable
from trialkit.tracing.state import TrialState, unpriced_calls


async def charge_reported_calls(state: TrialState) -> None:
    """Price the trial's reported calls and charge them. The run halts if the budget is spent or cannot be kept."""
    for span_id in unpriced_calls.pop(state, ()):
        span = state.spans[span_id]
        assert span.call
        call = await _add_cost(state, span.call)
        state.spans[span_id] = replace(span, call=call)
        if state.settings.budget is not None and not state.halt_reason and not call.cached:
            await _charge_budget(state, span, call)


async def _add_cost(state: TrialState, call: ModelCallInfo) -> ModelCallInfo:
    """Return the call with its cost, or unchanged if its token counts or its price are not known."""
    if not call.has_token_counts:
        return call
    prices = await _find_prices(state, call)
    if prices is None:
        return call
    parts = calculate_cost_parts(prices, call.usage)
    return replace(call, cost=Cost(sum(parts.values(), 0.0), "estimated"), cost_parts=parts)


async def _find_prices(state: TrialState, call: ModelCallInfo) -> PriceTable | None:
    """Return the prices that the config sets for the model, or else its list prices."""
    for name, alias in state.settings.models.items():
        model_without_provider = (alias.model or name).split("/", 1)[-1]
        if alias.prices and call.model in (name, model_without_provider):
            return PriceTable(tiers=((0, alias.prices),))  # One tier, which applies from 0 input tokens.
    return await state.host.get_prices(PriceQuery(call.model, call.provider))


async def _charge_budget(state: TrialState, span: Span, call: ModelCallInfo) -> None:
    problem = _explain_unknown_cost(span, call)
    if problem is not None:
        state.halt_reason = problem
        state.halt_is_usage_error = True
        return

    # The call has already been made, so it is admitted only to be charged, and does not wait for other calls.
    ticket = new_ticket(state)
    limit_key = f"opentelemetry {call.model}"
    refusal = await state.host.admit(ticket, CallRequest(limit_key, may_wait=False))
    if refusal:  # The budget was already spent, so the run stops.
        state.halt_reason = refusal
        return
    seconds = None if span.error else span.duration
    await state.host.settle(ticket, CallReport(limit_key, seconds, usd=call.cost.usd))


def _explain_unknown_cost(span: Span, call: ModelCallInfo) -> str | None:
    """Return why this call makes it impossible to keep a budget, if it does."""
    if not call.has_token_counts and not span.error:
        return (
            f'--budget cannot be kept, because the model span "{span.name}" has no token counts. '
            "Give it input_tokens and output_tokens"
        )
    if call.has_token_counts and call.cost.usd is None:
        return describe_missing_price(call.model)
    return None
