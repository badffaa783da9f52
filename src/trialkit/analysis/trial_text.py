"""Searches the text of a trial: its case, output, reasons, logs and spans."""

import re
from collections.abc import Iterator, Sequence
from typing import Any

from trialkit.records.cases import Case, format_variant
from trialkit.records.trials import GradedTrial
from trialkit.values.jsonable import to_text

_MIN_ID_PREFIX = 6  # A shorter word, such as "2024" or "face", would match some ids by chance.


def split_search(text: str) -> list[str]:
    """Split what was typed in a search box into case-folded words. Text in double quotes is one word."""
    return [quoted or word for quoted, word in re.findall(r'"([^"]+)"|(\S+)', text.casefold())]


def has_all_words(case: Case, result: GradedTrial, words: Sequence[str]) -> bool:
    """Return whether each word of `split_search` is somewhere in the trial's text, its ids or its variant."""
    trial = result.trial
    missing = [word for word in words if not (len(word) >= _MIN_ID_PREFIX and trial.id.startswith(word))]
    names = [case.id, trial.eval, format_variant(trial.variant)]
    for text in iter_texts([names, list_searchable_values(case, result)]):
        missing = [word for word in missing if word not in text]
        if not missing:
            return True
    return False


def list_searchable_values(case: Case, result: GradedTrial) -> list[Any]:
    trial = result.trial
    tool_calls = [call for span in trial.spans if span.call for call in span.call.tool_calls]
    return [
        case.fields,
        trial.output,
        trial.reason,
        list_errors(result),
        [grade.reason for grade in result.grades],
        [(check.name, check.reason) for check in trial.checks],
        [(log.text, log.data) for log in trial.logs],
        [output.value for output in trial.outputs.values()],
        [(span.name, span.input, span.output) for span in trial.spans],
        [(call.name, call.arguments) for call in tool_calls],
    ]


def list_errors(result: GradedTrial) -> list[str]:
    """Return the trial's error and its scorers' errors, including those of optional scorers."""
    errors = [result.error, *(grade.error for grade in result.effective_grades.values())]
    return [str(error) for error in errors if error]


def iter_texts(data: Any) -> Iterator[str]:
    """Yield the case-folded text of nested values, but not of a dict's keys."""
    seen_dicts = set()  # An agent's spans share their messages, and each needs to be read only once.
    stack = [data]
    while stack:
        value = stack.pop()
        if isinstance(value, dict):
            if id(value) not in seen_dicts:
                seen_dicts.add(id(value))
                stack.extend(value.values())
        elif isinstance(value, list | tuple):
            stack.extend(reversed(value))
        elif value is not None:
            yield to_text(value).casefold()
