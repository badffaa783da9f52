"""A forgotten `await` must not pass: a coroutine is true, so `assert sandbox.run("false")` would hold."""

import gc
import sys
import warnings
from collections.abc import Callable, Coroutine, Generator, Iterator
from contextlib import contextmanager
from functools import wraps
from inspect import CORO_CREATED, getcoroutinestate
from threading import get_ident
from typing import Any, ParamSpec, TypeVar

from trialkit.records.outputs import Check
from trialkit.tracing.patching import patched
from trialkit.tracing.state import current_step

P = ParamSpec("P")
T = TypeVar("T")

_HOOK = "_warn_unawaited_coroutine"
"""CPython calls this function of `warnings` whatever the filters, which by default show a warning only once."""
_CALLERS = ("trialkit.runner.", "trialkit.evals.")


def _complaint(name: str) -> str:
    return f"{name}(...) was never awaited: add `await`, or `tk.wait(...)` in sync code"


class _Due(Coroutine[Any, Any, T]):
    def __init__(self, name: str, inner: Coroutine[Any, Any, T]) -> None:
        self._name, self._inner, self._step = name, inner, current_step()

    def __await__(self) -> Generator[Any, None, T]:
        self._step = None  # `await` lets go of this before the coroutine begins.
        return self._inner.__await__()

    def send(self, value: Any) -> Any:
        return self._inner.send(value)

    def throw(self, *error: Any) -> Any:
        return self._inner.throw(*error)

    def close(self) -> None:
        self._inner.close()

    def __bool__(self) -> bool:
        self.close()
        raise TypeError(_complaint(self._name))

    def __del__(self) -> None:
        if self._step and not self._step.closed and getcoroutinestate(self._inner) == CORO_CREATED:
            self.close()
            self._step.checks.append(Check("await", False, _complaint(self._name)))

    def __repr__(self) -> str:
        return f"<{self._name}(...), not awaited>"


def must_be_awaited(function: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    """What it gives has no truth value, and fails the trial if it is dropped before it has begun."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, T]:
        return _Due(function.__name__, function(*args, **kwargs))

    return call


@contextmanager
def noticing_dropped_coroutines() -> Iterator[None]:
    """Fail a step whose own function drops any coroutine before it has begun. One that the app drops is only logged."""
    collector: int | None = None

    def collecting(phase: str, _: object) -> None:
        """The garbage that a thread collects may be any trial's."""
        nonlocal collector
        collector = get_ident() if phase == "start" else None

    def dropped(coroutine: Any) -> None:
        if (step := current_step()) and collector != get_ident():
            frame = sys._getframe(1)
            # A variable's value is dropped once the function has returned to its caller.
            if any(each and each.f_globals.get("__name__", "").startswith(_CALLERS) for each in (frame, frame.f_back)):
                step.checks.append(Check("await", False, _complaint(coroutine.__name__)))
                return
        warnings.warn(f"coroutine {coroutine.__qualname__!r} was never awaited", RuntimeWarning, 2, coroutine)

    gc.callbacks.append(collecting)
    try:
        with patched(warnings, _HOOK, dropped):
            yield
    finally:
        gc.callbacks.remove(collecting)
