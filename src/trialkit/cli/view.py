"""`trialkit view` and `trialkit report`: look at runs in a browser, live or from saved HTML."""

import sys
import webbrowser
from pathlib import Path
from typing import Annotated

from cyclopts import Parameter

from trialkit.cli.flags import ConfigFlag, ReviewerFlag
from trialkit.errors import UsageError
from trialkit.project.config import find_config
from trialkit.values.text import escape_control_codes


def view(
    *,
    port: Annotated[
        int | None, Parameter(metavar="N", help="The port to listen on, at 127.0.0.1. [default: 8321, or a free one]")
    ] = None,
    open: Annotated[bool, Parameter(help="Open a browser, if started from a terminal.")] = True,
    reviewer: ReviewerFlag = None,
    config: ConfigFlag = None,
) -> None:
    """Open the dashboard, where you can browse, start and stop runs, and grade trials."""
    from trialkit.web.dashboard import serve_dashboard

    def on_ready(address: str) -> None:
        print(address, flush=True)
        print("Press Ctrl+C to close the dashboard. Runs that it started will continue.", file=sys.stderr)
        if open and sys.stdout.isatty():
            webbrowser.open(address)

    serve_dashboard(find_config(config), port, on_ready, reviewer)


def report(
    *run: Annotated[
        str, Parameter(help="Run ids or id prefixes, last, last~N, bundles, folders or globs. [default: last]")
    ],
    output: Annotated[
        Path | None,
        Parameter(name=["--output", "-o"], metavar="FILE", help="The file to write. [default: trialkit-RUN.html]"),
    ] = None,
    site: Annotated[
        Path | None, Parameter(metavar="DIR", help="Write a static site into this folder: of RUN, or of recent runs.")
    ] = None,
    config: ConfigFlag = None,
) -> None:
    """Write a run as one self-contained HTML file, or as a static site. Several runs get one leaderboard."""
    from trialkit.api.html_report import save_report, save_site

    if output and site:
        raise UsageError("give -o for one file or --site for a folder, not both")
    path = save_site(run, site, config) if site else save_report(run, output, config)
    print(escape_control_codes(str(path)))
