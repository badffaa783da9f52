"""A frozen clock for the code under test, and the real time for ours."""

from collections.abc import Iterator
from contextlib import contextmanager
from datetime import UTC, date, datetime
from time import monotonic, time

from trialkit.errors import UsageError

_real_offset: float | None = None
"""While the clock is frozen: the real time less the monotonic clock, which goes on."""


def now() -> float:
    """Seconds since the epoch, even while a trial has frozen the clock."""
    before, seconds, after = _real_offset, time(), _real_offset  # Another thread may freeze or thaw it meanwhile.
    offset = after if before is None else before
    return seconds if offset is None else offset + monotonic()


def moment(clock: object) -> datetime:
    """What `clock=` names, in UTC unless it has a named zone, so that the machine's own zone plays no part."""
    from zoneinfo import ZoneInfo

    try:
        when = datetime.fromisoformat(clock.isoformat() if isinstance(clock, date) else str(clock).strip())
    except ValueError:
        raise UsageError(f'clock is {clock!r}: give a datetime, or ISO text such as "2026-03-01T09:00:00Z"') from None
    if isinstance(clock, datetime) and isinstance(clock.tzinfo, ZoneInfo):
        return clock
    return when.astimezone(UTC) if when.tzinfo else when.replace(tzinfo=UTC)


@contextmanager
def frozen(clock: date | str) -> Iterator[None]:
    """Stop the wall clock of the whole process. Sleeps and timeouts use the monotonic one, and still pass."""
    import time_machine

    global _real_offset
    outer, _real_offset = _real_offset, now() - monotonic()
    try:
        with time_machine.travel(moment(clock), tick=False):
            yield
    finally:
        _real_offset = outer
