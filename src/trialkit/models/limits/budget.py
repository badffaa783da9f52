"""A run's `--budget`: what has been spent, and what is reserved for the calls in flight."""

import math
from collections.abc import Iterable

from trialkit.models.limits.spending import Charge, Spending, SpendingLog
from trialkit.tracing.host import CallReport, CallRequest, Ticket


class Budget:
    """Counts the dollars that a run's model calls cost.

    A call's cost is known only when it ends, so each call in flight reserves an estimate. As the money runs out, calls
    therefore start one at a time, and the run overspends by about one call.
    """

    def __init__(self, limit: float | None, earlier: Spending, log: SpendingLog | None) -> None:
        """`limit` is in US dollars, or None for no limit. `earlier` was spent before, as when a run is resumed."""
        self.limit = limit
        self._spent = earlier.usd
        self._highest_costs = dict(earlier.highest_costs)
        self._log = log
        self._tracking_problem: str | None = None
        """Why the spending can no longer be tracked, if it cannot."""

    def find_refusal(self) -> str | None:
        """Return why no more calls may start, or None if they may."""
        if self.limit is None:
            return None
        if round(self._spent, 12) >= self.limit:  # Rounded, because a sum of floats may fall just short.
            return f"the budget of ${self.limit:g} is spent (${self._spent:.6g}): resume with a larger --budget"
        return self._tracking_problem

    def is_fully_reserved(self, in_flight: Iterable[CallRequest]) -> bool:
        """Whether the calls in flight may use up what is left. One with no estimate reserves all of it."""
        if self.limit is None:
            return False
        reserved = 0.0
        for request in in_flight:
            estimate = self._estimate_cost(request)
            reserved += math.inf if estimate is None else estimate
        return self._spent + reserved >= self.limit

    def log_start(self, ticket: Ticket, request: CallRequest) -> bool:
        """Log a call before it is sent, so that it counts even if the run is killed. Returns False if that failed."""
        return self._append_to_log(Charge(ticket.id, request.limit_key, self._estimate_cost(request), in_flight=True))

    def charge(self, ticket: Ticket, request: CallRequest, report: CallReport) -> None:
        """Charge a call that has ended: its cost if that is known, and otherwise its estimate."""
        succeeded = report.seconds is not None
        is_exact = succeeded and report.usd is not None
        usd = self._estimate_cost(request) if report.usd is None else report.usd

        if usd is not None:
            self._spent += usd
            if is_exact:
                self._highest_costs[request.limit_key] = max(self._highest_costs.get(request.limit_key, 0.0), usd)
        elif succeeded:
            _, _, model = request.limit_key.partition(" ")
            self._tracking_problem = describe_missing_price(model)
        self._append_to_log(Charge(ticket.id, request.limit_key, usd, exact=is_exact))

    def _estimate_cost(self, request: CallRequest) -> float | None:
        """Return the highest cost of a call to this model so far or, before the first, the call's own estimate."""
        return self._highest_costs.get(request.limit_key, request.usd)

    def _append_to_log(self, charge: Charge) -> bool:
        if self._log is None:
            return True
        try:
            self._log.append(charge)
        except OSError as error:
            self._tracking_problem = (
                f"--budget cannot be kept, because {self._log.path} cannot be written: {error.strerror}. "
                "Fix that, then resume the run"
            )
            return False
        return True


def describe_missing_price(model: str, limit: str = "--budget") -> str:
    """Return the message for a cost limit that cannot be kept because a model has no known price."""
    return (
        f'{limit} cannot be kept, because the price of "{model}" is not known. Set it in the config, in dollars for a '
        f'million tokens: under [models.NAME], model = "PROVIDER/{model}" and prices = {{input = 1.0, output = 4.0}}'
    )
