"""How fast calls to one model may start: by the limits in the config, and by those learnt from the provider."""

import math
from collections import deque
from time import monotonic

from trialkit.config.model_aliases import RateLimits
from trialkit.tracing.host import CallReport, CallRequest, Ticket

_PROBES_PER_PAUSE = 3
_RECENT_SECONDS = 2.0
_LATENCY_SAMPLES = 10

# The concurrency limit falls by one step for each refusal, and rises by another for each success. These steps balance
# where one attempt in six is refused, which keeps the provider's limit full. Halving would leave it half empty.
_DECREASE_STEP = 0.5
_INCREASE_STEP = 0.1
_HEADROOM = 1.3
"""A refusal does not lower the limit below this multiple of the concurrency that the provider has lately served."""


class Pacer:
    """Says when the next call to one model at one host may start."""

    def __init__(self, trial_concurrency: int) -> None:
        """`trial_concurrency` is how many trials the run has at once."""
        self.limits = RateLimits()
        """The limits in the config."""
        self.in_flight = 0
        self.successes = 0
        self.latency = 0.0
        """A moving average of the seconds that a successful call takes."""

        self._trial_concurrency = trial_concurrency
        self._learnt_concurrency = math.inf
        self._success_times: deque[float] = deque()
        self._pause = _RetryAfterPause()
        # The earliest times at which the limits on requests and on tokens allow another call.
        self._next_request_at = 0.0
        self._next_token_at = 0.0

    @property
    def is_full(self) -> bool:
        """Whether another call must wait for one in flight to end."""
        max_in_flight = min(self._learnt_concurrency, self.limits.concurrency or math.inf)
        return self.in_flight + 1 > max_in_flight

    @property
    def next_start_at(self) -> float:
        """The earliest time, on the monotonic clock, at which another call may start."""
        return max(self._next_request_at, self._next_token_at, self._pause.next_call_at)

    def start_call(self, ticket: Ticket, request: CallRequest, now: float) -> None:
        """Count a call that starts. Calls are spaced evenly: providers enforce a minute's limit over seconds too."""
        self.in_flight += 1
        seconds_per_request = 60 / (self.limits.requests_per_minute or math.inf)
        self._next_request_at = max(self._next_request_at, now) + seconds_per_request
        self._next_token_at = max(self._next_token_at, now)
        self.spend_tokens(request.tokens)
        self._pause.start_call(ticket, now)

    def spend_tokens(self, tokens: int) -> None:
        """Count tokens against the limit for a minute. A negative number corrects an estimate that was too high."""
        self._next_token_at += tokens * 60 / (self.limits.tokens_per_minute or math.inf)

    def learn(self, ticket: Ticket, report: CallReport) -> None:
        """Adjust the pace to how a call ended."""
        if report.throttled:
            self._slow_down()
        elif report.seconds is not None:
            self._speed_up(report.seconds)
        if report.pause and not report.throttled:  # A good reply said that it used the last of the minute's quota.
            self._next_request_at = max(self._next_request_at, monotonic() + report.pause)
        self._pause.learn(ticket, report)

    def _slow_down(self) -> None:
        current = self._learnt_concurrency
        if current == math.inf:
            # Calls do not ask to be admitted until one is refused, so `in_flight` may not count them all.
            current = max(self.in_flight, self._trial_concurrency)
        # Refusals come in bursts, so their number says less about the limit than what the provider has served.
        floor = min(current, self._measure_served_concurrency() * _HEADROOM)
        self._learnt_concurrency = max(1, current - _DECREASE_STEP, floor)

    def _speed_up(self, seconds: float) -> None:
        self.successes += 1
        self._success_times.append(monotonic())
        self._forget_old_successes()
        # A small limit rises faster, so that it recovers quickly.
        self._learnt_concurrency += max(_INCREASE_STEP, _DECREASE_STEP / self._learnt_concurrency)
        self.latency += (seconds - self.latency) / min(self.successes, _LATENCY_SAMPLES)

    def _measure_served_concurrency(self) -> float:
        """Return how many calls the provider has lately served at once: by Little's law, throughput times latency."""
        self._forget_old_successes()
        calls_per_second = len(self._success_times) / self._recent_period
        return calls_per_second * self.latency

    def _forget_old_successes(self) -> None:
        cutoff = monotonic() - self._recent_period
        while self._success_times and self._success_times[0] < cutoff:
            self._success_times.popleft()

    @property
    def _recent_period(self) -> float:
        return max(_RECENT_SECONDS, self.latency)


class _RetryAfterPause:
    """Holds back every call to a model for as long as a refusal's Retry-After header says.

    Most limits apply to all of a client's calls, but some providers mean only the call that they refused. To find out,
    a few probe calls are let through during the 1st, 2nd, 4th, 8th... pause. If one succeeds, we never pause again.
    """

    def __init__(self) -> None:
        self.next_call_at = 0.0
        self._ends_at = 0.0
        self._probe_interval = 0.0
        self._pauses = 0
        self._probes: set[Ticket] = set()
        self._is_disabled = False

    def start_call(self, ticket: Ticket, now: float) -> None:
        """Note that a call starts. During a pause it is a probe."""
        if now >= self._ends_at:
            return
        self._probes.add(ticket)
        # The extra half interval keeps a probe from landing right at the end, where its success would prove nothing.
        has_time_for_another = now + 1.5 * self._probe_interval < self._ends_at
        self.next_call_at = now + self._probe_interval if has_time_for_another else self._ends_at

    def learn(self, ticket: Ticket, report: CallReport) -> None:
        """Start a pause after a refusal, or stop pausing after a probe that succeeded."""
        if ticket in self._probes:
            self._probes.remove(ticket)
            if report.seconds is not None:
                self._is_disabled = True
                self._ends_at = 0.0
                self.next_call_at = 0.0
        elif report.throttled and report.pause and not self._is_disabled:
            self._start_pause(report.pause)

    def _start_pause(self, seconds: float) -> None:
        now = monotonic()
        if now < self._ends_at:
            return
        self._pauses += 1
        is_power_of_two = self._pauses.bit_count() == 1
        probes = _PROBES_PER_PAUSE if is_power_of_two else 0
        self._ends_at = now + seconds
        self._probe_interval = seconds / (probes + 1)
        self.next_call_at = now + self._probe_interval
