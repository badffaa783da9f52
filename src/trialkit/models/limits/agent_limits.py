"""Limits on how many model calls one agent may make, and on their tokens and cost."""

import asyncio
import math
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Literal

from trialkit.errors import UsageError
from trialkit.models.caller import Caller
from trialkit.records.spans import ModelCallInfo
from trialkit.values.text import pluralize

Limit = Literal["steps", "cost", "tokens"]

NO_TOKEN_COUNTS = "gave no token counts, so a limit on tokens cannot be kept: limit the steps instead"


class LimitReached(Exception):
    """An agent has reached one of its limits."""

    def __init__(self, limit: Limit, message: str) -> None:
        super().__init__(message)
        self.limit = limit


class AgentLimits:
    """Counts one agent's calls, tokens and dollars against its limits. Use it from one event loop only.

    Unlike the run's budget, this counts a replayed call at its original cost, so a replay stops at the same place.
    """

    def __init__(self, steps: int | None = None, cost: float | None = None, tokens: int | None = None) -> None:
        """`steps` counts model calls, `cost` US dollars, and `tokens` input and output. A bad one is a UsageError."""
        if not _is_valid_limit(steps, (int,)):
            raise UsageError(f"a limit on steps is a whole number from 0 up, not {steps!r}")
        if not _is_valid_limit(cost, (int, float)):
            raise UsageError(f"a limit on cost is a number from 0 up, not {cost!r}")
        if not _is_valid_limit(tokens, (int,)):
            raise UsageError(f"a limit on tokens is a whole number from 0 up, not {tokens!r}")
        self.needs_prices = cost is not None
        self.calls = 0
        """How many calls have been answered."""
        self._max_steps = math.inf if steps is None else steps
        self._max_cost = math.inf if cost is None else cost
        self._max_tokens = math.inf if tokens is None else tokens
        self._tokens = 0
        self._most_tokens = 0
        self._uncounted_model: str | None = None  # A model that has answered without token counts.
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
        if self._tokens >= self._max_tokens:
            raise LimitReached("tokens", f"the limit of {self._max_tokens:,} tokens is reached")
        if self._uncounted_model is not None and self._max_tokens < math.inf:
            Caller().halt(f"{self._uncounted_model} {NO_TOKEN_COUNTS}", is_usage_error=True)

        call_ended: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._in_flight.add(call_ended)
        try:
            yield
        finally:
            self._in_flight.remove(call_ended)
            call_ended.set_result(None)

    def _has_room(self) -> bool:
        """Whether something will be left even if each call in flight uses as much as the largest so far."""
        if self.calls == 0 and (self.needs_prices or self._max_tokens < math.inf):
            return False  # Until one call has ended, there is nothing to go by.
        in_flight = len(self._in_flight)
        if self._tokens + in_flight * self._most_tokens >= self._max_tokens:
            return False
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

        tokens = call.usage.input_tokens + call.usage.output_tokens
        if not call.has_token_counts:
            if call.finish_reason:
                self._uncounted_model = call.model
            tokens = self._most_tokens  # A stream that the program stopped reading is not free either.
        self._tokens += tokens
        self._most_tokens = max(self._most_tokens, tokens)


def _is_valid_limit(value: float | None, types: tuple[type, ...]) -> bool:
    if value is None:
        return True
    if isinstance(value, bool) or not isinstance(value, types):
        return False
    return value >= 0
