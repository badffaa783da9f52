"""Matching the column names that the user gave to the columns that a table has."""

from pathlib import Path
from typing import NamedTuple

from trialkit.errors import UsageError, did_you_mean, quote_names
from trialkit.formats.importers.options import TableOptions
from trialkit.records.cases import find_field, parameter_name


class ColumnRoles(NamedTuple):
    """Which columns of a table hold each part of a trial. The names are spelled as the table spells them."""

    case: str
    scores: list[str]
    repeat: str | None
    axes: list[str]
    cluster: str | None
    metrics: list[str]
    output: str | None


def resolve_columns(options: TableOptions, names: list[str], path: Path) -> ColumnRoles:
    """Find the columns that the options name, and the default ones, among a table's `names`. Raises UsageError."""

    def find(name: str) -> str | None:
        return find_field(name, names) or find_field(parameter_name(name) or name, names)

    def require(flag: str, name: str) -> str:
        column = find(name)
        if not column:
            raise UsageError(
                f'{path} has no column "{name}" for --{flag}; it has {quote_names(names)}.{did_you_mean(name, names)}'
            )
        return column

    def require_if_given(flag: str, name: str | None) -> str | None:
        return require(flag, name) if name else None

    def require_all(flag: str, values: list[str]) -> list[str]:
        columns = []
        for value in values:
            # A value is a list of names with commas between them, unless a column has that very name.
            parts = [value] if find(value) else value.split(",")
            for part in parts:
                column = require(flag, part.strip())
                if column not in columns:
                    columns.append(column)
        return columns

    case = require_if_given("case", options.case) or find("case") or find("id")
    scores = require_all("score", options.score)
    if not scores and not options.metric and find("score"):
        scores = [require("score", "score")]
    if not case:
        raise UsageError(f"{path}: name its column of case ids with --case. It has {quote_names(names)}.")
    if not scores and not options.metric:
        raise UsageError(f"{path}: name its column of scores with --score. It has {quote_names(names)}.")

    return ColumnRoles(
        case=case,
        scores=scores,
        repeat=require_if_given("repeat", options.repeat),
        axes=require_all("axis", options.axis),
        cluster=require_if_given("cluster", options.cluster),
        metrics=require_all("metric", options.metric),
        output=require_if_given("output", options.output) or find("output"),
    )
