"""`trialkit compare`: its flags, and its output as text, JSON or Markdown."""

from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from trialkit.api import compare as api
from trialkit.api.markdown_file import prepare_markdown_file, save_markdown
from trialkit.cli.comparison_view import comparison_view
from trialkit.cli.flags import GROUPS, ConfigFlag, flags_of, read_given_flags, switch
from trialkit.cli.terminal import console, print_json, show
from trialkit.config.settings import Settings
from trialkit.records.comparisons import DisplayOptions, GateOptions
from trialkit.views.markdown import comparison_markdown

_WHAT = GROUPS["What"]


@flags_of(
    GateOptions,
    Settings,
    DisplayOptions,
    only=[*GateOptions.__struct_fields__, *DisplayOptions.__struct_fields__, "max_errors"],
)
def compare(
    *runs: Annotated[
        str, Parameter(help="BASE HEAD, one run, or three or more to rank: ids, last~N, bundles, folders or globs.")
    ],
    by: Annotated[
        str | None, Parameter(group=_WHAT, metavar="AXIS", help="Compare one run's variants along this axis.")
    ] = None,
    project: Annotated[
        list[str] | None, Parameter(group=_WHAT, help="Include this project's last run. Repeatable.")
    ] = None,
    rank: Annotated[bool, switch("What", "Show a ranking even for two, with neither as the base.")] = False,
    json: Annotated[bool, switch("Output", "Print the comparison as JSON.")] = False,
    markdown: Annotated[
        Path | None,
        Parameter(group=GROUPS["Output"], metavar="FILE", help="Write a Markdown report for a pull request."),
    ] = None,
    config: ConfigFlag = None,
    **flags: Any,
) -> int:
    """Test HEAD for regressions, or rank runs. Exits with 0 (passed), 1 (failed), 2 (usage error) or 3 (no verdict)."""
    options = (
        read_given_flags(GateOptions, flags)
        | read_given_flags(Settings, flags)
        | read_given_flags(DisplayOptions, flags)
    )
    if markdown:
        prepare_markdown_file(markdown)
    comparison = api.compare(*runs, by=by, project=project or (), rank=rank, config=config, **options)
    if markdown:
        save_markdown(markdown, comparison_markdown(comparison))
    if json:
        print_json(comparison)
    else:
        # The suggested commands must name the head by its path, if it is not in the project's store.
        head_path = api.find_run_path(runs[-1]) if runs else ""
        show(console(), *comparison_view(comparison, head=head_path))
    return comparison.exit_code
