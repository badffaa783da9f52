"""Passes items from any thread to an event loop."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from typing import Generic, TypeVar

T = TypeVar("T")


class Mailbox(Generic[T]):
    """Calls `handle` with each item, in order, on the event loop where the mailbox was created.

    It wakes the loop once for a burst of items, where `call_soon_threadsafe` would wake it for each.
    """

    def __init__(self, handle: Callable[[T], object]) -> None:
        self._loop = asyncio.get_running_loop()
        self._handle = handle
        self._items: deque[T] = deque()
        self._drain_scheduled = False
        self._context = Context()  # Otherwise `handle` would run in the context of whichever trial woke the loop.

    def put(self, item: T) -> None:
        self._items.append(item)
        if not self._drain_scheduled:
            self._drain_scheduled = True
            with suppress(RuntimeError):  # An abandoned thread may outlive the loop.
                self._loop.call_soon_threadsafe(self.drain, context=self._context)

    def drain(self) -> None:
        """Handle all the items that are waiting. Call this only on the loop."""
        # No lock is needed, because the flag is cleared first. An item that is put later schedules another drain.
        self._drain_scheduled = False
        while self._items:
            self._handle(self._items.popleft())
