"""The exceptions that decide an exit code or a trial's status, and phrases for error messages.

The names of these classes are stored with trials, so they cannot change.
"""

from collections.abc import Iterable
from typing import Literal

ErrorSource = Literal["system", "fixture", "worker", "provider", "sandbox", "scorer", "user", "task"]
"""Where a trial's error came from. "system" is the function under test, and "user" is a simulated user."""

APP_ERROR_SOURCES: frozenset[ErrorSource] = frozenset({"system", "fixture", "worker"})
"""Errors from these are the fault of the code under test. The rest come from outside it."""

CUT_REPLY = "CutReply"
"""The failure type for a trial whose app received only part of a streamed reply."""
FAILED_CALL = "FailedCall"
"""The failure type for a trial whose code continued after a failed model call, with no retry or fallback."""
UNREAD_CALL = "UnreadCall"
"""The failure type for a model call that was refused because trialkit could not read it."""


class UsageError(Exception):
    """The request is wrong. The message says what, where, and how to mend it; the command exits with 2."""


class LoadError(UsageError):
    """A project's config, evals or cases cannot be loaded."""


class SelectionError(UsageError):
    """The command's paths or flags select something that does not exist, or too much. The project is not at fault."""


class NothingToRun(SelectionError):
    """No eval or case was found, or none was selected."""


class OutsideError(Exception):
    """An external service, such as a provider or a sandbox, failed. The step is retried, or the trial errors."""

    def __init__(self, source: ErrorSource, message: str) -> None:
        super().__init__(message)
        self.source = source


class IncompleteReply(OutsideError):
    """A token limit or a content filter ended a reply that had to be whole. The trial errors, and is not retried."""

    def __init__(self, message: str) -> None:
        super().__init__("provider", message)


class WrongAnswer(Exception):
    """The code under test gave a bad answer. The trial counts as failed, not as errored."""


class Halted(Exception):
    """The run must stop (a spent budget, a refused key). The trial is cancelled, and the run can be resumed."""


class Skip(BaseException):
    """A trial or a score that is left out on purpose. An app's `except Exception` does not swallow it."""


class Unmet(BaseException):
    """Ends a step whose `tk.require` failed. An app's `except Exception` does not swallow it."""


def quote_names(names: Iterable[object], most: int = 12) -> str:
    """Quote names for a message: `"a", "b" and "c"`."""
    quoted = [f'"{name}"' for name in names]
    if not quoted:
        return "none"
    if len(quoted) > most:
        quoted = [*quoted[:most], f"{len(quoted) - most} more"]
    if len(quoted) == 1:
        return quoted[0]
    return f"{', '.join(quoted[:-1])} and {quoted[-1]}"


def did_you_mean(name: str, known: Iterable[str]) -> str:
    """Return a sentence to add to a message if `name` looks like a typo for one of `known`, or else ""."""
    from difflib import get_close_matches

    close = get_close_matches(name, list(known), n=1)
    return f' Did you mean "{close[0]}"?' if close else ""
