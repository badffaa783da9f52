"""An exception from the user's code, without the harness's frames."""

import sysconfig
import traceback
from pathlib import Path

from trialkit.errors import ErrorSource
from trialkit.evals.parameters import shown_path
from trialkit.records.failures import Failure
from trialkit.values.jsonable import to_jsonable
from trialkit.values.text import truncate_middle

_OURS = (str(Path(__file__).parents[1]) + "/", "<frozen ")
_MOST_CHARACTERS = 20_000


def user_frames(error: BaseException) -> traceback.StackSummary:
    return _without_ours(traceback.extract_tb(error.__traceback__))


def _without_ours(frames: traceback.StackSummary) -> traceback.StackSummary:
    return traceback.StackSummary.from_list([frame for frame in frames if not frame.filename.startswith(_OURS)])


def failure_of(error: BaseException, source: ErrorSource) -> Failure:
    report = traceback.TracebackException.from_exception(error)
    report.stack = _without_ours(report.stack)
    stdlib = sysconfig.get_path("stdlib")
    own = [f for f in report.stack if "-packages" not in f.filename and not f.filename.startswith(stdlib)]
    message = str(report)
    if isinstance(error, AssertionError) and not message and report.stack:
        message = report.stack[-1].line or ""
    return Failure(
        source,
        type(error).__name__,
        to_jsonable(truncate_middle(message, _MOST_CHARACTERS)),
        to_jsonable(f"{shown_path(own[-1].filename)}:{own[-1].lineno}") if own else "",
        to_jsonable(truncate_middle("".join(report.format()), _MOST_CHARACTERS)),
    )
