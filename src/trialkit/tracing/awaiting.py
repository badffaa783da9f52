"""A forgotten `await` must not pass: a coroutine is true, so `assert sandbox.run("false")` would hold."""

from collections.abc import Callable, Coroutine, Generator
from functools import wraps
from inspect import CORO_CREATED, getcoroutinestate
from typing import Any, ParamSpec, TypeVar

from trialkit.core.outputs import Check
from trialkit.tracing.running import open_step

P = ParamSpec("P")
T = TypeVar("T")


class _Due(Coroutine[Any, Any, T]):
    def __init__(self, name: str, inner: Coroutine[Any, Any, T]) -> None:
        self._inner, self._step = inner, open_step()
        self._complaint = f"{name}(...) was never awaited: add `await`, or `tk.wait(...)` in sync code"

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
        raise TypeError(self._complaint)

    def __del__(self) -> None:
        if self._step and not self._step.closed and getcoroutinestate(self._inner) == CORO_CREATED:
            self.close()
            self._step.checks.append(Check("await", False, self._complaint))


def must_be_awaited(function: Callable[P, Coroutine[Any, Any, T]]) -> Callable[P, Coroutine[Any, Any, T]]:
    """What it gives has no truth value, and fails the trial if it is dropped before it has begun."""

    @wraps(function)
    def call(*args: P.args, **kwargs: P.kwargs) -> Coroutine[Any, Any, T]:
        return _Due(function.__name__, function(*args, **kwargs))

    return call
