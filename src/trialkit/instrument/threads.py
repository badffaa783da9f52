"""Propagates the running trial to the threads and thread pools that the app starts.

A new thread starts with empty context variables, so without this its spans and model calls would belong to no trial.
"""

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

THREAD_POOL_SUBMIT_METHODS = ("apply_async", "_map_async", "imap", "imap_unordered")
"""Every job of a `multiprocessing.pool.ThreadPool` is submitted through one of these."""

_OWN_THREAD_PREFIX = "trialkit-"
_OWN_VARIABLE_PREFIX = "trialkit_"

TrialContext = dict[ContextVar[Any], Any]
"""The values of trialkit's context variables, which say which trial, step and span the code is running in."""

_NO_TRIAL: TrialContext = {CURRENT_STEP: None}


@contextmanager
def propagate_to_threads() -> Iterator[None]:
    """Inside the block, a thread or a pool's job belongs to the trial that started it."""
    with ExitStack() as patches:

        def patch(owner: type, name: str, decorator: Callable[[Any], Any]) -> None:
            replacement = decorator(getattr(owner, name))
            patches.enter_context(patched(owner, name, replacement))

        def patch_thread_pool(module: Any) -> None:
            # This pool starts its threads when it is created, and they go on to serve other trials.
            patch(module.ThreadPool, "__init__", _use_context(_NO_TRIAL))
            for name in THREAD_POOL_SUBMIT_METHODS:
                patch(module.ThreadPool, name, _wrap_submit)

        patch(threading.Thread, "start", _wrap_thread_start)
        patch(ThreadPoolExecutor, "submit", _wrap_submit)
        patches.enter_context(when_imported("multiprocessing.pool", patch_thread_pool))
        yield


def _copy_trial_context(step: Step) -> TrialContext:
    """Copy only trialkit's context variables. The app's own stay behind, as they do in production."""
    context = {
        variable: value for variable, value in copy_context().items() if variable.name.startswith(_OWN_VARIABLE_PREFIX)
    }
    context[PARENT_SPAN] = current_parent(step.trial_state)
    return context


@contextmanager
def _use_context(context: TrialContext) -> Iterator[None]:
    tokens = [variable.set(value) for variable, value in context.items()]
    try:
        yield
    finally:
        for token in tokens:
            token.var.reset(token)


def _wrap_thread_start(original: Callable[[threading.Thread], None]) -> Callable[[threading.Thread], None]:
    @functools.wraps(original)
    def start(thread: threading.Thread) -> None:
        step = CURRENT_STEP.get()
        if step and not thread.name.startswith(_OWN_THREAD_PREFIX):
            _bind_thread(thread, _copy_trial_context(step))
        original(thread)

    return start


def _bind_thread(thread: threading.Thread, context: TrialContext) -> None:
    """Make a thread that is about to start run in `context`, by shadowing its `run` method."""
    original_run = thread.run

    def run() -> None:
        vars(thread).pop("run", None)  # A finished thread must not keep the trial in memory.
        # These are never reset, so that the trial gets the traceback if the thread crashes.
        for variable, value in context.items():
            variable.set(value)
        try:
            original_run()
        except AssertionError as error:  # Python would only print it, and the trial would pass.
            check(False, "an assert in a thread", reason=str(error))
            raise

    vars(thread)["run"] = run


def _wrap_submit(original: Callable[..., Any]) -> Callable[..., Any]:
    """A pool's threads serve many trials, so the trial is bound to each job rather than to a thread."""

    @functools.wraps(original)
    def submit(pool: Any, /, *args: Any, **kwargs: Any) -> Any:
        is_own_pool = getattr(pool, "_thread_name_prefix", "").startswith(_OWN_THREAD_PREFIX)
        if not is_own_pool:
            if args:
                args = (_bind_job(args[0]), *args[1:])
            elif "func" in kwargs:
                kwargs["func"] = _bind_job(kwargs["func"])
        # Submitting may start a worker thread, which must not inherit this trial.
        with _use_context(_NO_TRIAL):
            return original(pool, *args, **kwargs)

    return submit


def _bind_job(function: Callable[..., Any]) -> Callable[..., Any]:
    """Return a function that runs `function` in the current trial, on whichever thread calls it."""
    step = CURRENT_STEP.get()
    if step is None:
        return function
    context = _copy_trial_context(step)

    def run(*args: Any, **kwargs: Any) -> Any:
        with _use_context(context):
            return function(*args, **kwargs)

    return run
