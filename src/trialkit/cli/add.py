"""`trialkit add`."""

import sys
from typing import Annotated, Any

import msgspec
from cyclopts import Parameter

from trialkit.api.add import add_cases, fields_of_trial, merged
from trialkit.cli.flags import ConfigFlag
from trialkit.cli.terminal import console, show, stdout_kept_for_data, text
from trialkit.errors import UsageError
from trialkit.evals.parameters import shown_path


def add(
    eval: Annotated[str, Parameter(help="The eval's name.")],
    /,
    *,
    field: Annotated[list[str] | None, Parameter(help="K=TEXT, or K:=JSON for another type. Repeatable.")] = None,
    trial: Annotated[str | None, Parameter(help="Start from this trial's case.")] = None,
    output_as: Annotated[str | None, Parameter(help="Keep that trial's output as this field.")] = None,
    project: Annotated[str, Parameter(help="The eval's project.")] = "",
    config: ConfigFlag = None,
) -> None:
    """Append a case to an eval's file: from --field, from a trial, or from JSON on standard input."""
    if output_as and not trial:
        raise UsageError("--output-as keeps a trial's output: name the trial with --trial")
    records = [fields_of_trial(trial, output_as, config)] if trial else [{}] if field else _from_stdin()
    changes = dict(map(_field, field or []))
    with stdout_kept_for_data():
        added = add_cases(eval, [merged(record, changes) for record in records], config, project)
    show(console(), *(text(f"Added case {case.id} to {shown_path(path)}") for case, path in added))


def _field(given: str) -> tuple[str, Any]:
    name, equals, value = given.partition("=")
    if not (equals and name.rstrip(":")):
        raise UsageError(f"--field {given}: write NAME=TEXT, or NAME:=JSON")
    return (name[:-1], _json(value, f"--field {given}")) if name.endswith(":") else (name, value)


def _from_stdin() -> list[dict[str, Any]]:
    content = "" if sys.stdin.isatty() else sys.stdin.buffer.read().decode("utf-8-sig", "surrogateescape").strip()
    if not content:
        raise UsageError("there is no case to add: give --field K=V, --trial ID, or a JSON object on standard input")
    lines = [line for line in content.split("\n") if line.strip()]
    is_jsonl = all(line.strip().startswith("{") and line.strip().endswith("}") for line in lines)
    data = [_json(line, "standard input") for line in lines] if is_jsonl else _json(content, "standard input")
    records = data if isinstance(data, list) else [data]
    if not records or not all(isinstance(record, dict) for record in records):
        raise UsageError('standard input: a case is a JSON object, as in {"question": "..."}')
    return records


def _json(source: str, where: str) -> Any:
    try:
        return msgspec.json.decode(source)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise UsageError(f"{where}: {error}") from None
