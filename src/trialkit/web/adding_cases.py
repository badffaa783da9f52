"""The dashboard's form that adds a trial's case to a dataset, with a corrected answer."""

from collections.abc import Mapping
from typing import Any

import msgspec

from trialkit.analysis.queries import FoundTrial
from trialkit.api.corrected_cases import add_to_dataset
from trialkit.errors import UsageError
from trialkit.pages.site import Page, Site
from trialkit.project.config import Config
from trialkit.values.jsonable import to_text

Form = Mapping[str, str]

_USUAL_ANSWER_FIELDS = ("expected", "answer", "reference", "target", "expected_output", "label", "ideal")
_DEFAULT_DATASET = "cases.jsonl"


def show_add_case_form(site: Site, query: Form) -> Page:
    found = site.get_trial(query.get("trial", ""))
    return _build_page(site, found, _fill_form(found))


def add_case(config: Config, site: Site, form: Form) -> Page:
    """Add the case. If that fails, show the form again with the reason, and with everything that was typed."""
    found = site.get_trial(form.get("trial", ""))
    form = dict.fromkeys(("answer", "answer_kind", "answer_field", "dataset"), "") | dict(form)
    project = found.run.project if found.run.project in config.projects else ""
    try:
        message = add_to_dataset(config, form["dataset"].strip(), _parse_fields(form), project)
    except UsageError as error:
        return _build_page(site, found, form, error=str(error))
    return _build_page(site, found, form, added=message)


def _build_page(site: Site, found: FoundTrial, form: Form, error: str = "", added: str = "") -> Page:
    eval_names = dict.fromkeys(eval.name for eval in site.list_declared_evals() if eval.name)
    context = {"found": found, "form": form, "eval_names": list(eval_names), "error": error, "added": added}
    return Page("add_case.html", "Add to a dataset", context)


def _fill_form(found: FoundTrial) -> dict[str, str]:
    """Return the form's first values: the case's fields, and the trial's output as the answer to correct."""
    fields = {name: value for name, value in found.case().fields.items() if name != "id"}
    answer_field = next((name for name in fields if name.casefold() in _USUAL_ANSWER_FIELDS), "expected")
    output = found.result().trial.output
    old_answer = fields.pop(answer_field, output)

    form = {f"{_get_kind(value)}:{name}": to_text(value) for name, value in fields.items()}
    has_dataset_file = bool(found.run.evals[found.key.eval].case_files)
    return form | {
        "answer": to_text(output),
        "answer_kind": _get_kind(old_answer),
        "answer_field": answer_field,
        "dataset": found.eval if has_dataset_file else _DEFAULT_DATASET,
    }


def _get_kind(value: Any) -> str:
    return "text" if isinstance(value, str) else "json"


def _parse_fields(form: Form) -> dict[str, Any]:
    fields = {}
    for key, text in form.items():
        kind, _, name = key.partition(":")
        if kind in ("text", "json"):
            fields[name] = _parse_value(name, kind, text)
    answer_field = form["answer_field"].strip()
    if not answer_field:
        raise UsageError("name the field that is to hold the corrected answer")
    fields[answer_field] = _parse_value(answer_field, form["answer_kind"], form["answer"])
    return fields


def _parse_value(name: str, kind: str, text: str) -> Any:
    if kind != "json":
        return text
    try:
        return msgspec.json.decode(text)
    except msgspec.DecodeError as error:
        raise UsageError(f'"{name}" must be JSON, with quotes around any text: {error}') from None
