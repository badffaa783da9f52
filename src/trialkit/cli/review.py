"""`trialkit grade` and `trialkit agreement`: manual grading, and checking LLM judges against it."""

import sys
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter, validators
from rich.text import Text

from trialkit.analysis.queries import TrialFilter
from trialkit.api import grades, sheets
from trialkit.api.agreement import measure_judges
from trialkit.api.report_files import open_report_file
from trialkit.api.run_result import format_status_counts
from trialkit.cli.agreement_view import agreement_view, reviewer_agreement_view
from trialkit.cli.flags import ConfigFlag, ReviewerFlag, decode_flags, flags_of, switch
from trialkit.cli.terminal import console, print_json, show, status_text, text
from trialkit.errors import UsageError
from trialkit.formats.rows import Row, write_csv
from trialkit.project.config import find_config
from trialkit.project.reviewer import resolve_reviewer
from trialkit.values.text import pluralize
from trialkit.views.reviews import describe_disputes

RunName = Annotated[str, Parameter(help="A run id or id prefix, last or last~N.")]
Scores = Annotated[list[str] | None, Parameter(metavar="NAME", help="Only this score. Repeatable.")]


@flags_of(TrialFilter, only=["eval", "axis"])
def grade(
    *words: Annotated[
        str,
        Parameter(help="TRIAL, then [SCORE=]GRADE. GRADE is pass, fail, 0 to 1, clear, or 1 to 5 for a star rating."),
    ],
    case: Annotated[str, Parameter(metavar="ID", help="Grade the only trial of this case, instead of TRIAL.")] = "",
    note: Annotated[str, Parameter(help="The reason for the grade. Without it, your earlier note is kept.")] = "",
    reviewer: ReviewerFlag = None,
    file: Annotated[
        Path | None, Parameter(metavar="FILE", help="A CSV or Excel file of grades, or for --sample.")
    ] = None,
    sample: Annotated[
        int | None,
        Parameter(metavar="N", validator=validators.Number(gte=1), help="Write N random trials to a new --file."),
    ] = None,
    score: Annotated[
        list[str] | None, Parameter(metavar="NAME", help="The score to grade by default, or the scores to sample.")
    ] = None,
    run: Annotated[str | None, Parameter(help="The run to grade. [default: last]")] = None,
    encoding: Annotated[str | None, Parameter(help="The file's encoding, if it is not UTF-8.")] = None,
    config: ConfigFlag = None,
    **flags: Any,
) -> None:
    """Grade trials manually. Yours overrides a computed grade, which is kept. --sample picks trials to review."""
    trial_filter = decode_flags(TrialFilter, flags)
    scores = score or []
    has_typed_grade = bool(words or case or note)
    if has_typed_grade and (file or sample):
        raise UsageError("give grades on the command line or use a --file, but not both")
    if sample:
        path = _check_new_sheet(file)
        reviewer = resolve_reviewer(reviewer, find_config(config).root)
        _write_sheet(path, sheets.sample(run or "last", sample, scores, trial_filter, reviewer, config))
        return

    if len(scores) > 1:
        raise UsageError("grades that name no score can have only one --score. Write SCORE=GRADE for each.")
    default_score = scores[0] if scores else ""
    if file:
        inputs = sheets.read_grades(file, default_score, encoding, _warn)
    else:
        inputs = _parse_typed_grades(list(words), case, default_score, note)
    _print_result(grades.grade(inputs, run, config, trial_filter, reviewer))


def _print_result(result: grades.GradingResult) -> None:
    stored = pluralize(result.grades, "grade")
    if result.notes:
        stored += f" and {pluralize(result.notes, 'note')} without a grade"
    lines = [text(f"Stored {stored} on {pluralize(result.trials, 'trial')}.")]
    if result.disputed:
        lines.append(text(f"warning: {describe_disputes(result.disputed)}", "yellow"))
    for run in result.runs:
        counts = format_status_counts(run.summary)
        lines.append(Text.assemble(f"Run {run.id}: ", status_text(run.status), f" ({counts})"))
        lines += [text(f"warning: {warning}", "yellow") for warning in grades.grading_warnings(run.record)]
    show(console(), *lines)


def _check_new_sheet(path: Path | None) -> Path:
    """Return the path if it names a CSV file that does not exist yet."""
    if path is None or path.suffix.lower() != ".csv":
        stem = path.stem if path else "sheet"
        raise UsageError(f"a sample is written to a CSV file: give --file {stem}.csv")
    if path.exists():
        raise UsageError(f"{path} exists, and may hold grades. To store them, leave out --sample; or name another.")
    return path


def _write_sheet(path: Path, rows: list[Row]) -> None:
    with open_report_file(path) as file:
        file.write("\ufeff")  # Without a byte order mark, Excel reads UTF-8 as a local code page.
        write_csv(file, rows)
    trials = pluralize(len({row["trial"] for row in rows}), "trial")
    show(console(), text(f'Wrote {trials} to {path}. Fill in "grade", and then: trialkit grade --file {path}'))


def _warn(message: str) -> None:
    show(console(sys.stderr), text(f"warning: {message}", "yellow"))


def _parse_typed_grades(words: list[str], case: str, default_score: str, note: str) -> list[grades.GradeInput]:
    """Parse `TRIAL [SCORE=]GRADE...`. With `--case`, there is no TRIAL."""
    trial = ""
    if words and not case:
        trial, *words = words
    if note and not words:
        words = [""]  # A note without a grade.
    if not words or not (trial or case):
        raise UsageError("give a trial and its grade, as in `trialkit grade 3f9a12c4 pass`, or a sheet with --file")
    inputs = []
    for word in words:
        score, _, value = word.rpartition("=")
        if not value.strip() and not note:
            raise UsageError(f'"{word}" gives no grade: write one, as in correct=pass, or give a --note')
        inputs.append(grades.GradeInput(value, score or default_score, note or None, trial=trial, case=case))
    return inputs


def agreement(
    run: RunName = "last",
    /,
    *,
    score: Scores = None,
    against: Annotated[
        str | None, Parameter(metavar="NAME", help="Use this manual score as the ground truth, instead of overrides.")
    ] = None,
    json: Annotated[bool, switch("Output", "Print the results as JSON.")] = False,
    config: ConfigFlag = None,
) -> None:
    """Measure how well judges agree with reviewers, and reviewers with each other. Correct the judges' pass rates."""
    run_id, results, between_reviewers = measure_judges(run, score or [], against, config)
    if json:
        print_json({"run": run_id, "results": results, "reviewers": between_reviewers})
        return
    parts: list[Any] = []
    for view in (*map(agreement_view, results), *map(reviewer_agreement_view, between_reviewers)):
        if parts:
            parts.append("")
        parts.extend(view)
    show(console(), *parts)
