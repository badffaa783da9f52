"""The retry loop for everything that trialkit sends over the network."""

import asyncio
from collections.abc import Awaitable, Callable
from itertools import count
from typing import Generic, NamedTuple, TypeVar

T = TypeVar("T")

FIRST_BACKOFF_SECONDS = 0.5
MAX_BACKOFF_SECONDS = 30.0


class Attempt(NamedTuple, Generic[T]):
    """The result of one attempt, and whether to make another."""

    result: T
    retry_in: float | None = None
    """The seconds to wait before the next attempt. None if the result is final."""


async def retry(
    attempt: Callable[[int], Awaitable[Attempt[T]]],
    max_attempts: int,
    sleep: Callable[[float], Awaitable[None]] = asyncio.sleep,
) -> T:
    """Call `attempt(1)`, `attempt(2)` and so on, and return the first final result, or else the last result.

    An exception is not retried: it ends the loop.
    """
    for number in count(1):
        result, retry_in = await attempt(number)
        if retry_in is None or number >= max_attempts:
            break
        await sleep(retry_in)
    return result


def calculate_backoff(failures: int) -> float:
    """Return the seconds to wait after this many failures in a row. The wait doubles each time, up to a maximum."""
    return min(FIRST_BACKOFF_SECONDS * 2.0 ** (failures - 1), MAX_BACKOFF_SECONDS)
