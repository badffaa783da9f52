"""Carries the running trial into the threads and pools that the app starts."""

import functools
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar, copy_context
from typing import Any

from trialkit.tracing.checks import check
from trialkit.tracing.patching import patched, when_imported
from trialkit.tracing.spans import current_parent
from trialkit.tracing.state import CURRENT_STEP, PARENT_SPAN, Step

_OURS = "trialkit-"


Place = dict[ContextVar[Any], Any]

_NOWHERE: Place = {CURRENT_STEP: None}


def _place(step: Step) -> Place:
    """Where the caller is in its trial. The app's own context variables stay behind, as they do in production."""
    ours = {variable: value for variable, value in copy_context().items() if variable.name.startswith("trialkit_")}
    return ours | {PARENT_SPAN: current_parent(step.running)}


@contextmanager
def _within(place: Place) -> Iterator[None]:
    tokens = [variable.set(value) for variable, value in place.items()]
    try:
        yield
    finally:
        for token in tokens:
            token.var.reset(token)


def _carried(function: Callable[..., Any]) -> Callable[..., Any]:
    if (step := CURRENT_STEP.get()) is None:
        return function
    place = _place(step)

    def run(*args: Any, **kwargs: Any) -> Any:
        with _within(place):
            return function(*args, **kwargs)

    return run


def _starting(start: Callable[[threading.Thread], None]) -> Callable[[threading.Thread], None]:
    @functools.wraps(start)
    def starting(thread: threading.Thread) -> None:
        if (step := CURRENT_STEP.get()) and not thread.name.startswith(_OURS):
            place, run = _place(step), thread.run

            def once() -> None:
                vars(thread).pop("run", None)  # A finished thread must not hold on to the trial.
                for variable, value in place.items():
                    variable.set(value)  # For good, so that the trial gets the traceback if the thread crashes.
                try:
                    run()
                except AssertionError as error:  # Python would only print it, and the trial would pass.
                    check(False, "an assert in a thread", reason=str(error))
                    raise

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
        with _within(_NOWHERE):
            return submit(pool, *args, **kwargs)

    return submitting


@contextmanager
def carrying_into_threads() -> Iterator[None]:
    with ExitStack() as stack:

        def wrap(owner: type, name: str, wrapper: Callable[[Any], Any]) -> None:
            stack.enter_context(patched(owner, name, wrapper(getattr(owner, name))))

        def older_pools(module: Any) -> None:
            wrap(module.ThreadPool, "__init__", _within(_NOWHERE))
            for name in ("apply_async", "_map_async", "imap", "imap_unordered"):
                wrap(module.ThreadPool, name, _submitting)

        wrap(threading.Thread, "start", _starting)
        wrap(ThreadPoolExecutor, "submit", _submitting)
        stack.enter_context(when_imported("multiprocessing.pool", older_pools))
        yield
