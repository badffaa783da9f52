"""Stops a run: on Ctrl+C, first gently and then at once, or because the run cannot continue."""

import asyncio
import signal
import threading
from collections.abc import Callable, Coroutine, Iterator
from concurrent.futures import Future
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Any, Literal, TypeVar

T = TypeVar("T")

_Event = Literal["interrupt", "finished"]
_SIGNAL_POLL_SECONDS = 0.1


class StopControl:
    """Knows whether a run is stopping, and why."""

    def __init__(self, on_interrupt: Callable[[], None] = lambda: None) -> None:
        self.interrupts = 0
        """How many times the user has pressed Ctrl+C."""
        self.halt_reason = ""
        """Why the run cannot continue, or empty if it can."""
        self.halt_is_usage_error = False
        """Whether that is a usage error, such as a budget for a model that has no price."""
        self._on_interrupt = on_interrupt
        self._cancel_work: Callable[[], object] = lambda: None

    def stopping(self) -> bool:
        """Whether no more trials may begin."""
        return bool(self.interrupts or self.halt_reason)

    def halt(self, reason: str, is_usage_error: bool = False) -> None:
        """Stop the run once its running trials have ended. Only the first reason is kept."""
        if not self.halt_reason:
            self.halt_reason = reason
            self.halt_is_usage_error = is_usage_error

    def interrupt(self) -> None:
        """Handle Ctrl+C. The first lets the running trials finish, and the second cancels them."""
        self.interrupts += 1
        if self.interrupts == 1:
            self._on_interrupt()
        else:
            with suppress(RuntimeError):  # The loop has just closed.
                self._cancel_work()

    def run(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T | None:
        """Run `work` and return its result, or None if it was cancelled. Meanwhile this thread listens for Ctrl+C.

        The work gets a thread of its own, because the caller's may already be running an event loop, as in a notebook.
        """
        result: Future[T | None] = Future()
        events: SimpleQueue[_Event] = SimpleQueue()

        async def run_cancellably() -> T | None:
            loop = asyncio.get_running_loop()
            task = asyncio.current_task()
            assert task
            self._cancel_work = lambda: loop.call_soon_threadsafe(task.cancel)
            try:
                return await work()
            except asyncio.CancelledError:
                return None

        def run_loop() -> None:
            try:
                result.set_result(asyncio.run(run_cancellably()))
            except BaseException as error:
                result.set_exception(error)
            events.put("finished")

        with _queue_interrupts(events):
            threading.Thread(target=run_loop, name="trialkit-coordinator", daemon=True).start()
            while not result.done():
                # If the system delivers a signal to another thread, its handler runs only when this thread wakes up.
                with suppress(Empty):
                    if events.get(timeout=_SIGNAL_POLL_SECONDS) == "interrupt":
                        self.interrupt()
        return result.result()


@contextmanager
def _queue_interrupts(events: "SimpleQueue[_Event]") -> Iterator[None]:
    """Turn signals into events. With KeyboardInterrupt, a second could be raised while the first is being handled."""
    previous_handlers = {}
    if threading.current_thread() is threading.main_thread():  # No other thread may set handlers.
        for number in (signal.SIGINT, signal.SIGTERM):
            # A signal that is ignored, or has the system's default action, is left as it is.
            if callable(signal.getsignal(number)):
                previous_handlers[number] = signal.signal(number, lambda *_: events.put("interrupt"))
    try:
        yield
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler)
