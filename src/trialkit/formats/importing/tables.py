"""A table of results, with a row for each trial."""

import re
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Annotated, Any, NamedTuple
from unicodedata import normalize

from trialkit.core.cases import field_named, parameter_name, variant_text
from trialkit.core.errors import UsageError, listing, suggestion
from trialkit.core.outputs import Metric, Output
from trialkit.core.record import Record
from trialkit.core.settings import flag
from trialkit.core.text import clip
from trialkit.core.trials import Result, Trial
from trialkit.core.values import canonical
from trialkit.datasets.read import read_records
from trialkit.datasets.source import CaseSource, Warn
from trialkit.formats.importing.gathering import Gathering, Json, failure
from trialkit.formats.importing.table_cells import decimal_mark, label_of, lookalikes, quantity, score

_ERRORS = {"error", "errored"}
_TOTALS = {"total", "totals", "grand total", "sum", "mean", "average", "avg", "overall"}


class Columns(Record, kw_only=True):
    """What a table's columns mean, and how to read its file."""

    case: Annotated[str | None, flag("What", "A table's column of case ids. [default: case or id]")] = None
    score: Annotated[list[str], flag("What", "A column of scores from 0 to 1. Repeatable. [default: score]")] = []
    repeat: Annotated[str | None, flag("What", "The column that tells a case's repeats apart.")] = None
    axis: Annotated[list[str], flag("What", "A column that tells variants apart. Repeatable.")] = []
    cluster: Annotated[str | None, flag("What", "The column that groups related cases.")] = None
    metric: Annotated[list[str], flag("What", "A column of quantities that are not grades. Repeatable.")] = []
    output: Annotated[str | None, flag("What", "The column of outputs. [default: output]")] = None
    sheet: Annotated[str | None, flag("How", "A workbook's sheet, by name.")] = None
    key: Annotated[str | None, flag("How", "The key of the list of rows, in a JSON or YAML object.")] = None
    encoding: Annotated[str | None, flag("How", "That of a table which is not UTF-8, such as cp1252.")] = None


class _Row(NamedTuple):
    place: str
    cells: Json
    case: str
    variant: Json
    repeat: str

    @property
    def cell(self) -> tuple[str, str]:
        return self.case, canonical(self.variant)

    @property
    def named(self) -> str:
        variant = f" ({variant_text(self.variant)})" if self.variant else ""
        return f'{self.place}: the case "{clip(self.case, 80)}"{variant}'

    def read(self, column: str, parse: Callable[[Any], float | None]) -> float | None:
        try:
            return parse(self.cells.get(column))
        except ValueError as error:
            raise UsageError(
                f'{self.place}: "{column}" is "{clip(label_of(self.cells[column]), 40)}", and {error}'
            ) from None


def read_table(path: Path, given: Columns, into: Gathering) -> None:
    source = CaseSource(path, key=given.key, sheet=given.sheet, encoding=given.encoding)

    def records() -> Iterator[tuple[str, Json]]:
        return _records(source, into.warn)

    # In JSON, any row may lack a key.
    columns = _resolved(given, list({name: None for _, cells in records() for name in cells}), path)
    survey = _Survey(columns)
    for each in records():
        survey.add(_row(*each, columns))
    for doubt in survey.doubts():
        into.warn(f"{path}: {doubt}")
    into.cluster = columns.cluster
    own = {columns.case, columns.repeat, columns.output, *columns.score, *columns.axis, *columns.metric}
    for row in (_row(*each, columns) for each in records()):
        others = {name: value for name, value in row.cells.items() if name not in own}
        fields = {name: value for name, value in others.items() if name not in survey.varying}
        fields |= {columns.cluster: label_of(row.cells.get(columns.cluster))} if columns.cluster else {}
        outputs = {name: Output(value) for name, value in others.items() if name not in fields and value != ""}
        into.add(_result(row, outputs, survey, into), fields)


def _records(source: CaseSource, warn: Warn) -> Iterator[tuple[str, Json]]:
    """The reader's advice is for an eval's `tk.cases`, so it is put in this command's terms."""

    def reworded(message: str) -> str:
        message = re.sub(r'(?:tk\.cases\(\.\.\., )?(encoding|sheet|key)=(?:"([^"]*)")?\)?', r"--\1 \2", message)
        return re.sub(r"(?<=[.)]) [^.]*tk\.cases\(.*", "", message).replace("--sheet .", "--sheet.")

    try:
        yield from read_records(source, Path(), lambda message: warn(reworded(message)))
    except UsageError as error:
        raise UsageError(reworded(str(error))) from None


def _resolved(given: Columns, names: list[str], path: Path) -> Columns:
    def find(name: str) -> str | None:
        return field_named(name, names) or field_named(parameter_name(name) or name, names)

    def one(option: str, name: str) -> str:
        if found := find(name):
            return found
        raise UsageError(
            f'{path} has no column "{name}" for --{option}; it has {listing(names)}.{suggestion(name, names)}'
        )

    def many(option: str, asked: list[str]) -> list[str]:
        parts = [part.strip() for each in asked for part in ([each] if find(each) else each.split(","))]
        return list(dict.fromkeys(one(option, part) for part in parts))

    case = one("case", given.case) if given.case else find("case") or find("id")
    scores = many("score", given.score or ([] if given.metric or not find("score") else ["score"]))
    if not case or not (scores or given.metric):
        needed = "scores with --score" if case else "case ids with --case"
        raise UsageError(f"{path}: name its column of {needed}. It has {listing(names)}.")
    return Columns(
        case=case,
        score=scores,
        repeat=given.repeat and one("repeat", given.repeat),
        axis=many("axis", given.axis),
        cluster=given.cluster and one("cluster", given.cluster),
        metric=many("metric", given.metric),
        output=one("output", given.output) if given.output else find("output"),
    )


def _row(place: str, cells: Json, columns: Columns) -> _Row:
    assert columns.case
    for name in filter(None, (columns.case, columns.repeat)):
        if not label_of(cells.get(name)):
            raise UsageError(f'{place}: "{name}" is empty. Fill it in, or remove the row if it is a total or a note.')
    variant = {
        name: normalize("NFC", value.strip()) if isinstance(value := cells.get(name), str) else value
        for name in columns.axis
    }
    return _Row(
        place, cells, label_of(cells[columns.case]), variant, label_of(columns.repeat and cells[columns.repeat])
    )


class _Survey:
    """What only the whole table can tell."""

    def __init__(self, columns: Columns) -> None:
        self.columns = columns
        self.varying: set[str] = set()
        """The columns that differ within some case. The others are the cases' fields."""
        self.marks: set[str] = set()
        self._first: dict[str, dict[str, int]] = {}
        self._places: dict[tuple[str, str], dict[str, str]] = {}
        self._ranks: dict[tuple[str, str], dict[str, int]] = {}
        self._labels: dict[str, set[str]] = {name: set() for name in (*columns.axis, columns.cluster) if name}
        self._last = ""

    def add(self, row: _Row) -> None:
        columns, self._last = self.columns, row.case
        hashes = {name: hash(label) for name, value in row.cells.items() if (label := label_of(value))}
        self.varying.update(name for name, _ in self._first.setdefault(row.case, hashes).items() ^ hashes.items())
        self.marks.update(filter(None, (decimal_mark(row.cells.get(n)) for n in (*columns.score, *columns.metric))))
        for name, labels in self._labels.items():
            labels.add(label_of(row.cells.get(name)))
        if columns.cluster in self.varying:
            raise UsageError(f'{row.named} has another "{columns.cluster}" above. A case is in one cluster.')
        if row.repeat in (places := self._places.setdefault(row.cell, {})):
            raise UsageError(
                f"{row.named} is also on {places[row.repeat]}. Name the column that tells the two apart: with --repeat "
                "for another try of the same system, or with --axis for another model or prompt."
            )
        places[row.repeat] = row.place

    def repeat(self, row: _Row) -> int:
        """From 0, in the order of the labels that its case and variant have."""
        if (cell := row.cell) not in self._ranks:
            self._ranks[cell] = {label: at for at, label in enumerate(sorted(self._places.pop(cell), key=_naturally))}
        return self._ranks[cell][row.repeat]

    def doubts(self) -> Iterator[str]:
        for name, labels in self._labels.items():
            if pair := lookalikes(sorted(labels)):
                yield f'"{name}" has both {pair}, which count as different. If they are one, spell them alike.'
        if self._last.lower().rstrip(":") in _TOTALS:
            yield f'its last row, "{self._last}", counts as a case. If it is a total, remove it and import again.'


def _naturally(label: str) -> list[tuple[int, str]]:
    """Orders "run 2" before "run 10"."""
    return [(len(part) * (at % 2), part) for at, part in enumerate(re.split(r"(\d+)", label))]


def _result(row: _Row, outputs: dict[str, Output], survey: _Survey, into: Gathering) -> Result:
    columns, number = survey.columns, partial(quantity, marks=survey.marks)
    broken = [name for name in columns.score if label_of(row.cells.get(name)).lower() in _ERRORS]
    trial = Trial(
        "",
        "results",
        row.case,
        row.variant,
        survey.repeat(row),
        ended="errored" if broken else "returned",
        output=row.cells.get(columns.output or ""),
        error=failure(f'"{broken[0]}" says so') if broken else None,
        metrics={name: Metric(value) for name in columns.metric if (value := row.read(name, number)) is not None},
        outputs=outputs,
    )
    scores = [name for name in columns.score if name not in broken]
    return Result(trial, tuple(into.grade(name, row.read(name, score)) for name in scores))
