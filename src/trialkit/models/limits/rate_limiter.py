"""Decides when each model call of a run may start, given the budget and the rate limits.

Calls to one model at one host share a gate: a first-come, first-served queue with a `Pacer`. All gates share the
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
class _Gate:
    """The calls that are waiting for one model at one host."""

    pacer: Pacer
    queue: dict[Ticket, _Waiter] = field(default_factory=dict)
    timer: asyncio.TimerHandle | None = None
    """Wakes the queue when its first call is waiting only for time to pass."""


class RateLimiter:
    """Admits a run's model calls. Each admitted call must be ended with `settle` or `release`."""

    def __init__(self, budget: float | None, earlier: Spending, trials: int, log: SpendingLog | None = None) -> None:
        """`earlier` is what the budget has already been charged, and `trials` is how many run at once."""
        self._budget = Budget(budget, earlier, log)
        self._trial_concurrency = trials
        self._gates: dict[str, _Gate] = {}
        self._in_flight: dict[Ticket, CallRequest] = {}

    async def admit(self, ticket: Ticket, request: CallRequest) -> str | None:
        """Wait until the call may start and return None, or return why it never can."""
        gate = self._get_gate(request.gate)
        if request.limits != RateLimits():
            gate.pacer.limits = request.limits

        waiter = _Waiter(request, asyncio.get_running_loop().create_future())
        if request.patient:
            gate.queue[ticket] = waiter
        else:  # The calls ahead of it may be waiting for it, so it goes first.
            gate.queue = {ticket: waiter} | gate.queue
        self._advance_queue(gate)
        return await waiter.decision

    def settle(self, ticket: Ticket, report: CallReport) -> int:
        """End a call, and return how many calls have succeeded at its gate.

        The pacer also learns from a call that never asked to be admitted, since none asks until one has been refused.
        """
        gate = self._get_gate(report.gate)
        gate.pacer.learn(ticket, report)

        request = self._in_flight.pop(ticket, None)
        if request is not None:
            gate.pacer.spend_tokens(report.tokens - request.tokens)
            self._budget.charge(ticket, request, report)
            if report.throttled and gate.pacer.latency:
                # A refusal comes back at once. If its place were free at once too, a lower concurrency would not mean
                # fewer requests. So the place is held for about as long as a successful call takes.
                delay = min(gate.pacer.latency, _MAX_REFUSAL_HOLD_SECONDS)
                asyncio.get_running_loop().call_later(delay, self._free_place, gate)
            else:
                self._free_place(gate)
        return gate.pacer.successes

    def release(self, ticket: Ticket) -> None:
        """Give up a call. One that is in flight may still be billed, so it is charged its estimate."""
        request = self._in_flight.get(ticket)
        if request is not None:
            self.settle(ticket, CallReport(request.gate, tokens=request.tokens, usd=None))
        for gate in self._gates.values():
            waiter = gate.queue.pop(ticket, None)
            if waiter is not None and not waiter.decision.done():
                waiter.decision.set_result("the call was given up")

    def forget(self, trial: str) -> None:
        """Give up every call of a trial that has ended."""
        # Waiting calls go first, or releasing a call in flight could start one of them.
        tickets: list[Ticket] = []
        for gate in self._gates.values():
            tickets.extend(gate.queue)
        tickets.extend(self._in_flight)
        for ticket in tickets:
            if ticket.trial == trial:
                self.release(ticket)

    def _get_gate(self, name: str) -> _Gate:
        if name not in self._gates:
            self._gates[name] = _Gate(Pacer(self._trial_concurrency))
        return self._gates[name]

    def _free_place(self, gate: _Gate) -> None:
        gate.pacer.in_flight -= 1
        if self._budget.limit is None:
            self._advance_queue(gate)
            return
        # The call's reservation is free too, and calls at any gate may be waiting for that.
        for any_gate in self._gates.values():
            self._advance_queue(any_gate)

    def _advance_queue(self, gate: _Gate) -> None:
        """Start or refuse calls from the front of the queue, until one has to wait."""
        if gate.timer:
            gate.timer.cancel()
        while gate.queue:
            ticket, waiter = next(iter(gate.queue.items()))
            if waiter.decision.done():  # Its wait was cancelled.
                del gate.queue[ticket]
                continue

            refusal = self._budget.find_refusal()
            if refusal is None:
                if self._must_wait(gate, waiter.request):
                    return
                if not self._budget.log_start(ticket, waiter.request):
                    continue  # The budget can no longer be tracked, so the next turn of the loop refuses the call.
                gate.pacer.start_call(ticket, waiter.request, monotonic())
                self._in_flight[ticket] = waiter.request
            del gate.queue[ticket]
            waiter.decision.set_result(refusal)

    def _must_wait(self, gate: _Gate, request: CallRequest) -> bool:
        """Whether a call cannot start yet. If so, the end of another call or the gate's timer will wake the queue."""
        if request.patient and (gate.pacer.is_full or self._budget.is_fully_reserved(self._in_flight.values())):
            return True
        delay = gate.pacer.next_start_at - monotonic()
        if delay > 0:
            gate.timer = asyncio.get_running_loop().call_later(delay, self._advance_queue, gate)
            return True
        return False
