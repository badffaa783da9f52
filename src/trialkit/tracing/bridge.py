"""Lets sync code wait for async work."""

import asyncio
import threading
from collections.abc import Awaitable
from typing import TypeVar

from trialkit.tracing.state import current_step

T = TypeVar("T")

_lock = threading.Lock()
_loops: list[asyncio.AbstractEventLoop] = []


def background_loop() -> asyncio.AbstractEventLoop:
    """A loop on a thread of its own, which no trial's blocking code can hold up."""
    with _lock:
        if not _loops:
            _loops.append(asyncio.new_event_loop())
            threading.Thread(target=_loops[0].run_forever, name="trialkit-bridge", daemon=True).start()
    return _loops[0]


def wait_on(loop: asyncio.AbstractEventLoop, awaitable: Awaitable[T]) -> T:
    """Block until `awaitable` has run on `loop`, in a copy of this thread's context."""

    async def awaited() -> T:
        return await awaitable

    return asyncio.run_coroutine_threadsafe(awaited(), loop).result()


def wait(awaitable: Awaitable[T]) -> T:
    """The result of an async call, for sync code: `tk.wait(tk.model(name).chat(question))`."""
    step = current_step()
    # Async fixtures belong to the trial's loop, so a sync step's work goes there.
    on_step_thread = threading.current_thread().name == "trialkit-step"
    return wait_on(step.running.loop if step and on_step_thread else background_loop(), awaitable)
