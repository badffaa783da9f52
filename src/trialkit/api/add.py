"""`trialkit add`: append cases to an eval's dataset file."""

from pathlib import Path
from typing import Any

from trialkit.api.stored import load_trial
from trialkit.datasets.append import append_cases
from trialkit.errors import UsageError
from trialkit.evals.binding import BindingChecker
from trialkit.evals.definition import Eval
from trialkit.evals.resolved import ResolvedEval
from trialkit.project.config import find_config
from trialkit.records.cases import Case, find_field
from trialkit.records.runs import Selection
from trialkit.runs.collection import collect
from trialkit.runs.project import open_project


def read_trial_fields(trial: str, output_as: str | None, config: str | None) -> dict[str, Any]:
    """Return the fields of a stored trial's case, except its id. `output_as` names a new field for its output."""
    _, case, result = load_trial(trial, None, config)[0]
    fields = {name: value for name, value in case.fields.items() if name != "id"}
    if not output_as:
        return fields
    if result.trial.ended != "returned":
        raise UsageError(f'trial {trial} has no output to keep as "{output_as}"')
    return merge_fields(fields, {output_as: result.trial.output})


def merge_fields(fields: dict[str, Any], changes: dict[str, Any]) -> dict[str, Any]:
    """Return `fields` with `changes` applied. A field that already exists keeps the spelling of its name."""
    result = dict(fields)
    for name, value in changes.items():
        existing_name = find_field(name, fields)
        result[existing_name or name] = value
    return result


def add_cases(
    eval_name: str, records: list[dict[str, Any]], config: str | None, project_name: str
) -> list[tuple[Case, Path]]:
    """Append a case for each record, and return each with its file. All are validated before any is written."""
    with open_project(find_config(config), project_name) as project:
        eval = collect(project, []).named(eval_name)
        path = find_dataset_file(eval)
        checker = BindingChecker(ResolvedEval(eval, project.settings, Selection()))
        for fields in records:
            checker.check(Case(id="", digest="", fields=fields))
        return [(case, path) for case in append_cases(eval.cases, eval.folder, records)]


def find_dataset_file(eval: Eval) -> Path:
    """Return the file that an eval's new cases go to. Raises UsageError if it has none."""
    path = eval.cases.path(eval.folder)
    if not path:
        raise UsageError(f'{eval.call} has its cases in code. To add to them, move them to a file: cases="x.jsonl"')
    return path
