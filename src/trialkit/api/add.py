"""`trialkit add`."""

from pathlib import Path
from typing import Any

from trialkit.api.stored import load_trial
from trialkit.datasets.append import append_case
from trialkit.errors import UsageError
from trialkit.evals.binding import BindingChecker
from trialkit.evals.resolved import ResolvedEval
from trialkit.project.config import find_config
from trialkit.records.cases import Case, find_field
from trialkit.records.runs import Selection
from trialkit.runs.collection import collect
from trialkit.runs.project import open_project


def fields_of_trial(trial: str, output_as: str | None, config: str | None) -> dict[str, Any]:
    """A stored trial's case, without its id, and with its output as a field if one is named."""
    _, case, result = load_trial(trial, None, config)[0]
    fields = {name: value for name, value in case.fields.items() if name != "id"}
    if output_as and result.trial.ended != "returned":
        raise UsageError(f'trial {trial} has no output to keep as "{output_as}"')
    return merged(fields, {output_as: result.trial.output} if output_as else {})


def merged(fields: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    return fields | {find_field(name, fields) or name: value for name, value in changes.items()}


def add_cases(name: str, records: list[dict[str, Any]], config: str | None, project: str) -> list[tuple[Case, Path]]:
    """Append to the eval's file, once it is sure that the eval can run on each."""
    with open_project(find_config(config), project) as opened:
        eval = collect(opened, []).named(name)
        if not (path := eval.cases.path(eval.folder)):
            raise UsageError(f'{eval.call} has its cases in code. To add to them, move them to a file: cases="x.jsonl"')
        for fields in records:
            BindingChecker(ResolvedEval(eval, opened.settings, Selection())).check(Case("", "", fields))
        return [(append_case(eval.cases, eval.folder, fields), path) for fields in records]
