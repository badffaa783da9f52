"""The exceptions that decide an exit code or a trial's status."""

from collections.abc import Iterable
from typing import Literal

ErrorSource = Literal["system", "fixture", "worker", "provider", "sandbox", "scorer", "user", "task"]

APP_ERROR_SOURCES: frozenset[ErrorSource] = frozenset({"system", "fixture", "worker"})
"""Errors from these are the fault of the code under test. The rest come from outside it."""

CUT_REPLY = "CutReply"
"""The type of the failure that is noted when the app got only a part of a stream. What it made of that is no answer."""
FAILED_CALL = "FailedCall"
"""The type of the failure that is noted when code carried on after a failed model call, with no retry or fallback."""
UNREAD_CALL = "UnreadCall"
"""The type of the failure that is noted when a model call is refused because trialkit could not read it."""


class UsageError(Exception):
    """The request is wrong. The message says what, where, and how to mend it; the command exits with 2."""


class NothingToRun(UsageError):
    """No eval or case was found, or none was selected."""


class OutsideError(Exception):
    """Something that the system depends on failed. The trial errors, and the failed step is tried again."""

    def __init__(self, source: ErrorSource, message: str) -> None:
        super().__init__(message)
        self.source = source


class WrongAnswer(Exception):
    """The system did badly, rather than crashed: the trial fails."""


class Halted(Exception):
    """The run cannot go on (a spent budget, a refused key). The trial is cancelled, and the run can be resumed."""


class Skip(BaseException):
    """A trial or a score that is left out on purpose. An app's `except Exception` does not swallow it."""


class Unmet(BaseException):
    """Ends a step whose `tk.require` failed. An app's `except Exception` does not swallow it."""


def quote_names(names: Iterable[object], most: int = 12) -> str:
    """Quote names for a message: `"a", "b" and "c"`."""
    quoted = [f'"{name}"' for name in names]
    if len(quoted) > most:
        quoted[most:] = [f"{len(quoted) - most} more"]
    return " and ".join(filter(None, [", ".join(quoted[:-1]), *quoted[-1:]])) or "none"


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """A sentence to add to a message when `name` looks like a slip for one of `known`, or else nothing."""
    from difflib import get_close_matches

    close = get_close_matches(name, list(known), n=1)
    return f' Did you mean "{close[0]}"?' if close else ""
