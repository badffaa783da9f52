"""Carries the running trial into the threads and pools that the app starts."""

import functools
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from typing import Any

from trialkit.core.spans import Purpose
from trialkit.tracing.patching import replaced, when_imported
from trialkit.tracing.running import PARENT, PURPOSE, STEP, Step
from trialkit.tracing.spans import current_parent

_OURS = "trialkit-"


@contextmanager
def _within(step: Step | None, purpose: Purpose = "system", parent: int | None = None) -> Iterator[None]:
    tokens = STEP.set(step), PURPOSE.set(purpose), PARENT.set(parent)
    try:
        yield
    finally:
        STEP.reset(tokens[0])
        PURPOSE.reset(tokens[1])
        PARENT.reset(tokens[2])


def _carried(function: Callable[..., Any]) -> Callable[..., Any]:
    """`function`, to run in the caller's trial. The app's own context variables stay behind, as in production."""
    if (step := STEP.get()) is None:
        return function
    where = step, PURPOSE.get(), current_parent(step.running)

    def run(*args: Any, **kwargs: Any) -> Any:
        with _within(*where):
            return function(*args, **kwargs)

    return run


def _starting(start: Callable[[threading.Thread], None]) -> Callable[[threading.Thread], None]:
    @functools.wraps(start)
    def starting(thread: threading.Thread) -> None:
        if STEP.get() and not thread.name.startswith(_OURS):
            run = _carried(thread.run)

            def once() -> None:
                vars(thread).pop("run", None)  # A finished thread must not hold on to the trial.
                run()

            vars(thread)["run"] = once
        start(thread)

    return starting


def _submitting(submit: Callable[..., Any]) -> Callable[..., Any]:
    """A pool's threads serve many trials, so each job takes the trial along, and a thread that it starts does not."""

    @functools.wraps(submit)
    def submitting(pool: Any, /, *args: Any, **kwargs: Any) -> Any:
        if not getattr(pool, "_thread_name_prefix", "").startswith(_OURS):
            if args:
                args = (_carried(args[0]), *args[1:])
            elif "func" in kwargs:
                kwargs["func"] = _carried(kwargs["func"])
        with _within(None):
            return submit(pool, *args, **kwargs)

    return submitting


@contextmanager
def carrying_into_threads() -> Iterator[None]:
    with ExitStack() as stack:

        def wrap(owner: type, name: str, wrapper: Callable[[Any], Any]) -> None:
            stack.enter_context(replaced(owner, name, wrapper(getattr(owner, name))))

        def older_pools(module: Any) -> None:
            wrap(module.ThreadPool, "__init__", _within(None))
            for name in ("apply_async", "_map_async", "imap", "imap_unordered"):
                wrap(module.ThreadPool, name, _submitting)

        wrap(threading.Thread, "start", _starting)
        wrap(ThreadPoolExecutor, "submit", _submitting)
        stack.enter_context(when_imported("multiprocessing.pool", older_pools))
        yield
