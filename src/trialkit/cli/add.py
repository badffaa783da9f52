"""`trialkit add`: read new cases from flags, a trial, a run or standard input, and append them to a dataset."""

import sys
from typing import Annotated, Any

import msgspec
from cyclopts import Parameter

from trialkit.analysis.queries import TrialFilter
from trialkit.api.add import add_cases, merge_fields, read_trial_fields
from trialkit.api.add_from_run import AddedCases, CasesFromRun, add_cases_from_run
from trialkit.cli.field_map import MapFlag, parse_field_map
from trialkit.cli.flags import ConfigFlag, decode_flags, flags_of
from trialkit.cli.terminal import console, redirect_user_output, show, text
from trialkit.errors import UsageError, quote_names
from trialkit.evals.parameters import format_path
from trialkit.values.text import pluralize


@flags_of(TrialFilter)
def add(
    eval_name: Annotated[str, Parameter(name="EVAL", help="The name of the eval.")],
    /,
    *,
    field: Annotated[
        list[str] | None, Parameter(help="Set a field: NAME=TEXT, or NAME:=JSON for other types. Repeatable.")
    ] = None,
    trial: Annotated[str | None, Parameter(help="Copy the fields of this trial's case.")] = None,
    from_run: Annotated[
        str | None, Parameter(name="--from", metavar="RUN", help="Add a case for each matching trial of this run.")
    ] = None,
    limit: Annotated[int | None, Parameter(metavar="N", help="With --from, add at most this many cases.")] = None,
    map: MapFlag = None,
    output_as: Annotated[
        str | None, Parameter(help="With --trial or --from, save the trial's output as this field.")
    ] = None,
    project: Annotated[str, Parameter(help="The project that the eval belongs to.")] = "",
    config: ConfigFlag = None,
    **flags: Any,
) -> None:
    """Append cases to an eval's dataset file: from --field, a trial, a run, or JSON on standard input."""
    changes = dict(_parse_field(argument) for argument in field or [])
    trial_filter = decode_flags(TrialFilter, flags)
    if from_run is not None:
        if trial:
            raise UsageError("give --from or --trial, but not both. To pick cases of a run, use --from RUN --case ID")
        request = CasesFromRun(from_run, trial_filter, limit, parse_field_map(map), changes, output_as)
        with redirect_user_output():
            report = add_cases_from_run(eval_name, request, config, project)
        _print_report(report)
        return

    if trial_filter != TrialFilter() or limit is not None or map:
        raise UsageError("the filters, --limit and --map apply to the trials of a run: name the run with --from")
    if output_as and not trial:
        raise UsageError("--output-as keeps a trial's output: name the trial with --trial, or its run with --from")
    if trial:
        records = [read_trial_fields(trial, output_as, config)]
    elif field:
        records = [{}]
    else:
        records = _read_stdin()
    records = [merge_fields(record, changes) for record in records]
    with redirect_user_output():
        added = add_cases(eval_name, records, config, project)
    lines = [text(f"Added case {case.id} to {format_path(path)}") for case, path in added]
    show(console(), *lines)


def _print_report(report: AddedCases) -> None:
    lines = [f"Added {pluralize(report.count, 'case')} to {format_path(report.path)}"]
    if report.duplicates:
        lines.append(f"Skipped {pluralize(report.duplicates, 'duplicate')}.")
    if report.without_input:
        lines.append(f"Skipped {pluralize(report.without_input, 'trace')} with no recorded input.")
    for parameter, source in report.field_map.items():
        lines.append(f'The field "{source}" was saved as "{parameter}".')
    if report.left_out:
        lines.append(f"Left out what the eval does not take: {quote_names(sorted(report.left_out))}.")
    if report.lacks_trace_id_column:
        lines.append('The file has no "trace_id" column. Add one to keep the id of the trace behind each new case.')
    show(console(), *(text(line) for line in lines))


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
