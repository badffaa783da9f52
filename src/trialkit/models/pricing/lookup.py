"""The prices that this process has learnt from its host."""

import asyncio
from concurrent.futures import Future
from functools import cache

from trialkit.models.caller import Caller, in_background
from trialkit.models.pricing.price_list import PriceList
from trialkit.tracing.host import PriceQuery, PriceTable

_known: dict[tuple[int, PriceQuery], tuple[object, Future[PriceTable | None]]] = {}
"""By the run's settings, which are held so that their id stays theirs."""


def ask_early(caller: Caller, query: PriceQuery) -> Future[PriceTable | None]:
    """Look a price up, once, while the call is in flight."""
    settings = caller.running.settings if caller.running else None
    if (key := (id(settings), query)) not in _known:
        source = caller.running.host if caller.running else _own_list()
        _known[key] = settings, in_background(source.tariff(query))
    return _known[key][1]


@cache
def _own_list() -> PriceList:
    """For calls outside a run. Its child ends with this process."""
    return PriceList(None)


async def tariff(caller: Caller, query: PriceQuery) -> PriceTable | None:
    found = ask_early(caller, query)
    return found.result() if found.done() else await caller.wait(_awaited(found))


async def _awaited(found: Future[PriceTable | None]) -> PriceTable | None:
    return await asyncio.shield(asyncio.wrap_future(found))
