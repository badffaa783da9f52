"""A table of results, with a row for each trial."""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import Annotated, Any, NamedTuple

from trialkit.core.cases import field_named, parameter_name, variant_text
from trialkit.core.errors import UsageError, listing, suggestion
from trialkit.core.outputs import Metric, Output
from trialkit.core.record import Record
from trialkit.core.settings import flag
from trialkit.core.text import clip
from trialkit.core.trials import Result, Trial
from trialkit.core.values import canonical, text_of
from trialkit.datasets.read import read_records
from trialkit.datasets.source import CaseSource, Warn
from trialkit.formats.outside import Gathering, Json, failure

_WORDS = dict.fromkeys(("true", "pass", "passed", "yes", "y", "correct"), 1.0)
_WORDS |= dict.fromkeys(("false", "fail", "failed", "no", "n", "incorrect"), 0.0)
_MISSING = {"", "-", "–", "—", "na", "n/a", "#n/a", "<na>", "nan", "null", "none", "unscored"}
_ERRORS = {"error", "errored"}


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


def read_table(path: Path, given: Columns, into: Gathering) -> None:
    source = CaseSource(path, sheet=given.sheet, encoding=given.encoding)

    def records() -> Iterator[tuple[str, Json]]:
        return _records(source, into.warn)

    # In JSON, any row may lack a key.
    columns = _resolved(given, list({name: None for _, cells in records() for name in cells}), path)
    shared, repeats = _survey((_row(*each, columns) for each in records()), columns)
    into.cluster, ranks = columns.cluster, {}
    own = {columns.case, columns.repeat, columns.output, *columns.score, *columns.axis, *columns.metric}
    for row in (_row(*each, columns) for each in records()):
        if (cell := row.cell) not in ranks:
            ranks[cell] = {label: at for at, label in enumerate(sorted(repeats.pop(cell), key=_naturally))}
        others = {name: value for name, value in row.cells.items() if name not in own}
        fields = {name: value for name, value in row.cells.items() if name in shared and name in others}
        fields |= {columns.cluster: _label(row.cells.get(columns.cluster))} if columns.cluster else {}
        outputs = {name: Output(value) for name, value in others.items() if name not in fields and value != ""}
        into.add(_result(row, ranks[cell][row.repeat], outputs, columns, into), fields)


def _records(source: CaseSource, warn: Warn) -> Iterator[tuple[str, Json]]:
    """The reader's advice is for an eval's `tk.cases`, so it is put in this command's terms."""

    def reworded(message: str) -> str:
        message = re.sub(r'(?:tk\.cases\(\.\.\., )?(encoding|sheet)=(?:"([^"]*)")?\)?', r"--\1 \2", message)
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
        if not _label(cells.get(name)):
            raise UsageError(f'{place}: "{name}" is empty. Fill it in, or remove the row if it is a total or a note.')
    variant = {name: value.strip() if isinstance(value := cells.get(name), str) else value for name in columns.axis}
    return _Row(place, cells, _label(cells[columns.case]), variant, _label(columns.repeat and cells[columns.repeat]))


def _label(cell: Any) -> str:
    """As a case's id is made: a data frame turns a column of integers into floats as soon as one is missing."""
    if isinstance(cell, float) and cell.is_integer():
        return str(int(cell))
    return "" if cell is None else text_of(cell).strip()


def _survey(rows: Iterator[_Row], columns: Columns) -> tuple[set[str], dict[tuple[str, str], dict[str, str]]]:
    """The columns that never differ within a case, and the repeats of each case and variant, with their places."""
    first: dict[str, dict[str, int]] = {}
    names, varying = set[str](), set[str]()
    repeats: dict[tuple[str, str], dict[str, str]] = {}
    for row in rows:
        marks = {name: hash(_label(value)) for name, value in row.cells.items() if _label(value)}
        names.update(row.cells)
        varying.update(name for name, _ in first.setdefault(row.case, marks).items() ^ marks.items())
        case = f'the case "{clip(row.case, 80)}"'
        if columns.cluster in varying:
            raise UsageError(f'{row.place}: {case} has another "{columns.cluster}" above. A case is in one cluster.')
        if (earlier := repeats.setdefault(row.cell, {})).get(row.repeat):
            raise UsageError(
                f"{row.place}: {case}{f' ({variant_text(row.variant)})' if row.variant else ''} is also on "
                f"{earlier[row.repeat]}. Name the column that tells the two apart: with --repeat for another try of "
                "the same system, or with --axis for another model or prompt."
            )
        earlier[row.repeat] = row.place
    return names - varying, repeats


def _naturally(label: str) -> list[tuple[int, str]]:
    """Orders "run 2" before "run 10"."""
    return [(len(part) * (at % 2), part) for at, part in enumerate(re.split(r"(\d+)", label))]


def _result(row: _Row, repeat: int, outputs: dict[str, Output], columns: Columns, into: Gathering) -> Result:
    broken = [name for name in columns.score if _label(row.cells.get(name)).lower() in _ERRORS]
    trial = Trial(
        "",
        "results",
        row.case,
        row.variant,
        repeat,
        ended="errored" if broken else "returned",
        output=row.cells.get(columns.output or ""),
        error=failure(f'"{broken[0]}" says so') if broken else None,
        metrics={name: Metric(value) for name in columns.metric if (value := _number(row, name, False)) is not None},
        outputs=outputs,
    )
    scores = [name for name in columns.score if name not in broken]
    return Result(trial, tuple(into.grade(name, _number(row, name, True)) for name in scores))


def _number(row: _Row, column: str, is_score: bool) -> float | None:
    cell = _label(row.cells.get(column))
    if (word := cell.lower()) in _MISSING:
        return None
    digits, value = word.removesuffix("%").strip().replace("−", "-"), _WORDS.get(word, math.nan)
    # "1,250" may be a thousand and more, which a score cannot be.
    if re.fullmatch(r"-?\d*,\d+(e[-+]?\d+)?", digits) and (
        is_score or not re.fullmatch(r"-?[1-9]\d{0,2},\d{3}", digits)
    ):
        digits = digits.replace(",", ".")
    with suppress(ValueError):
        value = float(digits + "e-2" * word.endswith("%"))
    if math.isfinite(value) and (0 <= value <= 1 or not is_score):
        return value
    where = f'{row.place}: "{column}" is "{clip(cell, 40)}"'
    if not is_score:
        raise UsageError(f"{where}, and a metric is a number. Write it without units or separators of thousands.")
    fix = " For a quantity on another scale, use --metric." if math.isfinite(value) else ""
    raise UsageError(f"{where}, and a score is from 0 to 1, a percentage, true or false, pass or fail, or blank.{fix}")
