"""`trialkit sample`, `trialkit grade` and `trialkit agreement`."""

import sys
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter, validators
from rich.text import Text

from trialkit.analysis.queries import TrialFilter
from trialkit.api import grades, sheets
from trialkit.api.agreement import measure_judges
from trialkit.api.reports import writing
from trialkit.cli.agreement_view import agreement_view
from trialkit.cli.flags import ConfigFlag, flags_of, given, switch
from trialkit.cli.terminal import console, print_json, show, status_text, text
from trialkit.core.errors import UsageError
from trialkit.core.options import decode_options
from trialkit.core.text import counted
from trialkit.core.trials import STATUSES
from trialkit.formats.rows import write_csv

RunName = Annotated[str, Parameter(help="An id, its start, last or last~N.")]
Scores = Annotated[list[str] | None, Parameter(metavar="NAME", help="Only this score. Repeatable.")]


@flags_of(TrialFilter, only=["eval", "axis"])
def sample(
    run: RunName = "last",
    /,
    *,
    count: Annotated[
        int, Parameter(name=["--count", "-n"], validator=validators.Number(gte=1), help="Trials. [default: 30]")
    ] = 30,
    score: Scores = None,
    output: Annotated[Path | None, Parameter(name=["--output", "-o"], metavar="FILE", help="A new CSV file.")] = None,
    config: ConfigFlag = None,
    **flags: Any,
) -> None:
    """Draw trials at random, as a CSV to grade blind. `trialkit grade --from FILE` reads it back."""
    if output and output.suffix.lower() != ".csv":
        raise UsageError(f"a sample is a CSV file: name it {output.stem}.csv")
    if output and output.exists():
        raise UsageError(f"{output} exists, and may hold grades. Remove it, or choose another name.")
    rows = sheets.sample(run, count, score or [], decode_options(given(TrialFilter, flags), TrialFilter), config)
    if output is None:
        sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
        return write_csv(sys.stdout, rows)
    with writing(output) as file:
        file.write("\ufeff")  # Without it, Excel reads UTF-8 as a local code page.
        write_csv(file, rows)
    drawn = counted(len({row["trial"] for row in rows}), "trial")
    return show(
        console(), text(f'Wrote {drawn} to {output}. Fill in "grade", and then: trialkit grade --from {output}')
    )


def grade(
    *words: Annotated[
        str, Parameter(help="TRIAL, then GRADE or SCORE=GRADE: pass, fail, 0 to 1, stars, or clear to take it back.")
    ],
    case: Annotated[str, Parameter(metavar="ID", help="In place of TRIAL, the one trial of this case.")] = "",
    note: Annotated[str, Parameter(help="Why.")] = "",
    file: Annotated[Path | None, Parameter(name="--from", metavar="FILE", help="A CSV or workbook of grades.")] = None,
    score: Annotated[str, Parameter(metavar="NAME", help="The score of the grades that name none.")] = "",
    run: Annotated[str | None, Parameter(help="The run whose cases are meant. [default: last]")] = None,
    encoding: Annotated[str | None, Parameter(help="That of the file, if not UTF-8.")] = None,
    config: ConfigFlag = None,
) -> None:
    """Give manual grades, or override computed ones, which are kept."""
    if file and (words or case or note):
        raise UsageError("give grades on the command line or with --from, but not both")
    marks = sheets.read_marks(file, score, encoding, _warn) if file else _typed(list(words), case, score, note)
    done = grades.grade(marks, run, config)
    lines = [text(f"Stored {counted(done.grades, 'grade')} on {counted(done.trials, 'trial')}.")]
    for each in done.runs:
        counts = ", ".join(f"{count:,} {status}" for status in STATUSES if (count := each.summary.count(status)))
        lines.append(Text.assemble(f"Run {each.id}: ", status_text(each.status), f" ({counts})"))
        lines += [text(f"warning: {caveat}", "yellow") for caveat in grades.caveats(each.record)]
    show(console(), *lines)


def _warn(message: str) -> None:
    show(console(sys.stderr), text(f"warning: {message}", "yellow"))


def _typed(words: list[str], case: str, score: str, note: str) -> list[grades.Mark]:
    trial = "" if case or not words else words.pop(0)
    if not words or not (trial or case):
        raise UsageError("give a trial and its grade, as in `trialkit grade 3f9a12c4 pass`, or a file with --from")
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
