"""Describes an exception from the user's code, leaving trialkit's own frames out of its traceback."""

import sysconfig
import traceback
from pathlib import Path

from trialkit.errors import ErrorSource
from trialkit.evals.parameters import format_path
from trialkit.records.failures import Failure
from trialkit.values.jsonable import to_jsonable
from trialkit.values.text import truncate_middle

_HIDDEN_PATH_PREFIXES = (str(Path(__file__).parents[1]) + "/", "<frozen ")
_MAX_CHARACTERS = 20_000


def user_frames(error: BaseException) -> traceback.StackSummary:
    """Return an error's traceback without the frames of trialkit and of Python's import system."""
    return _remove_hidden_frames(traceback.extract_tb(error.__traceback__))


def build_failure(error: BaseException, source: ErrorSource) -> Failure:
    """Convert an exception to the record that is stored with a trial."""
    report = traceback.TracebackException.from_exception(error)
    report.stack = _remove_hidden_frames(report.stack)
    message = str(report)
    if isinstance(error, AssertionError) and not message and report.stack:
        # A bare `assert` has no message, so its source line is shown instead.
        message = report.stack[-1].line or ""
    return Failure(
        source,
        type(error).__name__,
        _to_stored_text(message),
        to_jsonable(_find_user_location(report.stack)),
        _to_stored_text("".join(report.format())),
    )


def _remove_hidden_frames(frames: traceback.StackSummary) -> traceback.StackSummary:
    visible = [frame for frame in frames if not frame.filename.startswith(_HIDDEN_PATH_PREFIXES)]
    return traceback.StackSummary.from_list(visible)


def _find_user_location(frames: traceback.StackSummary) -> str:
    """Return `FILE:LINE` for the innermost frame that is not in a library, or "" if there is none."""
    standard_library = sysconfig.get_path("stdlib")
    for frame in reversed(frames):
        if "-packages" not in frame.filename and not frame.filename.startswith(standard_library):
            return f"{format_path(frame.filename)}:{frame.lineno}"
    return ""


def _to_stored_text(text: str) -> str:
    return str(to_jsonable(truncate_middle(text, _MAX_CHARACTERS)))
