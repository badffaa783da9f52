"""Turning the feedback on a trace into grades.

Only a user's verdict, such as a thumbs-down, decides a trial's status. Any other score is optional, because nothing
says whether more of it is better: an evaluator's "toxicity" of 1 must not make a trial pass.
"""

import re
from collections import defaultdict
from statistics import fmean
from typing import Any

from msgspec.structs import replace

from trialkit.formats.importers.run_builder import RunBuilder
from trialkit.formats.importers.traces.trace import Feedback
from trialkit.records.outputs import Output
from trialkit.records.scores import Grade

_USER_VERDICT = re.compile(
    r"(end)?(user|human|customer)?(explicit)?(feedback|thumbs?(up)?(down)?|vote|liked?|helpful)(score)?|userscore"
)
_NEGATIVE_VERDICT = re.compile(r".*thumbs?down(score)?")
_GOOD_LABELS = ("thumbsup", "up", "👍", "positive", "good", "like", "liked", "helpful", "yes", "true", "pass")
_BAD_LABELS = (
    "thumbsdown",
    "down",
    "👎",
    "negative",
    "bad",
    "dislike",
    "disliked",
    "nothelpful",
    "no",
    "false",
    "fail",
)
_VALUES_BY_LABEL = dict.fromkeys(_GOOD_LABELS, 1.0) | dict.fromkeys(_BAD_LABELS, 0.0)


def convert_feedback(feedback: list[Feedback], builder: RunBuilder) -> tuple[tuple[Grade, ...], dict[str, Output]]:
    """Return one grade for each name. Feedback that is no number or verdict, such as a topic, is a named output."""
    by_name: dict[str, list[Feedback]] = defaultdict(list)
    for item in feedback:
        by_name[item.name].append(item)

    grades = []
    outputs = {}
    for name, items in by_name.items():
        values = [value for item in items if (value := _read_value(item.value)) is not None]
        comments = "\n".join(item.comment for item in items if item.comment)
        if not values:
            if items[-1].value is not None or comments:
                outputs[name] = Output(items[-1].value or comments)
        elif _is_user_verdict(name) and not any(item.is_automatic for item in items):
            # One unhappy user is enough to fail a trace. Some apps record a thumbs-down as -1.
            worst = min(values)
            grade = builder.make_grade(name, 0.0 if worst == -1 else worst, comments)
            grades.append(replace(grade, source="manual"))
        else:
            grades.append(builder.make_grade(name, fmean(values), comments, required=False))
    return tuple(grades), outputs


def _is_user_verdict(name: str) -> bool:
    letters = _remove_separators(name)
    return bool(_USER_VERDICT.fullmatch(letters)) and not _NEGATIVE_VERDICT.fullmatch(letters)


def _read_value(value: Any) -> float | None:
    if isinstance(value, int | float):
        return float(value)
    if not isinstance(value, str):
        return None
    if re.fullmatch(r"-?\d+(\.\d+)?", value.strip()):
        return float(value)
    return _VALUES_BY_LABEL.get(_remove_separators(value))


def _remove_separators(text: str) -> str:
    return re.sub(r"[-_./\s]", "", text.lower())
