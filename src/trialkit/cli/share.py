"""`trialkit share` and `trialkit fetch`. Links and paths go to stdout, and all other output to stderr."""

import os
import sys
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from trialkit.api import share as api
from trialkit.cli.flags import ConfigFlag, decode_flags, flags_of
from trialkit.masking.secrets import Secrets
from trialkit.sharing.errors import TransferError
from trialkit.values.text import escape_control_codes
from trialkit.views.reviews import describe_disputes


def _print_message(message: str) -> None:
    print(escape_control_codes(Secrets(os.environ).mask(message)), file=sys.stderr)


def _warn(message: str) -> None:
    _print_message(f"warning: {message}")


@flags_of(api.ShareOptions, api.ConnectionOptions)
def share(
    run: Annotated[
        str | None, Parameter(help="A run id or id prefix, last, last~N or a bundle. [default: last]")
    ] = None,
    /,
    *,
    config: ConfigFlag = None,
    **flags: Any,
) -> int:
    """Upload a run to a team server or to S3, and print its links. Exits with 3 if the upload fails."""
    options = decode_flags(api.ShareOptions, flags)
    connection = decode_flags(api.ConnectionOptions, flags)
    try:
        for result in api.share(run, options, connection, _warn, config):
            if result.changed:
                _print_message(f"Shared run {result.run}.")
            else:
                _print_message(f"The server already has run {result.run}.")
            if result.disputed:
                _warn(describe_disputes(result.disputed))
            print(escape_control_codes("\n".join(result.links)), flush=True)
    except TransferError as error:
        _print_message(f"error: {error}\nNothing is lost: the same command tries again.")
        return 3
    return 0


@flags_of(api.ConnectionOptions)
def fetch(
    ref: Annotated[str, Parameter(help="A git ref. The run of its merge base with HEAD is downloaded.")],
    /,
    *,
    output: Annotated[Path, Parameter(name=["--output", "-o"], metavar="FILE", help="The bundle to write.")],
    url: Annotated[
        str | None, Parameter(name="--from", metavar="URL", help="The team server. [default: TRIALKIT_SHARE_TO]")
    ] = None,
    project: Annotated[str, Parameter(metavar="NAME", help="Download the baseline of this project.")] = "",
    config: ConfigFlag = None,
    **flags: Any,
) -> int:
    """Download a commit's run, as a baseline for `run --base` or `compare`. Exits with 3 if the server has none."""
    connection = decode_flags(api.ConnectionOptions, flags)
    try:
        commit = api.fetch(ref, url, output, project, connection, config)
    except TransferError as error:
        _print_message(f"error: {error}")
        return 3
    _print_message(f"Fetched the baseline of commit {commit[:12]}.")
    print(escape_control_codes(str(output)))
    return 0
