"""A comparison in the terminal: the verdict, lost coverage, the results, the changed cases, and the next command."""

import shlex
from collections.abc import Iterator

from rich.console import RenderableType
from rich.padding import Padding
from rich.text import Text

from trialkit.cli.terminal import STYLES, table, text
from trialkit.records.comparisons import ChangedCase, Comparison
from trialkit.views.comparison import build_sections, format_compared_runs, format_headline
from trialkit.views.sections import Section
from trialkit.views.status import HEADLINES

_CELL_STYLES = {
    "worse": "bold red",
    "better": "bold green",
    "inconclusive": "yellow",
    "regressed": "red",
    "fixed": "green",
}
_NUMERIC_COLUMNS = ("cases", "base", "head", "mean", "change", "p", "rank", "cost", "tokens", "duration", "quality")


def comparison_view(comparison: Comparison, *, next_steps: bool = True, head: str = "") -> Iterator[RenderableType]:
    """Yield what to print. `head` is the path of head's run, if that is outside the store."""
    yield Text.assemble(
        (HEADLINES[comparison.status], f"bold {STYLES[comparison.status]}"),
        f"  {format_headline(comparison)}  ",
        text(f"({format_compared_runs(comparison)})", "dim"),
    )
    for section in build_sections(comparison):
        if comparison.ranked and section.collapsed:
            continue  # A ranking has too many pairs to print. --json and --markdown include them.
        yield ""
        yield from render_section(section)
    if comparison.changed_cases and next_steps:
        yield from _render_next_step(comparison.changed_cases[0], head)


def ranking_view(comparison: Comparison) -> Iterator[RenderableType]:
    """Yield a ranking to print after its runs' summaries. It has no status, because those give the verdicts."""
    yield text("\n\nRanking", "bold")
    for section in build_sections(comparison):
        if not section.collapsed:
            yield ""
            yield from render_section(section)


def render_section(section: Section) -> Iterator[RenderableType]:
    yield text(section.title, "bold")
    if section.rows:
        headers, rows = section.table()
        grid = table(*headers, right=_NUMERIC_COLUMNS, indent=True)
        for row in rows:
            grid.add_row(*(text(cell, _CELL_STYLES.get(cell, "")) for cell in row))
        yield grid
    for line in section.lines:
        yield Padding.indent(text(line), 2)


def _render_next_step(case: ChangedCase, head_path: str) -> Iterator[RenderableType]:
    command = ["trialkit", "show"]
    if head_path:
        command.append(head_path)
    command.append(case.head.trial[:8])
    grid = table("", "", indent=True)
    grid.add_row(text(shlex.join(command), "cyan"), text("read the first changed case at head", "dim"))
    yield "\nNext"
    yield grid
