"""`trialkit optimize`: its flags, and its report."""

from collections.abc import Iterator
from typing import Annotated, Any

import msgspec
from cyclopts import Parameter
from rich.console import RenderableType
from rich.padding import Padding
from rich.text import Text

from trialkit.api.optimize import resume_search, start_search
from trialkit.cli.comparison_view import render_section
from trialkit.cli.flags import GROUPS, ConfigFlag, decode_flags, flags_of, read_given_flags
from trialkit.cli.model_commands import MODEL_SETTINGS, JsonFlag, ModelFlag, StageProgress, spend_line
from trialkit.cli.terminal import STYLES, console, print_json, redirect_user_output, show, table, text
from trialkit.config.settings import Settings
from trialkit.errors import UsageError
from trialkit.evals.parameters import format_path
from trialkit.optimization.request import SearchOptions, SearchRequest
from trialkit.optimization.result import OptimizationResult
from trialkit.records.run_status import EXIT_CODES
from trialkit.values.text import pluralize
from trialkit.views.comparison import difference_cells
from trialkit.views.numbers import format_measure_name, format_percent
from trialkit.views.sections import Section
from trialkit.views.status import HEADLINES

_SETTINGS = (*MODEL_SETTINGS, "repeats", "workers", "timeout")
_PHRASES = {
    "passed": "the candidate is better on the held-out cases",
    "failed": "no gain is proven",
    "incomplete": "the search can be resumed",
    "interrupted": "the search can be resumed",
}
_DIFF_STYLES = {"+": "green", "-": "red", "@": "dim"}
_MAX_DIFF_LINES = 60


@flags_of(SearchOptions, Settings, only=(*SearchOptions.__struct_fields__, *_SETTINGS))
def optimize(
    eval: Annotated[str | None, Parameter(help="The eval's name, its file, or FILE::EVAL. It needs holdout=.")] = None,
    /,
    *,
    axis: Annotated[
        str | None, Parameter(group=GROUPS["What"], metavar="NAME", help="The axis or parameter whose text to improve.")
    ] = None,
    project: Annotated[str | None, Parameter(group=GROUPS["What"], help="The project that has the eval.")] = None,
    resume: Annotated[
        str | None, Parameter(group=GROUPS["What"], metavar="[SEARCH]", help="Resume a search, by default the last.")
    ] = None,
    model: ModelFlag = None,
    json: JsonFlag = False,
    config: ConfigFlag = None,
    **flags: Any,
) -> int:
    """Search for a better prompt. Exits with 0 only if its gain on the held-out cases is significant."""
    settings = read_given_flags(Settings, flags)
    options = decode_flags(SearchOptions, flags)
    with redirect_user_output(), StageProgress() as progress:
        if resume:
            arguments = {"eval": eval, "axis": axis, "model": model, "project": project}
            given = {name: value for name, value in arguments.items() if value is not None}
            given |= {name: getattr(options, name) for name in read_given_flags(SearchOptions, flags)}
            result = resume_search(resume, given, settings, config, progress)
        elif eval and axis and model:
            request = SearchRequest(
                eval=eval, axis=axis, model=model, options=options, project=project or "", flags=settings
            )
            result = start_search(request, config, progress)
        else:
            raise UsageError(
                "name an eval, the axis to improve and the model that proposes texts, as in: "
                f"trialkit optimize {eval or 'EVAL'} --axis {axis or 'prompt'} --model {model or 'PROVIDER/MODEL'}"
            )
    if json:
        print_json(msgspec.to_builtins(result))
    else:
        show(console(), *_render_result(result))
    return EXIT_CODES[result.status]


def _render_result(result: OptimizationResult) -> Iterator[RenderableType]:
    yield Text.assemble(
        (HEADLINES[result.status], f"bold {STYLES[result.status]}"),
        f"  {_PHRASES[result.status]}  ",
        text(f"(search {result.id}, {pluralize(result.rounds, 'proposal')})", "dim"),
    )
    for reason in result.reasons:
        yield Padding.indent(text(reason), 2)
    for section in _build_sections(result):
        yield ""
        yield from render_section(section)
    if result.diff:
        yield ""
        yield from _render_diff(result.diff)
    for warning in result.warnings:
        yield Text.assemble("\n", ("warning: ", "yellow"), text(warning))
    if result.spend.usage.calls:
        yield ""
        yield spend_line("All models", result.spend)
    yield from _render_next_steps(result)


def _build_sections(result: OptimizationResult) -> Iterator[Section]:
    if result.comparison:
        rows = []
        for difference in [*result.comparison.comparisons, *result.comparison.rises]:
            name = format_measure_name(difference.measure, difference.unit)
            rows.append([name, f"{difference.n:,}", *difference_cells(difference)])
        headers = ["measure", "cases", "original", "candidate", "change", "95% interval", "p", "verdict"]
        yield Section(f"Held-out cases (run {result.run})", headers=headers, rows=rows)
    if result.development:
        figures = result.development
        row = ["pass rate", f"{figures.cases:,}", format_percent(figures.original), format_percent(figures.candidate)]
        headers = ["measure", "cases", "original", "candidate"]
        yield Section("Development cases (the search tuned for these)", headers=headers, rows=[row])


def _render_diff(diff: str) -> Iterator[RenderableType]:
    lines = diff.removesuffix("\n").split("\n")
    for line in lines[:_MAX_DIFF_LINES]:
        yield text(line, _DIFF_STYLES.get(line[:1], ""))
    if len(lines) > _MAX_DIFF_LINES:
        yield text(f"and {pluralize(len(lines) - _MAX_DIFF_LINES, 'more line')}", "dim")


def _render_next_steps(result: OptimizationResult) -> Iterator[RenderableType]:
    steps = {}
    if result.status in ("incomplete", "interrupted"):
        steps[f"trialkit optimize --resume {result.id}"] = "carry on from here"
    if result.text_file and result.diff_file:
        is_proven = result.status == "passed"
        steps[format_path(result.text_file)] = (
            "the new text, to copy into your app" if is_proven else "the unproven text"
        )
        steps[format_path(result.diff_file)] = "how it differs from the original"
    if not steps:
        return
    grid = table("", "", indent=True)
    for step, purpose in steps.items():
        grid.add_row(text(step, "cyan"), text(purpose, "dim"))
    yield "\nNext"
    yield grid
