"""Decides whether a failed model call is sent again, and after how long."""

from random import Random

from trialkit.models.provider_errors import ProviderError
from trialkit.values.retrying import calculate_backoff

RETRIES = 3
RATE_LIMIT_RETRIES = 6
"""Counted since any call to the same model last succeeded."""
MAX_ATTEMPTS = 100
"""This ends a call that is always rate-limited while others succeed."""

_jitter = Random()  # The app may have seeded the shared generator, whose sequence must not be disturbed.


class RetryPolicy:
    """Counts the failures of one call."""

    def __init__(self, max_retries: int | None) -> None:
        """`max_retries` is the config's limit for this model, if it sets one."""
        self._max_retries = max_retries
        self._failures = 0
        self._successful_calls = 0

    def choose_delay(self, failure: ProviderError, successful_calls: int) -> float | None:
        """Count a failure, and return the seconds to wait before the next attempt, or None to give up.

        `successful_calls` is how many of the run's calls to this model have succeeded so far.
        """
        if not failure.is_retryable:
            return None

        # While other calls succeed, a rate limit means only that the provider is busy. So the count starts again.
        is_rate_limited = failure.kind == "throttled"
        if is_rate_limited and successful_calls > self._successful_calls:
            self._failures = 0
        self._successful_calls = successful_calls
        self._failures += 1

        max_retries = self._max_retries
        if max_retries is None:
            max_retries = RATE_LIMIT_RETRIES if is_rate_limited else RETRIES
        if self._failures > max_retries:
            return None

        delay = calculate_backoff(self._failures) if failure.wait is None else failure.wait
        # Jitter keeps calls that failed together from coming back together. It never shortens the provider's wait.
        return delay * _jitter.uniform(1, 1.1)
