"""`trialkit export` and `trialkit import`."""

import sys
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from trialkit.api.exchange import ExportOptions, export_run, import_run
from trialkit.cli.flags import GROUPS, ConfigFlag, flags_of, given, switch
from trialkit.cli.show import RunArgument, print_summary
from trialkit.cli.terminal import print_json
from trialkit.config.options import decode_options
from trialkit.formats.importers.options import ImportOptions, TableOptions
from trialkit.values.text import pluralize

_TO = Parameter(
    name=["--output", "-o"], group=GROUPS["Output"], help="A file; for atif also a folder, and for otlp also a URL."
)


@flags_of(ExportOptions)
def export(run: RunArgument = "last", /, *, to: Annotated[str, _TO], config: ConfigFlag = None, **flags: Any) -> None:
    """Write a run as a bundle, OpenTelemetry traces or ATIF trajectories."""
    done = export_run(run, decode_options(given(ExportOptions, flags) | {"to": to}, ExportOptions), config)
    if done.lost:
        print(f"warning: the store has lost {pluralize(len(done.lost), 'attachment')}", file=sys.stderr)
    print(f"Exported {pluralize(done.trials, 'trial')} of run {done.run}.", file=sys.stderr)


@flags_of(TableOptions, ImportOptions)
def import_(
    file: Annotated[Path, Parameter(help="A bundle, a table, an Inspect log, promptfoo's JSON output, or ATIF.")],
    /,
    *,
    json: Annotated[bool, switch("Output", "The run's summary as JSON.")] = False,
    config: ConfigFlag = None,
    **flags: Any,
) -> None:
    """Add a bundle, a table of results or another tool's results to the store, as a run."""
    columns, naming = (
        decode_options(given(TableOptions, flags), TableOptions),
        decode_options(given(ImportOptions, flags), ImportOptions),
    )
    run, changed = import_run(file, config, columns, naming)
    print(f"Imported run {run.id}." if changed else f"The store already has this, as run {run.id}.", file=sys.stderr)
    if run.record.imported and not run:
        print("Its status below is against a pass rate of 1, and is not this command's.", file=sys.stderr)
    print_json(run.to_dict()) if json else print_summary(run)
