"""Notices the variables that fixtures and apps set while trials run, since they may hold secrets to mask."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from trialkit.tracing.patching import patched


@contextmanager
def watch_environment(on_set: Callable[[str, str], None]) -> Iterator[None]:
    """Report each variable that is set. Reading `os.environ` later would miss one that was removed again."""
    putenv = os.putenv
    pid = os.getpid()

    def reporting_putenv(name: Any, value: Any, /) -> None:
        putenv(name, value)
        if os.getpid() == pid:  # A process that the app forks must not write to its parent's pipes.
            on_set(os.fsdecode(name), os.fsdecode(value))

    # CPython's `os.environ` looks up `os.putenv` on every write. A test guards this.
    with patched(os, "putenv", reporting_putenv):
        yield
