"""Fails a trial that forgets an `await`.

A coroutine object is truthy, so without this, `assert sandbox.run("false")` would pass. trialkit's own async functions
are wrapped with `must_be_awaited`. The user's are covered by `detect_dropped_coroutines`.
"""

import gc
import sys
import warnings
from collections.abc import Callable, Coroutine, Generator, Iterator
from contextlib import contextmanager
from functools import wraps
from inspect import CORO_CREATED, getcoroutinestate
from threading import get_ident
from types import FrameType
from typing import Any, ParamSpec, TypeVar

from trialkit.records.outputs import Check
from trialkit.tracing.patching import patched
from trialkit.tracing.state import current_step

P = ParamSpec("P")
T = TypeVar("T")

_UNAWAITED_HOOK = "_warn_unawaited_coroutine"
"""CPython calls this private function of `warnings` for each coroutine that is dropped before it has begun.

The warning itself would not do: filters can hide it, and by default it is shown only once. A test guards the hook.
"""
_STEP_CALLER_PACKAGES = ("trialkit.runner.", "trialkit.evals.")
"""The packages that call the user's evals, fixtures and scorers."""


def _never_awaited_message(name: str) -> str:
    return f"{name}(...) was never awaited: add `await`, or `tk.wait(...)` in sync code"


class _GuardedCoroutine(Coroutine[Any, Any, T]):
    """Wraps a coroutine. It raises if it is used as a condition, and fails its step if it is dropped unstarted."""

    def __init__(self, name: str, inner: Coroutine[Any, Any, T]) -> None:
        self._name = name
        self._inner = inner
        self._step = current_step()

    def __await__(self) -> Generator[Any, None, T]:
        # `await` drops this wrapper before the coroutine begins, and `__del__` must not report that.
        self._step = None
        return self._inner.__await__()

    def send(self, value: Any) -> Any:
        return self._inner.send(value)

    def throw(self, *error: Any) -> Any:
        return self._inner.throw(*error)

    def close(self) -> None:
        self._inner.close()

    def __bool__(self) -> bool:
        self.close()
        raise TypeError(_never_awaited_message(self._name))

    def __del__(self) -> None:
        if self._step and not self._step.closed and getcoroutinestate(self._inner) == CORO_CREATED:
            self.close()
            self._step.checks.append(Check("await", False, _never_awaited_message(self._name)))

    def __repr__(self) -> str:
        return f"<{self._name}(...), not awaited>"


def must_be_awaited(function: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    """Decorate an async function, so that a call of it that is never awaited fails the trial."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, T]:
        return _GuardedCoroutine(function.__name__, function(*args, **kwargs))

    return call


@contextmanager
def detect_dropped_coroutines() -> Iterator[None]:
    """Fail a step whose own function drops an unstarted coroutine. One that the app drops only gives a warning."""
    # A garbage collection frees any trial's objects, so the step that happens to trigger it is not to blame.
    collecting_thread: int | None = None

    def on_garbage_collection(phase: str, _info: object) -> None:
        nonlocal collecting_thread
        collecting_thread = get_ident() if phase == "start" else None

    def on_unawaited(coroutine: Any) -> None:
        step = current_step()
        if step and collecting_thread != get_ident() and _is_step_function(sys._getframe(1)):
            step.checks.append(Check("await", False, _never_awaited_message(coroutine.__name__)))
            return
        message = f"coroutine {coroutine.__qualname__!r} was never awaited"
        warnings.warn(message, RuntimeWarning, stacklevel=2, source=coroutine)

    gc.callbacks.append(on_garbage_collection)
    try:
        with patched(warnings, _UNAWAITED_HOOK, on_unawaited):
            yield
    finally:
        gc.callbacks.remove(on_garbage_collection)


def _is_step_function(frame: FrameType) -> bool:
    """Whether the frame that dropped a coroutine is the step's own function, rather than the app that it calls."""
    # A local variable is dropped only after the function has returned, and then the frame is the caller's.
    return _is_step_caller(frame) or _is_step_caller(frame.f_back)


def _is_step_caller(frame: FrameType | None) -> bool:
    if frame is None:
        return False
    module_name: str = frame.f_globals.get("__name__", "")
    return module_name.startswith(_STEP_CALLER_PACKAGES)
