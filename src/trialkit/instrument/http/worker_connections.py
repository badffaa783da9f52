"""Keeps an app's async httpx client usable before, during and after a run, as in a notebook.

A connection works only on the event loop that opened it, and trials run on a worker's loop. So the connections that a
client already has are set aside for the run. When it ends, the run's own are closed, and the earlier ones put back.
httpx has no public interface for this, so the code reaches into httpcore's pool.
"""

import asyncio
from collections.abc import AsyncGenerator
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from trialkit.tracing.state import CURRENT_STEP


class _BorrowedPools(NamedTuple):
    """The pools that one loop has used, and the generator that gives them back.

    The generator is kept here, because the loop has only a weak reference to it.
    """

    earlier_connections: WeakKeyDictionary[Any, list[Any]]
    closer: AsyncGenerator[None]


_pools_by_loop: dict[asyncio.AbstractEventLoop, _BorrowedPools] = {}


async def borrow_pool(transport: Any) -> None:
    """Call this before an `AsyncHTTPTransport` sends. It does nothing unless this is a worker's loop."""
    step = CURRENT_STEP.get()
    if step is None or step.trial_state.loop is not asyncio._get_running_loop():
        return
    loop = step.trial_state.loop
    if loop not in _pools_by_loop:
        closer = _give_back_at_shutdown(loop)
        _pools_by_loop[loop] = _BorrowedPools(WeakKeyDictionary(), closer)
        await anext(closer)  # The loop closes only the generators that have started.

    earlier_connections = _pools_by_loop[loop].earlier_connections
    pool = transport._pool
    if pool not in earlier_connections:
        earlier_connections[pool] = pool._connections
        pool._connections = []


async def _give_back_at_shutdown(loop: asyncio.AbstractEventLoop) -> AsyncGenerator[None]:
    """An event loop has no shutdown hook, but a worker closes every async generator that is still open."""
    try:
        yield
    finally:
        for pool, connections in list(_pools_by_loop.pop(loop).earlier_connections.items()):
            await pool.aclose()  # This closes its connections, and leaves it usable.
            pool._connections = connections
