"""`trialkit export` and `trialkit import`."""

from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from trialkit.api.exchange import export_run, import_run
from trialkit.cli.flags import ConfigFlag
from trialkit.cli.show import print_summary


def export(
    run: str = "last", /, *, output: Annotated[str, Parameter(name=["--output", "-o"])], config: ConfigFlag = None
) -> None:
    """Write a run as a bundle."""
    export_run(run, output, config)


def import_(file: Path, /, *, config: ConfigFlag = None) -> None:
    """Add a bundle to the store."""
    print_summary(import_run(file, config).run)
