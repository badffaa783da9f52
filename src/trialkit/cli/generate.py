"""`trialkit generate`: its flags, and how its result is printed."""

import shlex
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter, validators
from rich.console import RenderableType

from trialkit.api.generate import MAX_CASES, Generated, GenerationRequest, generate_cases
from trialkit.cli.flags import GROUPS, ConfigFlag, flags_of, read_given_flags
from trialkit.cli.model_commands import MODEL_SETTINGS, JsonFlag, ModelFlag, StageProgress, spend_line
from trialkit.cli.terminal import console, print_json, redirect_user_output, show, table, text
from trialkit.config.settings import Settings
from trialkit.errors import UsageError
from trialkit.generation.assignments import parse_dimensions
from trialkit.records.run_status import EXIT_CODES
from trialkit.values.text import pluralize

_WHAT = GROUPS["What"]


@flags_of(Settings, only=MODEL_SETTINGS)
def generate(
    eval: Annotated[str, Parameter(help="The name of the eval.")],
    /,
    *,
    count: Annotated[
        int,
        Parameter(
            name=("--count", "-n"),
            group=_WHAT,
            metavar="N",
            validator=validators.Number(gte=1, lte=MAX_CASES),
            help="How many cases to draft. [default: 20]",
        ),
    ] = 20,
    description: Annotated[
        str, Parameter(group=_WHAT, metavar="TEXT", help="What the app does, and for whom. Adds to the docstring.")
    ] = "",
    docs: Annotated[
        Path | None, Parameter(group=_WHAT, metavar="DIR", help="Draft each case from a passage of these documents.")
    ] = None,
    dimension: Annotated[
        list[str] | None,
        Parameter(group=_WHAT, metavar="NAME=V1,V2", help="Spread the cases over these values. Repeatable."),
    ] = None,
    model: ModelFlag = None,
    output: Annotated[
        Path | None,
        Parameter(name=("--output", "-o"), group=GROUPS["Output"], help="A new .jsonl, .json or .yaml file to write."),
    ] = None,
    json: JsonFlag = False,
    project: Annotated[str, Parameter(help="The project that the eval belongs to.")] = "",
    config: ConfigFlag = None,
    **flags: Any,
) -> int:
    """Draft cases for an eval with a model: from a description, from its existing cases, or from documents."""
    if model is None:
        raise UsageError("generate needs a model to write the cases: add --model PROVIDER/MODEL")
    request = GenerationRequest(
        eval=eval,
        case_count=count,
        model=model,
        description=description,
        # The paths are made absolute now, because the user's code may change the working folder.
        docs=docs.absolute() if docs else None,
        dimensions=parse_dimensions(dimension or []),
        output=output.absolute() if output else None,
        project=project,
        config=config,
        flags=read_given_flags(Settings, flags),
    )
    with redirect_user_output(), StageProgress() as progress:
        generated = generate_cases(request, progress)

    if json:
        print_json(generated)
    else:
        show(console(), *_render_result(generated))
    return EXIT_CODES["incomplete"] if generated.count < generated.requested else 0


def _render_result(generated: Generated) -> Iterator[RenderableType]:
    if generated.file is None:
        yield text("No case was drafted, so no file was written.", "bold")
    else:
        yield text(f"Wrote {pluralize(generated.count, 'model-generated case')} to {generated.file}", "bold")
        grid = table("", "", indent=True)
        for name in generated.dimensions:
            counts = Counter(case["generated_for"][name] for case in generated.cases)
            grid.add_row(text(name, "dim"), text(", ".join(f"{value} ({count})" for value, count in counts.items())))
        yield grid
    if generated.duplicates or generated.invalid:
        duplicates = pluralize(generated.duplicates, "near-duplicate")
        yield text(f"Dropped {duplicates} and {pluralize(generated.invalid, 'invalid draft')}.")
    for warning in generated.warnings:
        yield text(f"warning: {warning}", "yellow")
    yield spend_line(generated.model, generated.spend)

    if generated.file is None:
        return
    yield "\nRead the cases before you rely on them: a model's expected answers can be wrong. Then:"
    if generated.is_dataset:
        yield text(f"  trialkit run -k {shlex.quote(generated.eval)}", "cyan")
    else:
        yield "  Name the file in the eval's cases=, or append its cases to the dataset with `trialkit add`."
