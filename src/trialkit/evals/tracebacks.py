"""An exception from the user's code, without the harness's frames."""

import sysconfig
import traceback
from pathlib import Path

from trialkit.core.errors import Source
from trialkit.core.failures import Failure
from trialkit.core.text import clip_middle
from trialkit.core.values import plain
from trialkit.evals.parameters import shown_path

_OURS = (str(Path(__file__).parents[1]) + "/", "<frozen ")
_MOST_CHARACTERS = 20_000


def user_frames(error: BaseException) -> traceback.StackSummary:
    return _without_ours(traceback.extract_tb(error.__traceback__))


def _without_ours(frames: traceback.StackSummary) -> traceback.StackSummary:
    return traceback.StackSummary.from_list([frame for frame in frames if not frame.filename.startswith(_OURS)])


def failure_of(error: BaseException, source: Source) -> Failure:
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
        plain(clip_middle(message, _MOST_CHARACTERS)),
        plain(f"{shown_path(own[-1].filename)}:{own[-1].lineno}") if own else "",
        plain(clip_middle("".join(report.format()), _MOST_CHARACTERS)),
    )
