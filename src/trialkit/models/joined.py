"""Model calls that only OpenTelemetry saw. They are settled after the step: as a span ends, nothing can be awaited."""

from msgspec.structs import replace

from trialkit.core.spans import Call
from trialkit.core.usage import Cost
from trialkit.models.admission import unpriced
from trialkit.models.caller import new_ticket
from trialkit.models.prices import cost_parts
from trialkit.tracing.host import Ask, Outcome, PriceQuery, Tariff
from trialkit.tracing.otel import unsettled
from trialkit.tracing.running import Running


async def settle_joined(running: Running) -> None:
    """Price them and charge the budget. If that was already spent, or cannot be kept, the run halts."""
    for id in unsettled.pop(running, ()):
        span = running.spans[id]
        call = span.call
        assert call
        counted = call.usage.input_tokens or call.usage.output_tokens
        if counted and (tariff := await _tariff(running, call)):
            parts = cost_parts(tariff, call.usage)
            call = replace(call, cost=Cost(sum(parts.values(), 0.0), "estimated"), cost_parts=parts)
            running.spans[id] = replace(span, call=call)
        if running.settings.budget is None or running.halted:
            continue
        if counted and call.cost.usd is None:
            running.halted, running.refused = unpriced(call.model), True
        else:
            running.halted = await _charge(running, call, None if span.error else span.duration)


async def _tariff(running: Running, call: Call) -> Tariff | None:
    for name, alias in running.settings.models.items():
        if alias.prices and call.model == (alias.model or name).split("/", 1)[-1]:
            return Tariff(((0, alias.prices),))
    return await running.host.tariff(PriceQuery(call.model, call.provider))


async def _charge(running: Running, call: Call, seconds: float | None) -> str | None:
    ticket, gate = new_ticket(running), f"opentelemetry {call.model}"
    if not (refusal := await running.host.admit(ticket, Ask(gate, patient=False))):
        await running.host.settle(ticket, Outcome(gate, seconds, usd=call.cost.usd))
    return refusal
