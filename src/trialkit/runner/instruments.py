"""What watches the user's code in a process that runs trials."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from msgspec.structs import replace

from trialkit.core.settings import Settings
from trialkit.core.spans import Call
from trialkit.core.usage import Cost
from trialkit.models.capture import capturing
from trialkit.models.prices import cost_parts
from trialkit.tracing.host import PriceQuery, Tariff
from trialkit.tracing.logs import printing_to_trials
from trialkit.tracing.otel import joined_spans, joining_opentelemetry
from trialkit.tracing.running import Running
from trialkit.tracing.threads import carrying_into_threads


@contextmanager
def instruments(settings: Settings) -> Iterator[None]:
    """Entered once in each such process, after its eval files are imported, and undone when the run ends."""
    with ExitStack() as stack:
        stack.enter_context(carrying_into_threads())
        stack.enter_context(joining_opentelemetry())
        if settings.capture:
            stack.enter_context(capturing())
        if not settings.pdb:
            stack.enter_context(printing_to_trials())
        yield


async def price_joined_calls(running: Running) -> None:
    """Price the calls that only OpenTelemetry saw, after a step: when such a span ends, nothing can be awaited."""
    for span in joined_spans(running):
        call = span.call
        counted = call and call.cost.usd is None and (call.usage.input_tokens or call.usage.output_tokens)
        if call and counted and (tariff := await _tariff(running, call)):
            parts = cost_parts(tariff, call.usage)
            priced = replace(call, cost=Cost(sum(parts.values(), 0.0), "estimated"), cost_parts=parts)
            running.spans[span.id] = replace(span, call=priced)


async def _tariff(running: Running, call: Call) -> Tariff | None:
    for name, alias in running.settings.models.items():
        if alias.prices and call.model == (alias.model or name).split("/", 1)[-1]:
            return Tariff(((0, alias.prices),))
    if call.provider == "ollama":  # It serves models that others sell under the same names.
        return None
    return await running.host.tariff(PriceQuery(call.model, call.provider))
