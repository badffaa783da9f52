"""Importing a table of results that has one row for each trial, in any format that a dataset can have."""

import re
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from trialkit.datasets.files import FORMATS
from trialkit.datasets.records import read_records
from trialkit.datasets.source import CaseSource
from trialkit.errors import UsageError
from trialkit.formats.importers.conversions import make_failure
from trialkit.formats.importers.run_builder import Json, RunBuilder
from trialkit.formats.importers.source import ImportSource
from trialkit.formats.importers.table_cells import parse_label, parse_number, parse_score
from trialkit.formats.importers.table_columns import resolve_columns
from trialkit.formats.importers.table_rows import TableProfile, TableRow, parse_row
from trialkit.records.outputs import Metric, Output
from trialkit.records.trials import GradedTrial, Trial

_ERROR_WORDS = {"error", "errored"}
_MANUAL_SCORE = "quality"

# An option in a dataset reader's advice: `sheet=`, `key="rows"` or `tk.cases(..., encoding="cp1252")`.
_OPTION_ADVICE = re.compile(r'(?:tk\.cases\(\.\.\., )?(?P<option>encoding|sheet|key)=(?:"(?P<value>[^"]*)")?\)?')
# A sentence that mentions `tk.cases`, and whatever follows it.
_OTHER_ADVICE = re.compile(r"(?<=[.)]) [^.]*tk\.cases\(.*")


class NotATableOfResults(UsageError):
    """A file has no rows, or lacks the columns that results need. It may be in some other format altogether."""


class TableImporter:
    """Reads a table in three passes, so that its rows never have to be in memory together."""

    name = "table"
    description = "a table"
    extensions: tuple[str, ...] = tuple(FORMATS)

    def matches(self, source: ImportSource) -> bool:
        return source.has_dataset_extension

    def read(self, source: ImportSource, builder: RunBuilder) -> None:
        source.release_json_document()

        # The first pass collects the column names, because in JSON any row may lack a key.
        names: dict[str, None] = {}
        try:
            for _, cells in _read_records(source, builder):
                names.update(dict.fromkeys(cells))
            columns = resolve_columns(source.table_options, list(names), source.path)
        except UsageError as error:
            raise NotATableOfResults(str(error)) from None
        builder.cluster = columns.cluster
        if not columns.case:
            builder.warn("the table has no ids, so its cases are numbered from 1, and comparisons pair them by row")
        if columns.needs_grading:
            builder.warn(
                f'the table has no scores, so its rows get the manual score "{_MANUAL_SCORE}": grade them in '
                "`trialkit view`. If a column holds scores, name it with --score."
            )

        # The second pass learns what a single row cannot show, such as the decimal mark.
        profile = TableProfile(columns)
        for number, (location, cells) in enumerate(_read_records(source, builder), start=1):
            profile.add(parse_row(location, cells, columns, number))
        for warning in profile.find_likely_mistakes():
            builder.warn(f"{source.path}: {warning}")

        # The third pass builds the trials.
        for number, (location, cells) in enumerate(_read_records(source, builder), start=1):
            row = parse_row(location, cells, columns, number)
            case_fields, outputs = _split_other_cells(row, profile)
            builder.add(_build_result(row, outputs, profile, builder), case_fields)


def _read_records(source: ImportSource, builder: RunBuilder) -> Iterator[tuple[str, Json]]:
    """Yield the location and the cells of each row, using the dataset readers."""

    def warn(message: str) -> None:
        builder.warn(_rewrite_advice(message))

    options = source.table_options
    dataset = CaseSource(source.path, key=options.key, sheet=options.sheet, encoding=options.encoding)
    try:
        yield from read_records(dataset, Path(), warn)
    except UsageError as error:
        raise UsageError(_rewrite_advice(str(error))) from None


def _rewrite_advice(message: str) -> str:
    """Turn a dataset reader's advice about `tk.cases` into flags of `trialkit import`, or drop it if there are none."""
    message = _OPTION_ADVICE.sub(r"--\g<option> \g<value>", message)
    message = _OTHER_ADVICE.sub("", message)
    return message.replace("--sheet .", "--sheet.")


def _split_other_cells(row: TableRow, profile: TableProfile) -> tuple[Json, dict[str, Output]]:
    """Split the cells that are not part of the result into the case's fields and the trial's named outputs.

    A column that is constant within every case describes the case. One that varies describes the trial.
    """
    columns = profile.columns
    result_columns = {columns.case, columns.repeat, columns.output, *columns.scores, *columns.axes, *columns.metrics}
    case_fields = {}
    outputs = {}
    for column, cell in row.cells.items():
        if column in result_columns:
            continue
        if column not in profile.varying_columns:
            case_fields[column] = cell
        elif cell != "":
            outputs[column] = Output(cell)
    if columns.cluster:
        case_fields[columns.cluster] = parse_label(row.cells.get(columns.cluster))
    return case_fields, outputs


def _build_result(row: TableRow, outputs: dict[str, Output], profile: TableProfile, builder: RunBuilder) -> GradedTrial:
    columns = profile.columns

    metrics = {}
    for column in columns.metrics:
        value = row.parse_cell(column, partial(parse_number, decimal_marks=profile.decimal_marks))
        if value is not None:
            metrics[column] = Metric(value)

    # The word "error" in place of a score marks the whole trial as errored.
    grades = []
    error = None
    for column in columns.scores:
        if parse_label(row.cells.get(column)).lower() not in _ERROR_WORDS:
            grades.append(builder.make_grade(column, row.parse_cell(column, parse_score)))
        elif error is None:
            error = make_failure(f'"{column}" says so')

    if columns.needs_grading:
        grades.append(builder.make_grade(_MANUAL_SCORE, None))

    trial = Trial(
        id="",
        eval="results",
        case=row.case_id,
        variant=row.variant,
        repeat=profile.get_repeat_number(row),
        ended="returned" if error is None else "errored",
        output=row.cells.get(columns.output or ""),
        error=error,
        metrics=metrics,
        outputs=outputs,
    )
    return GradedTrial(trial, tuple(grades))
