"""Stopping a run: by Ctrl+C, gently and then at once, or because it cannot go on."""

import asyncio
import signal
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any, TypeVar

T = TypeVar("T")


class Fault(str):
    """Among an executor's warnings, a failure that no trial counts, such as a shared fixture's. It bars a pass."""


class StopControl:
    def __init__(self, on_interrupt: Callable[[], None] = lambda: None) -> None:
        self.interrupts = 0
        self.halted = ""
        self.refused = False
        self._on_interrupt = on_interrupt
        self._abort: Callable[[], object] = lambda: None

    def stopping(self) -> bool:
        """No more trials may begin."""
        return bool(self.interrupts or self.halted)

    def halt(self, reason: str, refused: bool = False) -> None:
        """With `refused`, the request is to blame, as for a budget with no price to go by."""
        if not self.halted:
            self.halted, self.refused = reason, refused

    def interrupt(self) -> None:
        """The first lets running trials end. The second cancels them."""
        self.interrupts += 1
        if self.interrupts == 1:
            self._on_interrupt()
        else:
            with suppress(RuntimeError):  # The loop has just closed.
                self._abort()

    def drive(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T | None:
        """Run `work` on a thread of its own, while this one listens for Ctrl+C. None if it was cancelled.

        The caller's thread may have an event loop running, as a notebook's does.
        """
        outcome: Future[T | None] = Future()
        news: SimpleQueue[str] = SimpleQueue()

        async def main() -> T | None:
            loop, task = asyncio.get_running_loop(), asyncio.current_task()
            assert task
            self._abort = lambda: loop.call_soon_threadsafe(task.cancel)
            with suppress(asyncio.CancelledError):
                return await work()
            return None

        def serve() -> None:
            try:
                outcome.set_result(asyncio.run(main()))
            except BaseException as error:
                outcome.set_exception(error)
            news.put("ended")

        with _interrupts_to(news):
            threading.Thread(target=serve, name="trialkit-coordinator", daemon=True).start()
            while not outcome.done():
                with suppress(Empty):  # A signal that lands on another thread is seen only when this one wakes.
                    if news.get(timeout=0.1) == "interrupt":
                        self.interrupt()
        return outcome.result()


@contextmanager
def _interrupts_to(news: "SimpleQueue[str]") -> Iterator[None]:
    """In place of KeyboardInterrupt, of which a second could strike while the first is being handled."""
    on_main = threading.current_thread() is threading.main_thread()
    numbers = [number for number in (signal.SIGINT, signal.SIGTERM) if on_main and callable(signal.getsignal(number))]
    before = {number: signal.signal(number, lambda *_: news.put("interrupt")) for number in numbers}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)
