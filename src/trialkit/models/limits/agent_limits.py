"""Limits on how many model calls one agent may make, and how much they may cost."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Literal

from trialkit.errors import UsageError
from trialkit.records.spans import ModelCallInfo
from trialkit.values.text import pluralize

Limit = Literal["steps", "cost"]


class LimitReached(Exception):
    """An agent has reached one of its limits."""

    def __init__(self, limit: Limit, message: str) -> None:
        super().__init__(message)
        self.limit = limit


class AgentLimits:
    """Counts one agent's calls and dollars against its limits. Use it from one event loop only.

    Unlike the run's budget, this counts a replayed call at its original cost, so a replay stops at the same place.
    """

    def __init__(self, steps: int | None = None, cost: float | None = None) -> None:
        """`steps` is a number of model calls, and `cost` is in US dollars. Raises UsageError for a bad limit."""
        if not _is_valid_limit(steps, (int,)):
            raise UsageError(f"a limit on steps is a whole number from 0 up, not {steps!r}")
        if not _is_valid_limit(cost, (int, float)):
            raise UsageError(f"a limit on cost is a number from 0 up, not {cost!r}")
        self.needs_prices = cost is not None
        self.calls = 0
        """How many calls have been answered."""
        self._max_steps = math.inf if steps is None else steps
        self._max_cost = math.inf if cost is None else cost
        self._spent = 0.0
        self._highest_cost = 0.0
        self._in_flight: set[asyncio.Future[None]] = set()
        """A future for each call in flight, which is done when the call ends."""

    @asynccontextmanager
    async def admit_call(self) -> AsyncIterator[None]:
        """Wrap one call. Waits while calls in flight may use up what is left. Raises LimitReached if nothing is."""
        while self._in_flight and not self._has_room():
            await asyncio.wait(self._in_flight, return_when=asyncio.FIRST_COMPLETED)
        if self.calls >= self._max_steps:
            raise LimitReached("steps", f"the limit of {pluralize(int(self._max_steps), 'model call')} is reached")
        if self._spent >= self._max_cost or math.isclose(self._spent, self._max_cost):
            raise LimitReached("cost", f"the limit of ${self._max_cost:g} is reached")

        call_ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._in_flight.add(call_ended)
        try:
            yield
        finally:
            self._in_flight.remove(call_ended)
            call_ended.set_result(None)

    def _has_room(self) -> bool:
        """Whether something will be left even if each call in flight costs as much as the most expensive so far."""
        if self.needs_prices and self.calls == 0:
            return False  # Until one call has ended, there is no cost to go by.
        in_flight = len(self._in_flight)
        reserved = in_flight * self._highest_cost
        return self.calls + in_flight < self._max_steps and self._spent + reserved < self._max_cost

    def charge(self, call: ModelCallInfo, estimated_usd: float | None) -> None:
        """Count a call that has ended, unless it got no answer."""
        if not call.usage.calls:
            return
        usd = call.cost.usd
        if usd is None:  # A reply with no token counts is not free.
            usd = max(self._highest_cost, estimated_usd or 0)
        self.calls += 1
        self._spent += usd
        self._highest_cost = max(self._highest_cost, usd)


def _is_valid_limit(value: float | None, types: tuple[type, ...]) -> bool:
    if value is None:
        return True
    if isinstance(value, bool) or not isinstance(value, types):
        return False
    return value >= 0
