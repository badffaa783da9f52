"""Calls the code of one conversation, sync or async."""

import asyncio
import inspect
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future
from contextvars import copy_context
from queue import SimpleQueue
from typing import Any

from trialkit.tracing.running import open_step


class Lane:
    """Sync code gets one thread, so that it holds up no other trial, and a session is used where it was opened.

    Unlike a pool's threads, this one cannot keep the process alive if the agent hangs.
    """

    def __init__(self) -> None:
        self._work: SimpleQueue[Callable[[], None] | None] | None = None

    async def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """The result, awaited if need be. Text that is streamed is joined."""
        if inspect.iscoroutinefunction(function):
            value = function(*args, **kwargs)
        else:
            value = await self._on_thread(lambda: function(*args, **kwargs))
        while inspect.isawaitable(value):
            value = await value
        if isinstance(value, AsyncIterator):
            return _joined([piece async for piece in value])
        return _joined(await self._on_thread(lambda: list(value))) if isinstance(value, Iterator) else value

    async def _on_thread(self, function: Callable[[], Any]) -> Any:
        done: Future[tuple[Any, BaseException | None]] = Future()
        context = copy_context()

        def work() -> None:
            if done.set_running_or_notify_cancel():
                try:
                    done.set_result((context.run(function), None))
                except BaseException as error:
                    done.set_result((None, error))

        if self._work is None:
            self._work = SimpleQueue()
            # By the first name, tk.wait sends work to the trial's loop, which is free only if we are running on it.
            step = open_step()
            name = "trialkit-step" if step and step.running.loop is asyncio.get_running_loop() else "trialkit-agent"
            threading.Thread(target=_serve, args=[self._work], name=name, daemon=True).start()
        self._work.put(work)
        value, error = await asyncio.wrap_future(done)
        if error:
            raise error
        return value

    def close(self) -> None:
        if self._work:
            self._work.put(None)


def _serve(queue: "SimpleQueue[Callable[[], None] | None]") -> None:
    for work in iter(queue.get, None):
        work()


def _joined(pieces: list[Any]) -> Any:
    return "".join(pieces) if all(isinstance(piece, str) for piece in pieces) else pieces
