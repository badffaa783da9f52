"""`trialkit tidy`."""

import sys
from datetime import datetime
from typing import Annotated, Any

from cyclopts import App, Parameter
from rich.filesize import decimal

from trialkit.api import tidy
from trialkit.cli.flags import ConfigFlag, flags_of, given, switch
from trialkit.config.options import decode_options
from trialkit.errors import UsageError
from trialkit.values.text import escape_control_codes, pluralize, truncate

Runs = Annotated[str, Parameter(help="Ids, their starts, last or last~N.")]
DryRun = Annotated[bool, switch("How", "Say what would happen, and change nothing.")]

app = App(name="tidy", help="Archive, restore and prune runs, remove kept sandboxes, or upgrade the store.")


def _choice(runs: tuple[str, ...], flags: dict[str, Any]) -> tidy.Choice:
    return decode_options(given(tidy.Choice, flags) | ({"runs": runs} if runs else {}), tidy.Choice)


def _tell(done: tidy.Tidied, verb: str, more: str = "") -> None:
    for run in done.runs:
        evals = truncate(", ".join(info.name for info in run.evals), 60)
        print(escape_control_codes(f"{run.id}  {datetime.fromtimestamp(run.started):%Y-%m-%d %H:%M}  {evals}"))
    for line in (*done.spared, f"{verb} {pluralize(len(done.runs), 'run')}{more}."):
        print(escape_control_codes(line), file=sys.stderr)


@app.command
@flags_of(tidy.Choice, without=["archived"])
def archive(*runs: Runs, dry_run: DryRun = False, config: ConfigFlag = None, **flags: Any) -> None:
    """Take runs out of the history. They keep their trials, and still open by id."""
    _tell(tidy.archive(_choice(runs, flags), dry_run, config), "Would archive" if dry_run else "Archived")


@app.command
@flags_of(tidy.Choice, without=["archived", "keep"])
def restore(*runs: Runs, dry_run: DryRun = False, config: ConfigFlag = None, **flags: Any) -> None:
    """Put archived runs back in the history. `--all --dry-run` lists them."""
    _tell(tidy.archive(_choice(runs, flags), dry_run, config, restore=True), "Would restore" if dry_run else "Restored")


@app.command
@flags_of(tidy.Choice)
def prune(
    *runs: Runs,
    unused: Annotated[bool, switch("Filters", "No run: only the datasets and files that nothing uses.")] = False,
    dry_run: DryRun = False,
    config: ConfigFlag = None,
    **flags: Any,
) -> None:
    """Delete runs for good, with the datasets and files that nothing else uses."""
    choice = _choice(runs, flags)
    if unused and choice != tidy.Choice():
        raise UsageError("--unused deletes no run: leave out either it or the choice of runs")
    done = tidy.prune(None if unused else choice, dry_run, config)
    left = done.unused
    more = f", {pluralize(left.datasets, 'dataset')} and {pluralize(left.blobs, 'file')}"
    _tell(done, "Would delete" if dry_run else "Deleted", f"{more} ({decimal(done.bytes + left.bytes)} of files)")
    if left.deferred:
        print(
            "A run is going, so unused datasets and files stay until `trialkit tidy prune --unused`.", file=sys.stderr
        )


@app.command
@flags_of(tidy.Choice)
def sandboxes(*runs: Runs, dry_run: DryRun = False, config: ConfigFlag = None, **flags: Any) -> None:
    """Delete the workspaces that --keep-sandboxes kept. The runs stay."""
    done = tidy.remove_sandboxes(_choice(runs, flags), dry_run, config)
    _tell(done, f"{'Would delete' if dry_run else 'Deleted'} the kept sandboxes of", f" ({decimal(done.bytes)})")


@app.command
def upgrade(*, dry_run: DryRun = False, config: ConfigFlag = None) -> None:
    """Bring the store to today's format, as any command that opens it would."""
    before, after = tidy.upgrade(dry_run, config)
    if before == after:
        print(f"The store has format {after}, which is the latest.")
    else:
        print(f"{'Would upgrade' if dry_run else 'Upgraded'} the store from format {before} to {after}.")
