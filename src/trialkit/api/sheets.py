"""The sheet that a reviewer fills in: drawing a sample for it, and reading it back."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from trialkit.analysis.queries import FoundTrial, TrialFilter, find_trials
from trialkit.analysis.sampling import get_gradable_scores, iter_review_order, sheet_rows
from trialkit.api.grades import Mark
from trialkit.api.stored import PathLike, opened_run
from trialkit.datasets.dispatch import read_rows
from trialkit.datasets.records import make_record
from trialkit.datasets.source import CaseSource, WarningCallback
from trialkit.errors import UsageError, did_you_mean, quote_names
from trialkit.formats.rows import Row
from trialkit.values.jsonable import to_text
from trialkit.values.text import pluralize, truncate

_COLUMNS = {name: name for name in ("trial", "id", "case", "eval", "repeat", "score", "grade", "note")}
_COLUMNS |= {"notes": "note", "comment": "note", "comments": "note"}

# The reader of datasets advises options of tk.cases, which a sheet does not have.
_ADVICE = {
    r"tk\.cases\(\.\.\., encoding=\"cp1252\"\)": "--encoding cp1252",
    r'encoding="([\w-]+)"': r"--encoding \1",
    r" If the file has no header, name its columns.*": "",
    r", or give a function that yields the records": "",
    r" Choose with sheet=\.": "",
    r"no such file or folder\..*? this one is \S+": "no such file.",
}


def sample(run: str, count: int, scores: list[str], wanted: TrialFilter, config: PathLike | None = None) -> list[Row]:
    """Rows for the next `count` trials of the random order that lack a manual grade for one of these scores."""
    with opened_run(run, config) as (store, record):
        scores = _chosen(find_trials(store, record, wanted), scores, record.id)
        drawn = islice(
            filter(None, (list(sheet_rows(each, scores)) for each in iter_review_order(store, record, wanted))), count
        )
        if rows := list(chain.from_iterable(drawn)):
            return rows
        raise UsageError(f"every trial of run {record.id} already has a manual grade for {quote_names(scores)}")


def _chosen(trials: Iterable[FoundTrial], scores: list[str], run: str) -> list[str]:
    """With none named: the manual scores and the judges' or, where there are neither, all."""
    examples = {
        (each.place.eval, *each.summary.scores, *each.summary.scorer_errors): each
        for each in trials
        if each.summary.output
    }
    grades = [grade for found in examples.values() for grade in get_gradable_scores(found.result()).values()]
    if not grades:
        raise UsageError(f"run {run} has no output with a score to grade, among the trials that were asked for")
    known = list(dict.fromkeys(name for grade in grades for name in (grade.name, grade.measure)))
    for score in scores:
        if score not in known:
            raise UsageError(
                f'run {run} has no score "{score}"; it has {quote_names(known)}.{did_you_mean(score, known)}'
            )
    usual = [grade for grade in grades if grade.source != "code"] or grades
    return list(dict.fromkeys(scores or (grade.name for grade in usual)))


def read_marks(path: Path, score: str, encoding: str | None, warn: WarningCallback) -> list[Mark]:
    """The rows that have a grade. `score` is for those that name none."""
    source, marks, blank = CaseSource(path, encoding=encoding), [], 0
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Name a file of grades.")
    for place, row in _rows(source, warn):
        mark = _mark(place, make_record(row, place, source))
        if mark.grade:
            marks.append(mark._replace(score=mark.score or score))
        elif mark.note:
            warn(f"{place}: this row has a note and no grade, and was left out")
        else:
            blank += 1
    if not marks:
        raise UsageError(f'{path}: no row has a grade. Fill in the column "grade", and save the file.')
    if blank:
        warn(f"{path}: left out {pluralize(blank, 'row')} with no grade")
    return marks


def _rows(source: CaseSource, warn: WarningCallback) -> Iterator[tuple[str, Any]]:
    try:
        yield from read_rows(source, Path.cwd(), lambda message: warn(_advised(message)))
    except UsageError as error:
        raise UsageError(_advised(str(error))) from None


def _advised(message: str) -> str:
    for theirs, ours in _ADVICE.items():
        message = re.sub(theirs, ours, message)
    return message


def _mark(place: str, record: dict[str, Any]) -> Mark:
    cells: dict[str, str] = {}
    for name, value in record.items():
        column, text = _COLUMNS.get(name.strip().casefold()), _cell(value)
        if column and text and cells.setdefault(column, text) != text:
            raise UsageError(f'{place}: two columns give the {column}. Rename or remove "{name}".')
    present = {_COLUMNS.get(name.strip().casefold()) for name in record}
    if "grade" not in present or not present & {"trial", "id", "case"}:
        found = quote_names(truncate(name, 30) for name in record)
        raise UsageError(f'{place}: grades need the columns "trial" (or "case") and "grade", and here are {found}')
    trial, repeat = cells.get("trial") or cells.get("id", ""), cells.get("repeat", "")
    if "grade" in cells and not (trial or "case" in cells):
        raise UsageError(f"{place}: this row has a grade, and names no trial or case")
    if not re.fullmatch(r"[0-9]{0,9}", repeat):
        raise UsageError(f'{place}: a repeat is a whole number from 0, not "{truncate(repeat, 20)}"')
    axes = {name[8:]: _cell(value) for name, value in record.items() if name.startswith("variant.") and _cell(value)}
    named = {name: cells.get(name, "") for name in ("grade", "score", "note", "case", "eval")}
    return Mark(**named, trial=trial, axes=axes, repeat=int(repeat) if repeat else None, place=place)


def _cell(value: Any) -> str:
    """Without the apostrophe that keeps a spreadsheet from reading text as a formula."""
    return "" if value is None else re.sub(r"^'(?=[=+@-])", "", to_text(value).strip())
