"""Asks the run's host for each model's prices once, and remembers the answer in this process."""

import asyncio
from concurrent.futures import Future
from functools import cache
from typing import NamedTuple

from trialkit.models.caller import Caller, in_background
from trialkit.models.pricing.price_list import PriceList
from trialkit.tracing.host import PriceQuery, PriceTable


class _Lookup(NamedTuple):
    """A price lookup that has started, and may have finished."""

    result: Future[PriceTable | None]
    settings: object
    """Kept alive so that no other run's settings can get the same `id`."""


_lookups: dict[tuple[int, PriceQuery], _Lookup] = {}
"""By the `id` of the run's settings, which stands for the run, and the query."""


def start_price_lookup(caller: Caller, query: PriceQuery) -> Future[PriceTable | None]:
    """Start looking up a price in the background, so that it is ready by the time the model replies."""
    state = caller.trial_state
    settings = state.settings if state else None
    key = (id(settings), query)
    if key not in _lookups:
        source = state.host if state else _get_standalone_price_list()
        _lookups[key] = _Lookup(in_background(source.get_prices(query)), settings)
    return _lookups[key].result


async def find_prices(caller: Caller, query: PriceQuery) -> PriceTable | None:
    """Return a model's list prices, or None if they are not known."""
    result = start_price_lookup(caller, query)
    if result.done():
        return result.result()
    return await caller.wait(_wait_for(result))


async def _wait_for(result: Future[PriceTable | None]) -> PriceTable | None:
    # Other calls share the lookup, so cancelling this one must not cancel it.
    return await asyncio.shield(asyncio.wrap_future(result))


@cache
def _get_standalone_price_list() -> PriceList:
    """Return the price list for calls made outside a run. Its child process ends with this process."""
    return PriceList(cache_file=None)
