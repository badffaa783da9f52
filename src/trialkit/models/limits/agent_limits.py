"""How many calls and dollars one agent may use."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Literal

from trialkit.errors import UsageError
from trialkit.records.spans import ModelCallInfo
from trialkit.values.text import pluralize

Limit = Literal["steps", "cost"]


class UsedUp(Exception):
    def __init__(self, limit: Limit, message: str) -> None:
        super().__init__(message)
        self.limit = limit


class Allowance:
    """Belongs to one event loop. A replayed call counts as it did at first, so a replay stops at the same place."""

    def __init__(self, steps: int | None = None, cost: float | None = None) -> None:
        for name, value, kind in (("steps", steps, int), ("cost", cost, int | float)):
            if value is not None and (isinstance(value, bool) or not isinstance(value, kind) or not value >= 0):
                raise UsageError(f"a limit on {name} is a {'whole ' * (kind is int)}number from 0 up, not {value!r}")
        self.needs_prices = cost is not None
        self.calls = 0
        """Those that were answered."""
        self._steps = math.inf if steps is None else steps
        self._cost = math.inf if cost is None else cost
        self._spent = 0.0
        self._dearest = 0.0
        self._flying: set[asyncio.Future[None]] = set()

    @asynccontextmanager
    async def turn(self) -> AsyncIterator[None]:
        """Wait while the calls in flight may use up what is left. Raises UsedUp if nothing is."""
        while self._flying and not self._has_room():
            await asyncio.wait(self._flying, return_when=asyncio.FIRST_COMPLETED)
        if self.calls >= self._steps:
            raise UsedUp("steps", f"the limit of {pluralize(int(self._steps), 'model call')} is reached")
        if self._spent >= self._cost or math.isclose(self._spent, self._cost):
            raise UsedUp("cost", f"the limit of ${self._cost:g} is reached")
        self._flying.add(flight := asyncio.get_running_loop().create_future())
        try:
            yield
        finally:
            self._flying.remove(flight)
            flight.set_result(None)

    def _has_room(self) -> bool:
        flying = len(self._flying)
        priced = self.calls > 0 or not self.needs_prices
        return priced and self.calls + flying < self._steps and self._spent + flying * self._dearest < self._cost

    def charge(self, call: ModelCallInfo, guess: float | None) -> None:
        """A reply with no token counts is not free."""
        if call.usage.calls:
            usd = max(self._dearest, guess or 0) if call.cost.usd is None else call.cost.usd
            self.calls += 1
            self._spent += usd
            self._dearest = max(self._dearest, usd)
