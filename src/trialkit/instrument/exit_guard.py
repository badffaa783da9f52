"""Keeps `os._exit(0)` in the user's code from making a run look like a pass.

`os._exit` runs no handlers, so the function itself is replaced. It stays replaced, because `atexit` hooks run after
trialkit has returned.
"""

import os
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, NoReturn

_NO_VERDICT = 3

exit_now = os._exit
"""The real function, for trialkit's own use."""


class _Guard:
    """The replacements for `os._exit` and `os.exec*`, and what they know of this process's runs."""

    def __init__(self) -> None:
        self.pid = 0
        """A forked child inherits the guard, and is free to exit as it likes."""
        self.open_runs = 0
        self.exit_code = 0
        self.is_final = False
        """Whether `exit_code` is that of the whole process. After `tk.run`, the calling program decides."""

    def install(self) -> None:
        """Replace the functions once, and start afresh in a process that has been forked."""
        if not self.pid:
            # The other `os.exec*` functions all call these two.
            replacements = {
                "_exit": self._exit,
                "execv": self._forbid_during_runs(os.execv),
                "execve": self._forbid_during_runs(os.execve),
            }
            for name, replacement in replacements.items():
                setattr(os, name, replacement)
            # The `posix` or `nt` module offers the same function.
            sys.modules[os.name]._exit = self._exit  # type: ignore[attr-defined]
        if self.pid != os.getpid():
            self.pid = os.getpid()
            self.open_runs = 0
            self.exit_code = 0
            self.is_final = False

    def _exit(self, status: int) -> NoReturn:
        is_success = status % 256 == 0  # The system keeps only the lowest byte.
        if not is_success or os.getpid() != self.pid:
            exit_now(status)

        caller = sys._getframe().f_back
        place = f"{caller.f_code.co_filename}:{caller.f_lineno}" if caller else "the app"
        if self.open_runs:
            _print_to_stderr(
                f"error: {place} called os._exit({status}) before the run ended, so there is no verdict. "
                "Remove the call, or run with --workers 1, where it ends only a worker."
            )
            exit_now(_NO_VERDICT)

        module = caller.f_globals.get("__name__", "") if caller else ""
        if self.exit_code and (self.is_final or not _is_main_program(module)):
            _print_to_stderr(
                f"warning: {place} called os._exit({status}), but the run's exit code is {self.exit_code}."
            )
            exit_now(self.exit_code)
        exit_now(status)

    def _forbid_during_runs(self, execute: Callable[..., Any]) -> Callable[..., Any]:
        """After `exec`, another program would choose the exit code."""

        def guarded(*args: Any, **kwargs: Any) -> Any:
            if self.open_runs and os.getpid() == self.pid:
                raise RuntimeError("os.exec* would replace the process that runs the evals. Use subprocess.run.")
            return execute(*args, **kwargs)

        return guarded


def _is_main_program(module: str) -> bool:
    """Whether the program that called `tk.run` is exiting by its own choice, rather than by a hook or a thread."""
    if module.startswith("multiprocessing."):  # This is how it ends each of its children.
        return True
    main = threading.main_thread()
    return threading.current_thread() is main and main.is_alive()  # It counts as dead while `atexit` hooks run.


def _print_to_stderr(message: str) -> None:
    with suppress(OSError):  # Not through sys.stderr, which a trial may be capturing.
        os.write(2, f"{message}\n".encode(errors="backslashreplace"))


_guard = _Guard()


@contextmanager
def awaiting_verdict() -> Iterator[None]:
    """Inside the block, `os._exit(0)` exits with 3."""
    _guard.install()
    _guard.open_runs += 1
    try:
        yield
    except BaseException:
        record_exit_code(_NO_VERDICT)
        raise
    finally:
        _guard.open_runs -= 1


def record_exit_code(code: int, *, final: bool = False) -> None:
    """Keep a later `os._exit(0)` from hiding this code. `final` says that the process is about to exit with it."""
    if final or not _guard.exit_code:
        _guard.exit_code = code
        _guard.is_final = final
