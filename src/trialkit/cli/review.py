"""`trialkit grade` and `trialkit agreement`."""

import sys
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter, validators
from rich.text import Text

from trialkit.analysis.queries import TrialFilter
from trialkit.api import grades, sheets
from trialkit.api.agreement import measure_judges
from trialkit.api.report_files import open_report_file
from trialkit.cli.agreement_view import agreement_view
from trialkit.cli.flags import ConfigFlag, flags_of, given, switch
from trialkit.cli.terminal import console, print_json, show, status_text, text
from trialkit.config.options import decode_options
from trialkit.errors import UsageError
from trialkit.formats.rows import Row, write_csv
from trialkit.records.trials import TRIAL_STATUSES
from trialkit.values.text import pluralize

RunName = Annotated[str, Parameter(help="An id, its start, last or last~N.")]
Scores = Annotated[list[str] | None, Parameter(metavar="NAME", help="Only this score. Repeatable.")]


@flags_of(TrialFilter, only=["eval", "axis"])
def grade(
    *words: Annotated[
        str, Parameter(help="TRIAL, then GRADE or SCORE=GRADE: pass, fail, 0 to 1, stars, or clear to take it back.")
    ],
    case: Annotated[str, Parameter(metavar="ID", help="In place of TRIAL, the one trial of this case.")] = "",
    note: Annotated[str, Parameter(help="Why.")] = "",
    file: Annotated[Path | None, Parameter(metavar="FILE", help="A CSV or workbook of grades to read.")] = None,
    sample: Annotated[
        int | None,
        Parameter(metavar="N", validator=validators.Number(gte=1), help="Write N random trials to a new --file."),
    ] = None,
    score: Annotated[
        list[str] | None, Parameter(metavar="NAME", help="The score of grades that name none, or those to sample.")
    ] = None,
    run: Annotated[str | None, Parameter(help="The run whose cases are meant. [default: last]")] = None,
    encoding: Annotated[str | None, Parameter(help="That of the file, if not UTF-8.")] = None,
    config: ConfigFlag = None,
    **flags: Any,
) -> None:
    """Give manual grades or override computed ones, which are kept. With --sample, draw trials to grade blind."""
    wanted, scores = decode_options(given(TrialFilter, flags), TrialFilter), score or []
    if (file or sample) and (words or case or note):
        raise UsageError("give grades on the command line or use a --file, but not both")
    if sample:
        return _write_sheet(_new_sheet(file), sheets.sample(run or "last", sample, scores, wanted, config))
    if len(scores) > 1:
        raise UsageError("grades that name no score can have only one --score. Write SCORE=GRADE for each.")
    named = "".join(scores)
    marks = sheets.read_marks(file, named, encoding, _warn) if file else _typed(list(words), case, named, note)
    done = grades.grade(marks, run, config, wanted)
    lines = [text(f"Stored {pluralize(done.grades, 'grade')} on {pluralize(done.trials, 'trial')}.")]
    for each in done.runs:
        counts = ", ".join(f"{count:,} {status}" for status in TRIAL_STATUSES if (count := each.summary.count(status)))
        lines.append(Text.assemble(f"Run {each.id}: ", status_text(each.status), f" ({counts})"))
        lines += [text(f"warning: {caveat}", "yellow") for caveat in grades.caveats(each.record)]
    return show(console(), *lines)


def _new_sheet(path: Path | None) -> Path:
    if path is None or path.suffix.lower() != ".csv":
        raise UsageError(f"a sample is written to a CSV file: give --file {path.stem if path else 'sheet'}.csv")
    if path.exists():
        raise UsageError(f"{path} exists, and may hold grades. To store them, leave out --sample; or name another.")
    return path


def _write_sheet(path: Path, rows: list[Row]) -> None:
    with open_report_file(path) as file:
        file.write("\ufeff")  # Without it, Excel reads UTF-8 as a local code page.
        write_csv(file, rows)
    drawn = pluralize(len({row["trial"] for row in rows}), "trial")
    show(console(), text(f'Wrote {drawn} to {path}. Fill in "grade", and then: trialkit grade --file {path}'))


def _warn(message: str) -> None:
    show(console(sys.stderr), text(f"warning: {message}", "yellow"))


def _typed(words: list[str], case: str, score: str, note: str) -> list[grades.Mark]:
    trial = "" if case or not words else words.pop(0)
    if not words or not (trial or case):
        raise UsageError("give a trial and its grade, as in `trialkit grade 3f9a12c4 pass`, or a sheet with --file")
    pairs = (word.rpartition("=") for word in words)
    return [grades.Mark(value, name or score, note, trial, case) for name, _, value in pairs]


def agreement(
    run: RunName = "last",
    /,
    *,
    score: Scores = None,
    against: Annotated[
        str | None, Parameter(metavar="NAME", help="A manual score to measure against, in place of overrides.")
    ] = None,
    json: Annotated[bool, switch("Output", "As JSON.")] = False,
    config: ConfigFlag = None,
) -> None:
    """Measure judges against manual grades, and correct their pass rates."""
    id, found = measure_judges(run, score or [], against, config)
    if json:
        return print_json({"run": id, "results": found})
    return show(console(), *[part for each in found for part in ("", *agreement_view(each))][1:])
