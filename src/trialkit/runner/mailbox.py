"""Hands items from any thread to an event loop."""

import asyncio
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from contextvars import Context
from typing import Generic, TypeVar

T = TypeVar("T")


class Mailbox(Generic[T]):
    """Wakes the loop once for a burst of items, where `call_soon_threadsafe` would wake it for each."""

    def __init__(self, handle: Callable[[T], object]) -> None:
        self._loop = asyncio.get_running_loop()
        self._handle = handle
        self._items: deque[T] = deque()
        self._woken = False
        self._context = Context()  # Not that of whichever trial happens to wake it.

    def put(self, item: T) -> None:
        self._items.append(item)
        if not self._woken:
            self._woken = True
            with suppress(RuntimeError):  # An abandoned thread may outlive the loop.
                self._loop.call_soon_threadsafe(self.drain, context=self._context)

    def drain(self) -> None:
        self._woken = False
        while self._items:
            self._handle(self._items.popleft())
