"""Grading spreadsheets: sample trials for a reviewer to grade, and read the filled-in sheet back."""

import re
from collections.abc import Iterable, Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

from trialkit.analysis.queries import FoundTrial, TrialFilter, find_trials
from trialkit.analysis.sampling import get_gradable_scores, iter_review_order, sheet_rows
from trialkit.api.grades import GradeInput
from trialkit.api.stored import open_run
from trialkit.api.stored_run import PathLike
from trialkit.datasets import hints
from trialkit.datasets.dispatch import read_rows
from trialkit.datasets.records import make_record
from trialkit.datasets.source import CaseSource, WarningCallback
from trialkit.errors import UsageError, did_you_mean, quote_names
from trialkit.formats.rows import Row
from trialkit.records.scores import Grade
from trialkit.store.added_scores import with_added_scores
from trialkit.values.jsonable import to_text
from trialkit.values.text import pluralize, truncate

_COLUMNS = {name: name for name in ("trial", "id", "case", "eval", "repeat", "score", "grade", "note", "reviewer")}
"""Maps each accepted header to the column that it means."""
_COLUMNS |= {"notes": "note", "comment": "note", "comments": "note"}
_AXIS_PREFIX = "variant."

# Sheets are read by the dataset readers, whose hints suggest options of tk.cases. Each such hint is replaced with the
# flag of `trialkit grade`, or removed.
_HINT_REPLACEMENTS = {
    hints.ENCODING_EXAMPLES: '--encoding cp1252 for CSV from Excel, --encoding utf-16 for "Unicode text" or PowerShell',
    hints.UTF16_CALL: "--encoding utf-16-le",
    hints.UTF16_OPTION: "--encoding utf-16-le",
    hints.OR_GIVE_A_FUNCTION: "",
    f" {hints.NO_HEADER_HINT}": "",
    f" {hints.CHOOSE_SHEET_HINT}": "",
}


def sample(
    run: str, count: int, scores: list[str], trial_filter: TrialFilter, reviewer: str, config: PathLike | None = None
) -> list[Row]:
    """Return sheet rows for the next `count` trials, in a fixed random order, that the reviewer has not graded."""
    with open_run(run, config) as (store, record):
        record = with_added_scores(store, record)
        scores = _choose_scores(find_trials(store, record, trial_filter), scores, record.id)
        trials = iter_review_order(store, record, trial_filter)
        rows_by_trial = (list(sheet_rows(trial, scores, reviewer)) for trial in trials)
        ungraded = (trial_rows for trial_rows in rows_by_trial if trial_rows)
        rows = list(chain.from_iterable(islice(ungraded, count)))
    if not rows:
        raise UsageError(
            f"every trial of run {record.id} already has a manual grade for {quote_names(scores)} from {reviewer}"
        )
    return rows


def _choose_scores(trials: Iterable[FoundTrial], requested: list[str], run_id: str) -> list[str]:
    """Validate the requested score names. The default is the manual and judge scores or, if there are none, all."""
    # Loading a trial is slow, so load only one for each combination of eval and score names.
    examples = {}
    for trial in trials:
        if trial.summary.output:
            examples[(trial.key.eval, *trial.summary.scores, *trial.summary.scorer_errors)] = trial
    grades: list[Grade] = []
    for trial in examples.values():
        grades.extend(get_gradable_scores(trial.run.evals[trial.key.eval], trial.result()).values())
    if not grades:
        raise UsageError(f"run {run_id} has no output with a score to grade, among the trials that were asked for")

    known = list(dict.fromkeys(name for grade in grades for name in (grade.name, grade.measure)))
    for score in requested:
        if score not in known:
            raise UsageError(
                f'run {run_id} has no score "{score}"; it has {quote_names(known)}.{did_you_mean(score, known)}'
            )
    if requested:
        return list(dict.fromkeys(requested))
    subjective = [grade for grade in grades if grade.source != "code"]
    return list(dict.fromkeys(grade.name for grade in subjective or grades))


def read_grades(path: Path, default_score: str, encoding: str | None, warn: WarningCallback) -> list[GradeInput]:
    """Read the rows that have a grade or a note. `default_score` applies to rows that name no score."""
    source = CaseSource(path, encoding=encoding)
    if path.is_dir():
        raise UsageError(f"{path} is a folder. Name a file of grades.")
    inputs = []
    blank_rows = 0
    for location, row in _read_sheet(source, warn):
        grade_input = _parse_row(location, make_record(row, location, source))
        if grade_input.grade or grade_input.note:
            inputs.append(grade_input._replace(score=grade_input.score or default_score))
        else:
            blank_rows += 1
    if not inputs:
        raise UsageError(f'{path}: no row has a grade. Fill in the column "grade", and save the file.')
    if blank_rows:
        warn(f"{path}: left out {pluralize(blank_rows, 'row')} with no grade")
    return inputs


def _read_sheet(source: CaseSource, warn: WarningCallback) -> Iterator[tuple[str, Any]]:
    folder = Path.cwd()
    path = source.path(folder)
    assert path
    replacements = _HINT_REPLACEMENTS | {hints.describe_missing_path(path): "no such file."}

    def replace_hints(message: str) -> str:
        for hint, replacement in replacements.items():
            message = message.replace(hint, replacement)
        return message

    try:
        yield from read_rows(source, folder, lambda message: warn(replace_hints(message)))
    except UsageError as error:
        raise UsageError(replace_hints(str(error))) from None


def _parse_row(location: str, record: dict[str, Any]) -> GradeInput:
    columns = set()
    cells: dict[str, str] = {}  # Only those that are not blank.
    axes = {}
    for header, value in record.items():
        text = _cell_text(value)
        column = _COLUMNS.get(header.strip().casefold())
        columns.add(column)
        if not text:
            continue
        if column:
            if cells.get(column, text) != text:
                raise UsageError(f'{location}: two columns give the {column}. Rename or remove "{header}".')
            cells[column] = text
        elif header.startswith(_AXIS_PREFIX):
            axes[header.removeprefix(_AXIS_PREFIX)] = text

    if "grade" not in columns or columns.isdisjoint({"trial", "id", "case"}):
        headers = quote_names(truncate(header, 30) for header in record)
        raise UsageError(f'{location}: grades need the columns "trial" (or "case") and "grade", and here are {headers}')
    trial = cells.get("trial") or cells.get("id", "")
    if ("grade" in cells or "note" in cells) and not trial and "case" not in cells:
        raise UsageError(f"{location}: this row has a grade or a note, and names no trial or case")
    repeat = cells.get("repeat", "")
    if not re.fullmatch(r"[0-9]{0,9}", repeat):
        raise UsageError(f'{location}: a repeat is a whole number from 0, not "{truncate(repeat, 20)}"')
    return GradeInput(
        grade=cells.get("grade", ""),
        score=cells.get("score", ""),
        note=cells.get("note"),
        reviewer=cells.get("reviewer", ""),
        trial=trial,
        case=cells.get("case", ""),
        eval=cells.get("eval", ""),
        axes=axes,
        repeat=int(repeat) if repeat else None,
        location=location,
    )


def _cell_text(value: Any) -> str:
    """Return a cell as text, without the leading apostrophe that stops a spreadsheet from reading it as a formula."""
    if value is None:
        return ""
    return re.sub(r"^'(?=[=+@-])", "", to_text(value).strip())
