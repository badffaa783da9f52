"""`trialkit analyze`: its flags, and how its groups are printed."""

from collections.abc import Iterator
from typing import Annotated, Any

from cyclopts import Parameter, validators
from rich.console import RenderableType
from rich.text import Text

from trialkit.analysis.queries import TrialFilter
from trialkit.api import analyze as api
from trialkit.cli.flags import GROUPS, ConfigFlag, decode_flags, flags_of, read_given_flags
from trialkit.cli.model_commands import MODEL_SETTINGS, JsonFlag, ModelFlag, StageProgress, spend_line
from trialkit.cli.terminal import console, print_json, show, table, text
from trialkit.config.settings import Settings
from trialkit.errors import UsageError
from trialkit.labelling.questions import parse_question
from trialkit.labelling.reader import DEFAULT_PART_SIZE, MIN_PART_SIZE
from trialkit.records.failure_groups import Analysis, Group
from trialkit.records.run_status import EXIT_CODES
from trialkit.values.text import pluralize, truncate
from trialkit.views.numbers import format_percent

_MAX_GROUPS_SHOWN = 30


@flags_of(TrialFilter, Settings, only=("status", "eval", "case", "axis", "score", *MODEL_SETTINGS))
def analyze(
    run: Annotated[str, Parameter(help="A run id or id prefix, last, last~N, or a bundle.")] = "last",
    /,
    *,
    model: ModelFlag = None,
    ask: Annotated[
        str | None,
        Parameter(group=GROUPS["What"], metavar="QUESTION", help="A yes-or-no question to ask of every trial."),
    ] = None,
    name: Annotated[
        str | None, Parameter(group=GROUPS["What"], help="The score that holds the answers. [default: the question]")
    ] = None,
    part_size: Annotated[
        int,
        Parameter(
            group=GROUPS["How"],
            metavar="N",
            validator=validators.Number(gte=MIN_PART_SIZE),
            help=f"Read a longer transcript in parts of N characters. [default: {DEFAULT_PART_SIZE}]",
        ),
    ] = DEFAULT_PART_SIZE,
    json: JsonFlag = False,
    config: ConfigFlag = None,
    **flags: Any,
) -> int:
    """Group a run's failures by their reasons or, with --model, by cause. --ask asks a question of every trial."""
    if ask is not None and model is None:
        raise UsageError("--ask needs a model to answer it: add --model PROVIDER/MODEL")
    if name is not None and ask is None:
        raise UsageError("--name names the score that holds a question's answers: add --ask QUESTION")
    request = api.AnalysisRequest(run, decode_flags(TrialFilter, flags), config)

    if model is None:
        analysis = api.group_failures(request)
    else:
        with StageProgress() as progress:
            options = api.ModelOptions(model, part_size, read_given_flags(Settings, flags), progress)
            if ask is None:
                analysis = api.find_causes(request, options)
            else:
                analysis = api.ask_question(request, options, parse_question(ask, name))

    if json:
        print_json(analysis)
    else:
        show(console(), *_render_analysis(analysis))
    return EXIT_CODES["incomplete"] if analysis.unlabelled else 0


def _render_analysis(analysis: Analysis) -> Iterator[RenderableType]:
    yield text(_describe_analysis(analysis), "bold")
    if analysis.held_out:
        yield text(f"Not read, because their cases are held out: {pluralize(analysis.held_out, 'trial')}", "dim")
    for group in analysis.groups[:_MAX_GROUPS_SHOWN]:
        yield from _render_group(group)
    hidden_count = len(analysis.groups) - _MAX_GROUPS_SHOWN
    if hidden_count > 0:
        yield text(f"\nand {pluralize(hidden_count, 'more group')}, which --json lists", "dim")

    warnings = list(analysis.warnings)
    if analysis.unlabelled:
        warnings.append(f"{analysis.unlabelled:,} of {analysis.total:,} got no label, so the counts are incomplete")
    if warnings or analysis.model:
        yield ""
    for warning in warnings:
        yield text(f"warning: {warning}", "yellow")
    if analysis.model:
        yield spend_line(analysis.model, analysis.spend)
    if analysis.groups:
        yield from _render_next_steps(analysis)


def _describe_analysis(analysis: Analysis) -> str:
    if analysis.question:
        return f"{analysis.question}\n{pluralize(analysis.total, 'trial')} of run {analysis.run}, model-labelled"
    if not analysis.total:
        return f"Run {analysis.run} has no failures to group."
    method = "model-labelled" if analysis.model else "by the similarity of their reasons"
    groups = pluralize(len(analysis.groups), "group")
    return f"{pluralize(analysis.total, 'failure')} of run {analysis.run} in {groups}, {method}"


def _render_group(group: Group) -> Iterator[RenderableType]:
    yield Text.assemble("\n", text(f"{group.count:,} ({format_percent(group.share)})  ", "bold"), text(group.name))
    if group.description:
        yield text(f"  {group.description}", "dim")
    grid = table("", "", "", indent=True)
    for example in group.examples:
        detail = text(truncate(example.reason, 300))
        if example.quote:
            detail.append(text(f'\n"{truncate(example.quote, 200)}"', "dim"))
        grid.add_row(text(example.trial[:8], "dim"), text(truncate(example.case, 30)), detail)
    yield grid


def _render_next_steps(analysis: Analysis) -> Iterator[RenderableType]:
    run = analysis.run
    steps = {f"show {run} {analysis.groups[0].trials[0][:8]}": "read a trial"}
    if analysis.score:
        steps[f"trials {run} --score {analysis.score}=no"] = "list the trials with one answer"
        steps[f"grade --run {run} --score {analysis.score} --sample 30 --file check.csv"] = "check the model's answers"
    elif not analysis.model:
        steps[f"analyze {run} --model PROVIDER/MODEL"] = "have a model read the transcripts"
    grid = table("", "", indent=True)
    for command, purpose in steps.items():
        grid.add_row(text(f"trialkit {command}", "cyan"), text(purpose, "dim"))
    yield "\nNext"
    yield grid
