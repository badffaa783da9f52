"""`tk.wait`: lets sync code wait for the result of async work."""

import asyncio
import threading
from collections.abc import Awaitable
from typing import TypeVar

from trialkit.tracing.state import current_step

T = TypeVar("T")

STEP_THREAD_NAME = "trialkit-step"
"""The name of every thread on which the runner calls sync steps."""

_lock = threading.Lock()
_background_loop: asyncio.AbstractEventLoop | None = None


def background_loop() -> asyncio.AbstractEventLoop:
    """Return an event loop that runs on a thread of its own, so that no trial's blocking code can hold it up."""
    global _background_loop
    with _lock:
        if _background_loop is None:
            _background_loop = asyncio.new_event_loop()
            threading.Thread(target=_background_loop.run_forever, name="trialkit-bridge", daemon=True).start()
        return _background_loop


def wait_on(loop: asyncio.AbstractEventLoop, awaitable: Awaitable[T]) -> T:
    """Block until `awaitable` has run on `loop`, in a copy of this thread's context."""

    async def as_coroutine() -> T:
        return await awaitable

    return asyncio.run_coroutine_threadsafe(as_coroutine(), loop).result()


def wait(awaitable: Awaitable[T]) -> T:
    """The result of an async call, for sync code: `tk.wait(tk.model(name).chat(question))`."""
    step = current_step()
    # Async fixtures are bound to the trial's loop, so a sync step's work runs there. Any other thread might be
    # blocking that loop, and would deadlock.
    if step and threading.current_thread().name == STEP_THREAD_NAME:
        return wait_on(step.trial_state.loop, awaitable)
    return wait_on(background_loop(), awaitable)
