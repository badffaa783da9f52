"""`trialkit tidy` and its subcommands: archive, restore, prune, sandboxes and upgrade."""

import sys
from datetime import datetime
from typing import Annotated, Any

from cyclopts import App, Parameter
from rich.filesize import decimal

from trialkit.api import tidy
from trialkit.cli.flags import ConfigFlag, decode_flags, flags_of, switch
from trialkit.errors import UsageError
from trialkit.values.text import escape_control_codes, pluralize, truncate

Runs = Annotated[str, Parameter(help="Run ids or id prefixes, last or last~N.")]
DryRun = Annotated[bool, switch("How", "Show what would happen, and change nothing.")]

app = App(name="tidy", help="Archive, restore and prune runs, remove kept sandboxes, or upgrade the store.")


def _parse_selection(runs: tuple[str, ...], flags: dict[str, Any]) -> tidy.RunSelection:
    if runs:
        return decode_flags(tidy.RunSelection, flags, runs=runs)
    return decode_flags(tidy.RunSelection, flags)


def _print_result(result: tidy.TidyResult, verb: str, suffix: str = "") -> None:
    """List the affected runs on stdout. The skipped runs and the total go to stderr."""
    for run in result.runs:
        evals = truncate(", ".join(info.name for info in run.evals), 60)
        started = datetime.fromtimestamp(run.started)
        print(escape_control_codes(f"{run.id}  {started:%Y-%m-%d %H:%M}  {evals}"))
    total = f"{verb} {pluralize(len(result.runs), 'run')}{suffix}."
    for line in (*result.skipped, total):
        print(escape_control_codes(line), file=sys.stderr)


@app.command
@flags_of(tidy.RunSelection, without=["archived"])
def archive(*runs: Runs, dry_run: DryRun = False, config: ConfigFlag = None, **flags: Any) -> None:
    """Hide runs from the history. They keep their trials, and can still be opened by id."""
    result = tidy.archive(_parse_selection(runs, flags), dry_run, config)
    _print_result(result, "Would archive" if dry_run else "Archived")


@app.command
@flags_of(tidy.RunSelection, without=["archived", "keep"])
def restore(*runs: Runs, dry_run: DryRun = False, config: ConfigFlag = None, **flags: Any) -> None:
    """Put archived runs back in the history. `--all --dry-run` lists them."""
    result = tidy.archive(_parse_selection(runs, flags), dry_run, config, restore=True)
    _print_result(result, "Would restore" if dry_run else "Restored")


@app.command
@flags_of(tidy.RunSelection)
def prune(
    *runs: Runs,
    unused: Annotated[
        bool, switch("Filters", "Delete no runs, only the datasets and files that nothing uses.")
    ] = False,
    dry_run: DryRun = False,
    config: ConfigFlag = None,
    **flags: Any,
) -> None:
    """Permanently delete runs, and the datasets and files that nothing else uses."""
    selection = _parse_selection(runs, flags)
    if unused and selection != tidy.RunSelection():
        raise UsageError("--unused deletes no run: leave out either it or the choice of runs")
    result = tidy.prune(None if unused else selection, dry_run, config)

    datasets = pluralize(result.unused.datasets, "dataset")
    files = pluralize(result.unused.blobs, "file")
    size = decimal(result.bytes + result.unused.bytes)
    _print_result(result, "Would delete" if dry_run else "Deleted", f", {datasets} and {files} ({size} of files)")
    if result.unused.deferred:
        print(
            "A run is in progress, so unused datasets and files stay until `trialkit tidy prune --unused`.",
            file=sys.stderr,
        )


@app.command
@flags_of(tidy.RunSelection)
def sandboxes(*runs: Runs, dry_run: DryRun = False, config: ConfigFlag = None, **flags: Any) -> None:
    """Delete the workspaces that --keep-sandboxes kept, but not their runs."""
    result = tidy.remove_sandboxes(_parse_selection(runs, flags), dry_run, config)
    verb = "Would delete" if dry_run else "Deleted"
    _print_result(result, f"{verb} the kept sandboxes of", f" ({decimal(result.bytes)})")


@app.command
def upgrade(*, dry_run: DryRun = False, config: ConfigFlag = None) -> None:
    """Migrate the store to the latest format. Any command that opens the store does this too."""
    before, after = tidy.upgrade(dry_run, config)
    if before == after:
        print(f"The store has format {after}, which is the latest.")
    else:
        verb = "Would upgrade" if dry_run else "Upgraded"
        print(f"{verb} the store from format {before} to {after}.")
