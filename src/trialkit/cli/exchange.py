"""`trialkit export` and `trialkit import`: exchange runs with other stores and other tools."""

import sys
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from trialkit.api.exporting import ExportOptions, export_run
from trialkit.api.importing import import_run
from trialkit.api.run_links import import_link, is_link
from trialkit.api.share import ConnectionOptions
from trialkit.cli.flags import GROUPS, ConfigFlag, decode_flags, flags_of, switch
from trialkit.cli.show import RunArgument, print_summary
from trialkit.cli.terminal import print_json
from trialkit.errors import UsageError
from trialkit.formats.importers.options import ImportOptions, TableOptions
from trialkit.sharing.errors import TransferError
from trialkit.values.text import pluralize

_IMPORT_HELP = (
    "A link to a run on a team server, a bundle, a table, traces (OTLP, Langfuse, LangSmith or chat JSONL), "
    "an Inspect log, promptfoo's JSON, or ATIF."
)
_OUTPUT = Parameter(
    name=["--output", "-o"],
    group=GROUPS["Output"],
    help="The file to write. For atif it may be a folder, and for otlp a URL.",
)


@flags_of(ExportOptions)
def export(
    run: RunArgument = "last", /, *, to: Annotated[str, _OUTPUT], config: ConfigFlag = None, **flags: Any
) -> None:
    """Export a run as a bundle, a CSV of its grades, OpenTelemetry traces or ATIF trajectories."""
    result = export_run(run, decode_flags(ExportOptions, flags, to=to), config)
    if result.lost:
        print(f"warning: the store has lost {pluralize(len(result.lost), 'attachment')}", file=sys.stderr)
    print(f"Exported {pluralize(result.trials, 'trial')} of run {result.run}.", file=sys.stderr)


@flags_of(TableOptions, ImportOptions, ConnectionOptions, without=["repo"])
def import_(
    file: Annotated[str, Parameter(help=_IMPORT_HELP)],
    /,
    *,
    json: Annotated[bool, switch("Output", "The run's summary as JSON.")] = False,
    config: ConfigFlag = None,
    **flags: Any,
) -> None:
    """Import production traces, a bundle, a table or another tool's results into the store, as a run."""
    columns = decode_flags(TableOptions, flags)
    naming = decode_flags(ImportOptions, flags)
    if not is_link(file):
        run, changed = import_run(Path(file), config, columns, naming)
    elif columns != TableOptions() or naming != ImportOptions():
        raise UsageError("a run on a team server is imported as it is, so leave out the flags for tables")
    else:
        try:
            run, changed = import_link(file, decode_flags(ConnectionOptions, flags), config)
        except TransferError as error:
            raise UsageError(str(error)) from None
    if changed:
        print(f"Imported run {run.id}.", file=sys.stderr)
    else:
        print(f"The store already has this, as run {run.id}.", file=sys.stderr)
    if run.record.imported and run.status != "passed":
        print("The import succeeded. The status below is the run's own, against a pass rate of 100%.", file=sys.stderr)
    if json:
        print_json(run.to_dict())
    else:
        print_summary(run)
