"""`trialkit runs` and `trialkit trials`: their flags, and the columns of their tables."""

from datetime import datetime
from functools import partial
from typing import Annotated, Any

from cyclopts import Parameter, validators

from trialkit.analysis.queries import TrialFilter
from trialkit.api.history import RunFilter, covers_many_runs, list_flaky, list_runs, list_trials
from trialkit.cli.flags import GROUPS, ConfigFlag, decode_flags, flags_of, read_given_flags, switch
from trialkit.cli.listing import Cells, Format, Name, print_rows
from trialkit.cli.terminal import status_text, text
from trialkit.errors import UsageError
from trialkit.formats.rows import Row
from trialkit.records.cases import format_case_id, format_variant
from trialkit.records.usage import Cost
from trialkit.values.jsonable import to_text
from trialkit.values.text import format_score, truncate

GroupBy = Annotated[
    list[str] | None, Parameter(group=GROUPS["Output"], metavar="KEY", help="Group and summarize by this. Repeatable.")
]
Limit = Annotated[
    int | None, Parameter(group=GROUPS["Output"], validator=validators.Number(gte=1), help="List at most this many.")
]

_RUN_HELP = "A run id or id prefix, last, last~N, or folders of results, bundles or globs. [default: last]"


@flags_of(RunFilter)
def runs(
    *folder: Annotated[str, Parameter(help="Folders of results, bundles or globs. [default: the store]")],
    group_by: GroupBy = None,
    limit: Limit = None,
    format: Format = "table",
    config: ConfigFlag = None,
    **flags: Any,
) -> None:
    """List runs, newest first. When they are grouped by a label, show how each measure varies across runs."""
    rows = list_runs(decode_flags(RunFilter, flags), _split_keys(group_by), limit, config, folder)
    to_cells = _generic_cells if group_by else _run_cells
    print_rows(rows, format, to_cells, limit, if_empty="No runs.")


@flags_of(TrialFilter)
def trials(
    *run: Annotated[str, Parameter(help=_RUN_HELP)],
    all: Annotated[bool, switch("Filters", "Search every run in the history.")] = False,
    label: Annotated[
        list[str] | None, Parameter(group=GROUPS["Filters"], help="Search every run with this label, given as K=V.")
    ] = None,
    flaky: Annotated[bool, switch("Filters", "List flaky cases, which both pass and fail on the same code.")] = False,
    group_by: GroupBy = None,
    limit: Limit = None,
    format: Format = "table",
    config: ConfigFlag = None,
    **flags: Any,
) -> None:
    """List a run's trials, or search the trials of many runs."""
    run_filter = None
    if all or label or covers_many_runs(run):
        run_filter = RunFilter(**read_given_flags(RunFilter, {"labels": label}))
    trial_filter = decode_flags(TrialFilter, flags)

    if flaky:
        filters_by_result = (
            trial_filter.status or trial_filter.score or trial_filter.text or trial_filter.error is not None
        )
        if run_filter or group_by or filters_by_result:
            raise UsageError("--flaky lists one run's cases, which only --eval, --axis and --case narrow")
        cases = list_flaky(run[0] if run else None, trial_filter, limit, config)
        if_empty = "No case both passed and failed, in repeats or in runs of this code."
        print_rows(cases, format, _generic_cells, limit, if_empty)
        return

    rows = list_trials(run, run_filter, trial_filter, _split_keys(group_by), limit, config)
    to_cells = _generic_cells if group_by else partial(_trial_cells, show_run=run_filter is not None)
    print_rows(rows, format, to_cells, limit, if_empty="No trials match.")


def _split_keys(group_by: list[str] | None) -> list[str]:
    """`--group-by a,b` means the same as `--group-by a --group-by b`."""
    keys = ",".join(group_by or []).split(",")
    return [key.strip() for key in keys if key.strip()]


def _run_cells(row: Row) -> Cells:
    started = datetime.fromisoformat(row["started"]).astimezone()
    counts = [f"{count:,} {status}" for status, count in row["counts"].items() if count]
    return {
        "run": text(row["id"]),
        "started": text(f"{started:%Y-%m-%d %H:%M}"),
        "status": status_text(row["status"]),
        "project": text(row["project"] or ""),
        "evals": Name(", ".join(row["evals"]), 30),
        "trials": text(", ".join(counts)),
        "stale": text(", ".join(row["stale"]), "yellow"),
        "git": Name(_format_git(row["git"]) if row["git"] else "", 36),
        "labels": Name(format_variant(row["labels"]), 60),
        "error": text(truncate(row["error"] or "", 80), "red"),
    }


def _format_git(git: dict[str, Any]) -> str:
    """Return text such as "main 3f9a12c+", where the plus sign marks uncommitted changes."""
    branch = git["branch"] or ""
    commit = (git["commit"] or "")[:7]
    if git["dirty"]:
        commit += "+"
    return f"{branch} {commit}".strip()


def _trial_cells(row: Row, show_run: bool) -> Cells:
    case = format_case_id(row["case"])
    if row["repeat"]:
        case = f"{case} #{row['repeat']}".strip()
    output = "" if row["output"] is None else to_text(row["output"])
    scores = {name: format_score(value) for name, value in row["scores"].items()} | row["stars"]
    return {
        "run": text(row["run"] if show_run else ""),
        "trial": text(row["id"][:8]),
        "eval": text(row["eval"]),
        "variant": Name(format_variant(row["variant"]), 30),
        "case": Name(case, 24),
        "status": status_text(row["status"]),
        "scores": text(" ".join(f"{name}={score}" for name, score in scores.items())),
        "cost": text(Cost(**row["cost"]) if row["usage"]["calls"] else ""),
        "cache hits": text(row["cache_hits"] or ""),
        "output": text(truncate(output, 40)),
        "reason": text(truncate(row["error"] or row["reason"] or "", 60)),
    }


def _generic_cells(row: Row) -> Cells:
    """Format a row of a group or of a flaky case: a column for each key, and one for each score."""
    values = {name: value for name, value in row.items() if name not in ("scores", "same_cases")}
    for name, mean in row.get("scores", {}).items():
        column = f"scores.{name}" if name in values else name
        values[column] = mean
    if row.get("same_cases") is False:
        values["note"] = "the runs' cases differ"
    return {name: Name(_format_value(value), 40) for name, value in values.items()}


def _format_value(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:.4g}"
    if isinstance(value, dict):
        return format_variant(value)
    return to_text(value)
