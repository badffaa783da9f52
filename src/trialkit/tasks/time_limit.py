"""An agent's time limit, which does not count the time that trialkit makes the agent wait."""

import asyncio
import math
from collections.abc import Awaitable, Callable
from time import monotonic

from trialkit.tracing.state import current_step

_MIN_SLEEP_SECONDS = 0.02


def agent_clock() -> float:
    """Return the seconds on a clock that stops while trialkit makes the trial wait, for example for a rate limit."""
    step = current_step()
    return step.elapsed() if step else monotonic()


async def run_with_time_limit(work: Callable[[], Awaitable[object]], seconds: float) -> bool:
    """Await `work()`, and cancel it after `seconds` on the agent's clock (0: never). Return whether it timed out."""
    deadline = agent_clock() + (seconds or math.inf)
    timeout = asyncio.timeout(None)

    async def expire_at_deadline() -> None:
        # The clock may have stopped during a sleep, so it is read again after each one.
        while (remaining := deadline - agent_clock()) > 0:
            await asyncio.sleep(max(remaining, _MIN_SLEEP_SECONDS))
        timeout.reschedule(0)

    timer = asyncio.create_task(expire_at_deadline())
    try:
        async with timeout:
            await work()
    except TimeoutError:
        if not timeout.expired():
            raise  # The work itself raised this error.
    finally:
        timer.cancel()
    return timeout.expired()
