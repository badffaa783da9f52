"""Converting values that many formats have, such as timestamps, errors and costs, into trialkit's types."""

from datetime import UTC, datetime

from trialkit.records.failures import Failure
from trialkit.records.usage import Cost


def parse_timestamp(text: str | None) -> float:
    """Return an ISO 8601 time as seconds since the epoch, or 0 if there is none. With no time zone, it is UTC."""
    if not text:
        return 0.0
    moment = datetime.fromisoformat(text)
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=UTC)
    return moment.timestamp()


def make_failure(message: str, traceback: str = "") -> Failure:
    """Return another tool's error as an error of the system under test."""
    return Failure("system", "Error", message, traceback=traceback)


def make_cost(usd: float | None) -> Cost:
    """Return a cost that another tool recorded. It counts as an estimate, and None means that it is unknown."""
    if usd is None:
        return Cost()
    return Cost(usd, "estimated")
