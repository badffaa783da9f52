"""A comparison for a person: the verdict, lost coverage, the figures, the changed cases, and the next command."""

import shlex
from collections.abc import Iterator
from typing import Any

from rich.padding import Padding
from rich.text import Text

from trialkit.cli.terminal import STYLES, table, text
from trialkit.records.comparisons import Comparison
from trialkit.views.comparison import HEADLINES, Section, headline, sections

_WORDS = {"worse": "bold red", "better": "bold green", "inconclusive": "yellow", "regressed": "red", "fixed": "green"}
_NUMBERS = ("cases", "base", "head", "change", "p", "rank", "cost", "tokens", "duration", "quality")


def comparison_view(comparison: Comparison, *, next_steps: bool = True, head: str = "") -> Iterator[Any]:
    """`head` is the path of head's run, if it is outside the store."""
    status = (HEADLINES[comparison.status], f"bold {STYLES[comparison.status]}")
    runs = (", " if comparison.ranked else " → ").join(comparison.runs)
    yield Text.assemble(status, f"  {headline(comparison)}  ", text(f"({runs})", "dim"))
    for section in sections(comparison):
        if not (comparison.ranked and section.folded):  # Each pair is too much here: --json and --markdown have them.
            yield ""
            yield from _section(section)
    if comparison.changed_cases and next_steps:
        first, steps = comparison.changed_cases[0], table("", "", indent=True)
        command = shlex.join(filter(None, ["trialkit", "show", head, first.head.trial[:8]]))
        steps.add_row(text(command, "cyan"), text("read the first at head", "dim"))
        yield from ["\nNext", steps]


def _section(section: Section) -> Iterator[Any]:
    yield text(section.title, "bold")
    if section.rows:
        headers, rows = section.filled()
        made = table(*headers, right=_NUMBERS, indent=True)
        for row in rows:
            made.add_row(*(text(cell, _WORDS.get(cell, "")) for cell in row))
        yield made
    yield from (Padding.indent(text(line), 2) for line in section.lines)
