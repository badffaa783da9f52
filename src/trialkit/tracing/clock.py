"""Freezes the wall clock for the code under test, while trialkit itself goes on reading the real time."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, date, datetime
from time import monotonic, time

from trialkit.errors import UsageError

_real_offset: float | None = None
"""While the wall clock is frozen, the real time minus the monotonic clock, which keeps running. Otherwise None."""


def now() -> float:
    """Return the real seconds since the epoch, even while a trial has frozen the clock."""
    # Another thread may freeze or unfreeze the clock at any moment. `time()` can be trusted only if the clock was
    # running both before and after it was read.
    offset = _real_offset
    seconds = time()
    if offset is None:
        offset = _real_offset
    if offset is None:
        return seconds
    return offset + monotonic()


def parse_clock(clock: object) -> datetime:
    """Parse an eval's `clock=` option. The result is in UTC unless it has a named zone, whatever the machine's zone."""
    from zoneinfo import ZoneInfo

    text = clock.isoformat() if isinstance(clock, date) else str(clock).strip()
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        raise UsageError(f'clock is {clock!r}: give a datetime, or ISO text such as "2026-03-01T09:00:00Z"') from None
    if isinstance(clock, datetime) and isinstance(clock.tzinfo, ZoneInfo):
        return clock
    if parsed.tzinfo is None:
        return parsed.replace(tzinfo=UTC)
    return parsed.astimezone(UTC)


@contextmanager
def frozen(clock: date | str) -> Iterator[None]:
    """Stop the wall clock of the whole process. Sleeps and timeouts use the monotonic clock, so they still work."""
    import time_machine

    global _real_offset
    outer_offset = _real_offset
    _real_offset = now() - monotonic()
    try:
        with time_machine.travel(parse_clock(clock), tick=False):
            yield
    finally:
        _real_offset = outer_offset
