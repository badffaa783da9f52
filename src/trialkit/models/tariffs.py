"""The prices that this process has learnt from its host."""

import asyncio
from concurrent.futures import Future

from trialkit.models.caller import Caller, in_background
from trialkit.tracing.host import PriceQuery, Tariff
from trialkit.tracing.running import Running

_known: dict[tuple[int, PriceQuery], tuple[object, Future[Tariff | None]]] = {}
"""By the run's settings, which are held so that their id stays theirs."""


def ask_early(caller: Caller, query: PriceQuery) -> Future[Tariff | None]:
    """Look a price up, once, while the call is in flight."""
    settings = caller.running.settings if caller.running else None
    if (key := (id(settings), query)) not in _known:
        _known[key] = settings, in_background(_look_up(caller.running, query))
    return _known[key][1]


async def _look_up(running: Running | None, query: PriceQuery) -> Tariff | None:
    if query.provider == "ollama":  # It serves models that others sell under the same names.
        return None
    if running:
        return await running.host.tariff(query)
    from trialkit.models.prices import PriceList

    prices = PriceList(None)
    try:
        return await prices.tariff(query)
    finally:
        await prices.close()


async def tariff(caller: Caller, query: PriceQuery) -> Tariff | None:
    found = ask_early(caller, query)
    return found.result() if found.done() else await caller.wait(_awaited(found))


async def _awaited(found: Future[Tariff | None]) -> Tariff | None:
    return await asyncio.shield(asyncio.wrap_future(found))
