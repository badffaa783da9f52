"""`trialkit runs` and `trialkit trials`."""

import sys
from collections.abc import Callable, Iterable
from datetime import datetime
from functools import partial
from itertools import islice
from typing import Annotated, Any, Literal

from cyclopts import Parameter, validators
from rich.text import Text

from trialkit.analysis.queries import TrialFilter
from trialkit.api.history import RunFilter, list_flaky, list_runs, list_trials
from trialkit.cli.flags import GROUPS, ConfigFlag, flags_of, given, switch
from trialkit.cli.terminal import console, show, status_text, table, text
from trialkit.config.options import decode_options
from trialkit.errors import UsageError
from trialkit.formats.rows import Row, write_csv, write_json, write_jsonl
from trialkit.records.cases import format_variant
from trialkit.values.jsonable import to_text
from trialkit.values.text import truncate

Format = Annotated[Literal["table", "json", "jsonl", "csv"], Parameter(group=GROUPS["Output"], help="[default: table]")]
GroupBy = Annotated[
    list[str] | None, Parameter(group=GROUPS["Output"], metavar="KEY", help="Sum up by this. Repeatable.")
]
Limit = Annotated[int | None, Parameter(group=GROUPS["Output"], validator=validators.Number(gte=1), help="At most N.")]

RUN_HELP = "An id, its start, last, last~N, a bundle or a folder of results. [default: last]"
_TABLE_ROWS = 200
_WRITERS = {"json": write_json, "jsonl": write_jsonl, "csv": write_csv}


@flags_of(RunFilter)
def runs(
    folder: Annotated[str | None, Parameter(help="A folder of results or a bundle. [default: the store]")] = None,
    /,
    *,
    group_by: GroupBy = None,
    limit: Limit = None,
    format: Format = "table",
    config: ConfigFlag = None,
    **flags: Any,
) -> None:
    """List runs, newest first. Grouped by a label, give each measure's spread over the runs."""
    rows = list_runs(decode_options(given(RunFilter, flags), RunFilter), _keys(group_by), limit, config, folder)
    print_rows(rows, format, _plain_cells if group_by else _run_cells, limit, "No runs.")


@flags_of(TrialFilter)
def trials(
    run: Annotated[str | None, Parameter(help=RUN_HELP)] = None,
    /,
    *,
    all: Annotated[bool, switch("Filters", "Of every run in history.")] = False,
    label: Annotated[list[str] | None, Parameter(group=GROUPS["Filters"], help="Of every run with K=V.")] = None,
    flaky: Annotated[bool, switch("Filters", "List the cases that both pass and fail on the same code.")] = False,
    group_by: GroupBy = None,
    limit: Limit = None,
    format: Format = "table",
    config: ConfigFlag = None,
    **flags: Any,
) -> None:
    """List a run's trials, or search those of many runs."""
    many = RunFilter(**given(RunFilter, {"labels": label})) if all or label else None
    wanted = decode_options(given(TrialFilter, flags), TrialFilter)
    if flaky:
        if many or group_by or wanted.status or wanted.text or wanted.error is not None:
            raise UsageError("--flaky lists one run's cases, which only --eval, --axis and --case narrow")
        none = "No case both passed and failed, in repeats or in runs of this code."
        return print_rows(list_flaky(run, wanted, limit, config), format, _plain_cells, limit, none)
    rows = list_trials(run, many, wanted, _keys(group_by), limit, config)
    cells = _plain_cells if group_by else partial(_trial_cells, with_run=bool(many))
    return print_rows(rows, format, cells, limit, "No trials match.")


def _keys(group_by: list[str] | None) -> list[str]:
    return [key.strip() for each in group_by or [] for key in each.split(",") if key.strip()]


def print_rows(
    rows: Iterable[Row], format: str, cells: Callable[[Row], dict[str, Text]], limit: int | None, if_none: str
) -> None:
    if format in _WRITERS:
        sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
        return _WRITERS[format](sys.stdout, rows)
    most = limit or _TABLE_ROWS
    lines = [cells(row) for row in islice(rows, most + 1)]
    headers = [
        name for name in {name: None for line in lines for name in line} if any(line.get(name) for line in lines)
    ]
    made = table(*headers)
    for line in lines[:most]:
        made.add_row(*(line.get(name, "") for name in headers))
    if lines:
        show(console(), made)
    if not lines or len(lines) > most:
        print(f"These are the first {most}; --limit or --format gives more." if lines else if_none, file=sys.stderr)
    return None


def _run_cells(row: Row) -> dict[str, Text]:
    git = row["git"] or {}
    commit = (git.get("commit") or "")[:7] + "+" * git.get("dirty", False)
    return {
        "run": text(row["id"]),
        "started": text(f"{datetime.fromisoformat(row['started']).astimezone():%Y-%m-%d %H:%M}"),
        "status": status_text(row["status"]),
        "project": text(row["project"] or ""),
        "evals": text(truncate(", ".join(row["evals"]), 30)),
        "trials": text(", ".join(f"{count:,} {status}" for status, count in row["counts"].items() if count)),
        "stale": text(", ".join(row["stale"]), "yellow"),
        "git": text(" ".join(filter(None, [truncate(git.get("branch") or "", 24), commit]))),
        "labels": text(truncate(format_variant(row["labels"]), 60)),
    }


def _trial_cells(row: Row, with_run: bool) -> dict[str, Text]:
    return {
        "run": text(row["run"] if with_run else ""),
        "trial": text(row["id"][:8]),
        "eval": text(row["eval"]),
        "variant": text(truncate(format_variant(row["variant"]), 30)),
        "case": text(truncate(row["case"], 20) + (f" #{row['repeat']}" if row["repeat"] else "")),
        "status": status_text(row["status"]),
        "scores": text(" ".join(f"{name}={value:.3g}" for name, value in row["scores"].items())),
        "output": text(truncate("" if row["output"] is None else to_text(row["output"]), 40)),
        "reason": text(truncate(row["error"] or row["reason"] or "", 60)),
    }


def _plain_cells(row: Row) -> dict[str, Text]:
    def shown(value: Any) -> str:
        if isinstance(value, float):
            return f"{value:.4g}"
        return (
            "" if value is None else truncate(format_variant(value) if isinstance(value, dict) else to_text(value), 40)
        )

    flat = {name: value for name, value in row.items() if name not in ("scores", "same_cases")}
    flat |= {f"scores.{name}" if name in flat else name: mean for name, mean in row.get("scores", {}).items()}
    flat |= {"note": "the runs' cases differ"} if row.get("same_cases") is False else {}
    return {name: text(shown(value)) for name, value in flat.items()}
