"""Decides when each model call of a run may start, given the budget and the rate limits.

Calls to one model at one host share a first-come, first-served queue, which has a `Pacer`. All queues share the
`Budget`. Everything here runs on the host's event loop, so it needs no locks.
"""

import asyncio
from dataclasses import dataclass, field
from time import monotonic
from typing import NamedTuple

from trialkit.config.model_aliases import RateLimits
from trialkit.models.limits.budget import Budget
from trialkit.models.limits.pacing import Pacer
from trialkit.models.limits.spending import Spending, SpendingLog
from trialkit.tracing.host import CallReport, CallRequest, Ticket

_MAX_REFUSAL_HOLD_SECONDS = 1


class _Waiter(NamedTuple):
    """A call that is waiting to start."""

    request: CallRequest
    decision: asyncio.Future[str | None]
    """Set to None when the call may start, or to the reason why it never can."""


@dataclass
class _ModelQueue:
    """The calls that are waiting for one model at one host."""

    pacer: Pacer
    waiters: dict[Ticket, _Waiter] = field(default_factory=dict)
    timer: asyncio.TimerHandle | None = None
    """Wakes the queue when its first call is waiting only for time to pass."""


class RateLimiter:
    """Admits a run's model calls. Each admitted call must be ended with `settle` or `release`."""

    def __init__(self, budget: float | None, earlier: Spending, trials: int, log: SpendingLog | None = None) -> None:
        """`earlier` is what the budget has already been charged, and `trials` is how many run at once."""
        self._budget = Budget(budget, earlier, log)
        self._trial_concurrency = trials
        self._queues: dict[str, _ModelQueue] = {}
        self._in_flight: dict[Ticket, CallRequest] = {}

    async def admit(self, ticket: Ticket, request: CallRequest) -> str | None:
        """Wait until the call may start and return None, or return why it never can."""
        queue = self._get_queue(request.limit_key)
        if request.limits != RateLimits():
            queue.pacer.limits = request.limits

        waiter = _Waiter(request, asyncio.get_running_loop().create_future())
        if request.may_wait:
            queue.waiters[ticket] = waiter
        else:
            # Waiting for other calls could deadlock, as when a sync call blocks the event loop that they need.
            # So it goes first, and ignores the limit on concurrency and the budget's reservations. It still keeps to
            # the rate limit.
            queue.waiters = {ticket: waiter} | queue.waiters
        self._advance_queue(queue)
        return await waiter.decision

    def settle(self, ticket: Ticket, report: CallReport) -> int:
        """End a call, and return how many calls have succeeded with its `limit_key`.

        With no budget and no stated rate limit, callers skip `admit` until the provider has throttled one of them. They
        still call this, so that the pacer learns from them.
        """
        queue = self._get_queue(report.limit_key)
        queue.pacer.learn(ticket, report)

        request = self._in_flight.pop(ticket, None)
        if request is not None:
            queue.pacer.spend_tokens(report.tokens - request.tokens)
            self._budget.charge(ticket, request, report)
            if report.throttled and queue.pacer.latency:
                # A 429 comes back at once. If its place were free at once too, a lower concurrency would not mean
                # fewer requests. So the place is held for about as long as a successful call takes.
                delay = min(queue.pacer.latency, _MAX_REFUSAL_HOLD_SECONDS)
                asyncio.get_running_loop().call_later(delay, self._free_place, queue)
            else:
                self._free_place(queue)
        return queue.pacer.successes

    def release(self, ticket: Ticket) -> None:
        """Give up a call. One that is in flight may still be billed, so it is charged its estimate."""
        request = self._in_flight.get(ticket)
        if request is not None:
            self.settle(ticket, CallReport(request.limit_key, tokens=request.tokens, usd=None))
        for queue in self._queues.values():
            waiter = queue.waiters.pop(ticket, None)
            if waiter is not None and not waiter.decision.done():
                waiter.decision.set_result("the call was given up")

    def forget(self, trial: str) -> None:
        """Give up every call of a trial that has ended."""
        # Waiting calls go first, or releasing a call in flight could start one of them.
        tickets: list[Ticket] = []
        for queue in self._queues.values():
            tickets.extend(queue.waiters)
        tickets.extend(self._in_flight)
        for ticket in tickets:
            if ticket.trial == trial:
                self.release(ticket)

    def _get_queue(self, limit_key: str) -> _ModelQueue:
        if limit_key not in self._queues:
            self._queues[limit_key] = _ModelQueue(Pacer(self._trial_concurrency))
        return self._queues[limit_key]

    def _free_place(self, queue: _ModelQueue) -> None:
        queue.pacer.in_flight -= 1
        if self._budget.limit is None:
            self._advance_queue(queue)
            return
        # The call's reservation is free too, and calls in any queue may be waiting for that.
        for any_queue in self._queues.values():
            self._advance_queue(any_queue)

    def _advance_queue(self, queue: _ModelQueue) -> None:
        """Start or refuse calls from the front of the queue, until one has to wait."""
        if queue.timer:
            queue.timer.cancel()
        while queue.waiters:
            ticket, waiter = next(iter(queue.waiters.items()))
            if waiter.decision.done():  # Its wait was cancelled.
                del queue.waiters[ticket]
                continue

            refusal = self._budget.find_refusal()
            if refusal is None:
                if self._must_wait(queue, waiter.request):
                    return
                if not self._budget.log_start(ticket, waiter.request):
                    continue  # The budget can no longer be tracked, so the next turn of the loop refuses the call.
                queue.pacer.start_call(ticket, waiter.request, monotonic())
                self._in_flight[ticket] = waiter.request
            del queue.waiters[ticket]
            waiter.decision.set_result(refusal)

    def _must_wait(self, queue: _ModelQueue, request: CallRequest) -> bool:
        """Whether a call cannot start yet. If so, the end of another call or a timer will wake the queue."""
        if request.may_wait and (queue.pacer.is_full or self._budget.is_fully_reserved(self._in_flight.values())):
            return True
        delay = queue.pacer.next_start_at - monotonic()
        if delay > 0:
            queue.timer = asyncio.get_running_loop().call_later(delay, self._advance_queue, queue)
            return True
        return False
