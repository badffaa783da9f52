"""Model calls that only OpenTelemetry or a hand-made span reported.

They are settled after the step, because nothing can be awaited as a span ends.
"""

from msgspec.structs import replace

from trialkit.models.caller import new_ticket
from trialkit.models.limits.rate_limiter import unpriced
from trialkit.models.pricing.price_list import cost_parts
from trialkit.records.spans import ModelCallInfo
from trialkit.records.usage import Cost
from trialkit.tracing.host import CallReport, CallRequest, PriceQuery, PriceTable
from trialkit.tracing.state import TrialState, unsettled


async def settle_joined(running: TrialState) -> None:
    """Price them and charge the budget. If that was already spent, or cannot be kept, the run halts."""
    for id in unsettled.pop(running, ()):
        span = running.spans[id]
        call = span.call
        assert call
        if call.has_token_counts and (tariff := await _tariff(running, call)):
            parts = cost_parts(tariff, call.usage)
            call = replace(call, cost=Cost(sum(parts.values(), 0.0), "estimated"), cost_parts=parts)
            running.spans[id] = replace(span, call=call)
        if running.settings.budget is None or running.halted or call.cached:
            continue
        if not call.has_token_counts and not span.error:
            running.halted, running.refused = _uncounted(span.name), True
        elif call.has_token_counts and call.cost.usd is None:
            running.halted, running.refused = unpriced(call.model), True
        else:
            running.halted = await _charge(running, call, None if span.error else span.duration)


def _uncounted(name: str) -> str:
    return (
        f'--budget cannot be kept, because the model span "{name}" has no token counts. '
        "Give it input_tokens and output_tokens"
    )


async def _tariff(running: TrialState, call: ModelCallInfo) -> PriceTable | None:
    for name, alias in running.settings.models.items():
        if alias.prices and call.model in (name, (alias.model or name).split("/", 1)[-1]):
            return PriceTable(((0, alias.prices),))
    return await running.host.tariff(PriceQuery(call.model, call.provider))


async def _charge(running: TrialState, call: ModelCallInfo, seconds: float | None) -> str | None:
    ticket, gate = new_ticket(running), f"opentelemetry {call.model}"
    if not (refusal := await running.host.admit(ticket, CallRequest(gate, patient=False))):
        await running.host.settle(ticket, CallReport(gate, seconds, usd=call.cost.usd))
    return refusal
