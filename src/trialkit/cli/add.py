"""`trialkit add`: read new cases from flags, a trial or standard input, and append them to a dataset."""

import sys
from typing import Annotated, Any

import msgspec
from cyclopts import Parameter

from trialkit.api.add import add_cases, merge_fields, read_trial_fields
from trialkit.cli.flags import ConfigFlag
from trialkit.cli.terminal import console, redirect_user_output, show, text
from trialkit.errors import UsageError
from trialkit.evals.parameters import format_path


def add(
    eval: Annotated[str, Parameter(help="The name of the eval.")],
    /,
    *,
    field: Annotated[
        list[str] | None, Parameter(help="Set a field: NAME=TEXT, or NAME:=JSON for other types. Repeatable.")
    ] = None,
    trial: Annotated[str | None, Parameter(help="Copy the fields of this trial's case.")] = None,
    output_as: Annotated[str | None, Parameter(help="With --trial, save the trial's output as this field.")] = None,
    project: Annotated[str, Parameter(help="The project that the eval belongs to.")] = "",
    config: ConfigFlag = None,
) -> None:
    """Append a case to an eval's dataset file: from --field, from a trial, or from JSON on standard input."""
    if output_as and not trial:
        raise UsageError("--output-as keeps a trial's output: name the trial with --trial")
    if trial:
        records = [read_trial_fields(trial, output_as, config)]
    elif field:
        records = [{}]
    else:
        records = _read_stdin()
    changes = dict(_parse_field(argument) for argument in field or [])
    records = [merge_fields(record, changes) for record in records]
    with redirect_user_output():
        added = add_cases(eval, records, config, project)
    lines = [text(f"Added case {case.id} to {format_path(path)}") for case, path in added]
    show(console(), *lines)


def _parse_field(argument: str) -> tuple[str, Any]:
    name, equals, value = argument.partition("=")
    if not equals or not name.rstrip(":"):
        raise UsageError(f"--field {argument}: write NAME=TEXT, or NAME:=JSON")
    if name.endswith(":"):
        return name.removesuffix(":"), _parse_json(value, f"--field {argument}")
    return name, value


def _read_stdin() -> list[dict[str, Any]]:
    """Read one JSON object, a JSON array of objects, or JSON Lines."""
    content = ""
    if not sys.stdin.isatty():
        content = sys.stdin.buffer.read().decode("utf-8-sig", "surrogateescape").strip()
    if not content:
        raise UsageError("there is no case to add: give --field K=V, --trial ID, or a JSON object on standard input")

    lines = [line for line in content.split("\n") if line.strip()]
    is_jsonl = all(line.strip().startswith("{") and line.strip().endswith("}") for line in lines)
    if is_jsonl:
        records = [_parse_json(line, "standard input") for line in lines]
    else:
        data = _parse_json(content, "standard input")
        records = data if isinstance(data, list) else [data]
    if not records or not all(isinstance(record, dict) for record in records):
        raise UsageError('standard input: a case is a JSON object, as in {"question": "..."}')
    return records


def _parse_json(source: str, location: str) -> Any:
    try:
        return msgspec.json.decode(source)
    except (msgspec.DecodeError, UnicodeError) as error:
        raise UsageError(f"{location}: {error}") from None
