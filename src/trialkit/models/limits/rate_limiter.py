"""Decides when each model call of a run may start: the budget, stated limits, and limits learnt from refusals."""

import asyncio
import math
from collections import deque
from time import monotonic

from trialkit.config.model_aliases import RateLimits
from trialkit.models.limits.spending import Charge, Spending, SpendingLog
from trialkit.tracing.host import CallReport, CallRequest, Ticket

_LATELY = 2.0  # Seconds.
_HEADROOM = 1.3


class _Closure:
    """A refusal that says when to come back closes the gate until then: most limits hold for all of a client's calls.

    Three calls go through during the 1st, 2nd, 4th, 8th... closure. If one is answered, the gate never closes again.
    """

    def __init__(self) -> None:
        self.next_call = 0.0
        self._until = self._stride = 0.0
        self._count = 0
        self._probes: set[Ticket] = set()
        self._needless = False

    def take(self, ticket: Ticket, now: float) -> None:
        if now < self._until:
            self._probes.add(ticket)
            self.next_call = now + self._stride if now + 1.5 * self._stride < self._until else self._until

    def learn(self, ticket: Ticket, outcome: CallReport) -> None:
        if ticket in self._probes:
            self._probes.remove(ticket)
            if outcome.seconds is not None:
                self._needless, self._until, self.next_call = True, 0, 0
        elif outcome.throttled and outcome.pause and not self._needless and (now := monotonic()) >= self._until:
            self._count += 1
            self._until, self._stride = now + outcome.pause, outcome.pause / (4 if self._count.bit_count() == 1 else 1)
            self.next_call = now + self._stride


class _Gate:
    """One model at one host."""

    def __init__(self) -> None:
        self.waiting: dict[Ticket, tuple[CallRequest, asyncio.Future[str | None]]] = {}
        self.limits = RateLimits()
        self.flying = 0
        self.window = math.inf
        """Calls in flight that the provider seems to take."""
        self.next_request = self.next_token = 0.0
        self.closure = _Closure()
        self.latency = 0.0
        self.answered: deque[float] = deque()
        """When the latest calls were answered."""
        self.successes = 0
        self.dearest: float | None = None
        self.timer: asyncio.TimerHandle | None = None

    def full(self) -> bool:
        return self.flying + 1 > min(self.window, self.limits.concurrency or math.inf)

    def take(self, ask: CallRequest, now: float) -> None:
        """Calls are spaced evenly: providers enforce a minute's limit over shorter spans too."""
        self.flying += 1
        self.next_request = max(self.next_request, now) + 60 / (self.limits.requests_per_minute or math.inf)
        self.next_token = max(self.next_token, now)
        self.spend_tokens(ask.tokens)

    def spend_tokens(self, tokens: int) -> None:
        self.next_token += tokens * 60 / (self.limits.tokens_per_minute or math.inf)

    def _served(self) -> float:
        """The calls that the provider has lately kept in flight. Refusals come in bursts, which say less than this."""
        span = max(_LATELY, self.latency)
        while self.answered and self.answered[0] < monotonic() - span:
            self.answered.popleft()
        return len(self.answered) / span * self.latency

    def learn(self, outcome: CallReport, trials: int) -> None:
        """The steps balance where one try in six is refused, which keeps a limit full. Halving leaves it half empty."""
        if outcome.throttled:
            window = max(self.flying, trials) if self.window == math.inf else self.window
            self.window = max(1, window - 0.5, min(window, self._served() * _HEADROOM))
        elif outcome.seconds is not None:
            self.successes += 1
            self.answered.append(monotonic())
            self._served()
            self.window += max(0.1, 0.5 / self.window)
            self.latency += (outcome.seconds - self.latency) / min(self.successes, 10)
        if outcome.pause and not outcome.throttled:
            self.next_request = max(self.next_request, monotonic() + outcome.pause)


class RateLimiter:
    """A call in flight holds back what it may cost, so that calls start one by one as the budget runs out."""

    def __init__(self, budget: float | None, earlier: Spending, trials: int, log: SpendingLog | None = None) -> None:
        """`earlier` is what the budget has already been charged, and `trials` is how many run at once."""
        self._budget = budget
        self._spent = earlier.usd
        self._earlier_costs = earlier.highest_costs
        self._log = log
        self._trials = trials
        self._gates: dict[str, _Gate] = {}
        self._flying: dict[Ticket, CallRequest] = {}
        self._cannot_keep_budget: str | None = None
        """Why the spending can no longer be tracked, if it cannot."""

    async def admit(self, ticket: Ticket, ask: CallRequest) -> str | None:
        gate = self._gate(ask.gate)
        if ask.limits != RateLimits():
            gate.limits = ask.limits
        turn: asyncio.Future[str | None] = asyncio.get_running_loop().create_future()
        gate.waiting = gate.waiting if ask.patient else {ticket: (ask, turn)} | gate.waiting
        gate.waiting[ticket] = ask, turn
        self._advance(gate)
        return await turn

    def settle(self, ticket: Ticket, outcome: CallReport) -> int:
        """A call that was never admitted still teaches its gate: none asks until one has been refused."""
        gate = self._gate(outcome.gate)
        gate.learn(outcome, self._trials)
        gate.closure.learn(ticket, outcome)
        if ask := self._flying.pop(ticket, None):
            gate.spend_tokens(outcome.tokens - ask.tokens)
            self._charge(ticket, gate, ask, outcome)
            # A refusal comes back at once. Were its place free at once, fewer places would not mean fewer requests.
            if outcome.throttled and gate.latency:
                asyncio.get_running_loop().call_later(min(gate.latency, 1), self._vacate, gate)
            else:
                self._vacate(gate)
        return gate.successes

    def release(self, ticket: Ticket) -> None:
        """A call that is given up in flight may still be billed, so it is charged what it held back."""
        if ask := self._flying.get(ticket):
            self.settle(ticket, CallReport(ask.gate, tokens=ask.tokens, usd=None))
        for gate in self._gates.values():
            if (waiter := gate.waiting.pop(ticket, None)) and not waiter[1].done():
                waiter[1].set_result("the call was given up")

    def forget(self, trial: str) -> None:
        waiting = [ticket for gate in self._gates.values() for ticket in gate.waiting if ticket.trial == trial]
        for ticket in waiting + [ticket for ticket in self._flying if ticket.trial == trial]:
            self.release(ticket)

    def _gate(self, name: str) -> _Gate:
        if name not in self._gates:
            self._gates[name] = _Gate()
            self._gates[name].dearest = self._earlier_costs.get(name)
        return self._gates[name]

    def _charge(self, ticket: Ticket, gate: _Gate, ask: CallRequest, outcome: CallReport) -> None:
        answered = outcome.seconds is not None
        usd = self._estimate(ask) if outcome.usd is None else outcome.usd
        exact = answered and outcome.usd is not None
        if usd is not None:
            self._spent += usd
            if exact:
                gate.dearest = max(gate.dearest or 0, usd)
        elif answered:
            self._cannot_keep_budget = unpriced(ask.gate.partition(" ")[2])
        self._record(Charge(ticket.id, ask.gate, usd, exact=exact))

    def _record(self, charge: Charge) -> bool:
        """Log a charge, so that a resume counts it. Returns False if it could not be written."""
        if self._log is None:
            return True
        try:
            self._log.append(charge)
        except OSError as error:
            self._cannot_keep_budget = (
                f"--budget cannot be kept, because {self._log.path} cannot be written: {error.strerror}. "
                "Fix that, then resume the run"
            )
            return False
        return True

    def _estimate(self, ask: CallRequest) -> float | None:
        """What a call is expected to cost, if anything is known of its price."""
        dearest = self._gates[ask.gate].dearest
        return ask.usd if dearest is None else dearest

    def _held(self, ask: CallRequest) -> float:
        estimate = self._estimate(ask)
        return math.inf if estimate is None else estimate

    def _vacate(self, gate: _Gate) -> None:
        gate.flying -= 1
        for each in [gate] if self._budget is None else self._gates.values():
            self._advance(each)

    def _advance(self, gate: _Gate) -> None:
        if gate.timer:
            gate.timer.cancel()
        while gate.waiting:
            ticket, (ask, turn) = next(iter(gate.waiting.items()))
            if not (refusal := self._refusal()) and not turn.done():
                if ask.patient and (gate.full() or self._all_held()):
                    return
                if (wait := max(gate.next_request, gate.next_token, gate.closure.next_call) - (now := monotonic())) > 0:
                    gate.timer = asyncio.get_running_loop().call_later(wait, self._advance, gate)
                    return
                if not self._record(Charge(ticket.id, ask.gate, self._estimate(ask), in_flight=True)):
                    continue  # The next turn of the loop refuses the call.
                gate.take(ask, now)
                gate.closure.take(ticket, now)
                self._flying[ticket] = ask
            del gate.waiting[ticket]
            if not turn.done():
                turn.set_result(refusal)

    def _all_held(self) -> bool:
        return self._budget is not None and self._spent + sum(map(self._held, self._flying.values())) >= self._budget

    def _refusal(self) -> str | None:
        if self._budget is None:
            return None
        if round(self._spent, 12) >= self._budget:
            return f"the budget of ${self._budget:g} is spent (${self._spent:.6g}): resume with a larger --budget"
        return self._cannot_keep_budget


def unpriced(model: str, limit: str = "--budget") -> str:
    return (
        f'{limit} cannot be kept, because the price of "{model}" is not known. Set it in the config, in dollars for a '
        f'million tokens: under [models.NAME], model = "PROVIDER/{model}" and prices = {{input = 1.0, output = 4.0}}'
    )
