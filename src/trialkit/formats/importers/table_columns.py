"""Matching the column names that the user gave to the columns that a table has."""

from pathlib import Path
from typing import NamedTuple

from trialkit.errors import UsageError, did_you_mean, quote_names
from trialkit.formats.importers.options import TableOptions
from trialkit.records.cases import find_field, parameter_name


class ColumnRoles(NamedTuple):
    """Which columns of a table hold each part of a trial. The names are spelled as the table spells them."""

    case: str | None
    """None if the rows have no ids, and are numbered."""
    scores: list[str]
    repeat: str | None
    axes: list[str]
    cluster: str | None
    metrics: list[str]
    output: str | None

    @property
    def needs_grading(self) -> bool:
        """Whether the table has only outputs, for a person to grade."""
        return not self.scores and not self.metrics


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
    output = require_if_given("output", options.output) or find("output")
    # Numbered rows are all different cases, so they cannot be each other's repeats or variants.
    if not case and (not output or options.axis or options.repeat):
        raise UsageError(
            f"{path}: name its column of case ids with --case or, if each row is an output to grade, "
            f"that column with --output. It has {quote_names(names)}."
        )
    if not scores and not options.metric and not output:
        raise UsageError(
            f"{path}: name its column of scores with --score or, to grade it by hand, its column of outputs with "
            f"--output. It has {quote_names(names)}."
        )

    return ColumnRoles(
        case=case,
        scores=scores,
        repeat=require_if_given("repeat", options.repeat),
        axes=require_all("axis", options.axis),
        cluster=require_if_given("cluster", options.cluster),
        metrics=require_all("metric", options.metric),
        output=output,
    )
