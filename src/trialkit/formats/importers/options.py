"""The options of `trialkit import`. Each field is also a command-line flag."""

from typing import Annotated

from trialkit.records.flags import flag
from trialkit.records.scores import PASS_AT
from trialkit.values.record import Record


class ImportOptions(Record, kw_only=True):
    """The name, pass threshold and labels that an imported run gets. They apply to every importer."""

    name: Annotated[str | None, flag("How", "The eval's name, by which runs pair in a comparison.")] = None
    pass_at: Annotated[float, flag("How", "Where a score passes.", ge=0, le=1)] = PASS_AT
    labels: Annotated[dict[str, str], flag("How", "K=V, kept with the run. Repeatable.", "--label")] = {}


class TableOptions(Record, kw_only=True):
    """What the columns of a table of results mean, and how to read its file."""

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
