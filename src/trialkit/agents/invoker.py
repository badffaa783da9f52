"""Call the user's sync or async code during one conversation."""

import asyncio
import inspect
import threading
from collections.abc import AsyncIterator, Callable, Iterator
from concurrent.futures import Future
from contextvars import copy_context
from functools import partial
from queue import SimpleQueue
from typing import Any, NamedTuple

from trialkit.tracing.state import current_step

_JobQueue = SimpleQueue[Callable[[], None] | None]
"""The functions that the thread should call. None tells it to exit."""


class _CallResult(NamedTuple):
    """What a function returned or raised. An asyncio future cannot carry every exception, such as StopIteration."""

    value: Any = None
    error: BaseException | None = None


class Invoker:
    """Awaits async functions on the event loop, and runs all sync functions on one dedicated thread.

    With that thread, sync code blocks no other trial, and a session is always used on the thread that opened it. It is
    a daemon thread, so unlike a pool's it cannot keep the process alive if the agent hangs.
    """

    def __init__(self) -> None:
        self._jobs: _JobQueue | None = None  # Created with the thread, at the first sync call.

    async def call(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Return the function's result. An awaitable is awaited, and a stream of text is joined into one string."""
        if inspect.iscoroutinefunction(function):
            value = function(*args, **kwargs)
        else:
            value = await self._call_on_thread(partial(function, *args, **kwargs))
        while inspect.isawaitable(value):
            value = await value

        if isinstance(value, AsyncIterator):
            return _join_if_text([piece async for piece in value])
        if isinstance(value, Iterator):
            return _join_if_text(await self._call_on_thread(partial(list, value)))
        return value

    def close(self) -> None:
        """Let the thread exit once its current call has returned."""
        if self._jobs is not None:
            self._jobs.put(None)

    async def _call_on_thread(self, function: Callable[[], Any]) -> Any:
        future: Future[_CallResult] = Future()
        context = copy_context()

        def job() -> None:
            if not future.set_running_or_notify_cancel():
                return
            try:
                future.set_result(_CallResult(value=context.run(function)))
            except BaseException as error:
                future.set_result(_CallResult(error=error))

        if self._jobs is None:
            self._jobs = SimpleQueue()
            threading.Thread(target=_run_jobs, args=[self._jobs], name=_thread_name(), daemon=True).start()
        self._jobs.put(job)
        result = await asyncio.wrap_future(future)
        if result.error is not None:
            raise result.error
        return result.value


def _thread_name() -> str:
    # On a thread named "trialkit-step", tk.wait sends its work to the trial's event loop. That loop is sure to be free
    # only if the conversation itself is running on it.
    step = current_step()
    if step and step.trial_state.loop is asyncio.get_running_loop():
        return "trialkit-step"
    return "trialkit-agent"


def _run_jobs(jobs: _JobQueue) -> None:
    while (job := jobs.get()) is not None:
        job()


def _join_if_text(pieces: list[Any]) -> Any:
    if all(isinstance(piece, str) for piece in pieces):
        return "".join(pieces)
    return pieces
