"""`trialkit share` and `trialkit fetch`."""

import os
import sys
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from trialkit.api import share as api
from trialkit.cli.flags import ConfigFlag, flags_of, given
from trialkit.config.options import decode_options
from trialkit.masking.secrets import Secrets
from trialkit.sharing.errors import TransferError
from trialkit.values.text import escape_control_codes, pluralize


def _say(message: str) -> None:
    print(escape_control_codes(Secrets(os.environ).mask(message)), file=sys.stderr)


@flags_of(api.Sharing, api.Access)
def share(
    run: Annotated[str | None, Parameter(help="An id, its start, last, last~N or a bundle. [default: last]")] = None,
    /,
    *,
    config: ConfigFlag = None,
    **flags: Any,
) -> int:
    """Upload a run to a team server or to S3, and print its links. It exits with 3 if the upload fails."""
    sharing = decode_options(given(api.Sharing, flags), api.Sharing)
    access = decode_options(given(api.Access, flags), api.Access)
    try:
        for done in api.share(run, sharing, access, lambda warning: _say(f"warning: {warning}"), config):
            _say(f"Shared run {done.run}." if done.changed else f"The server already has run {done.run}.")
            if done.disputed:
                _say(
                    f"warning: the server keeps its own "
                    f"in place of {pluralize(done.disputed, 'manual grade')} of yours. "
                    "--replace-grades puts yours in place of all of its."
                )
            print(escape_control_codes("\n".join(done.links)), flush=True)
    except TransferError as error:
        _say(f"error: {error}\nNothing is lost: the same command tries again.")
        return 3
    return 0


@flags_of(api.Access)
def fetch(
    ref: Annotated[str, Parameter(help="A git ref. Its merge base with HEAD is the commit.")],
    /,
    *,
    output: Annotated[Path, Parameter(name=["--output", "-o"], metavar="FILE", help="The bundle to write.")],
    url: Annotated[
        str | None, Parameter(name="--from", metavar="URL", help="The server. [default: TRIALKIT_SHARE_TO]")
    ] = None,
    project: Annotated[str, Parameter(metavar="NAME", help="The baseline of this project of the config.")] = "",
    config: ConfigFlag = None,
    **flags: Any,
) -> int:
    """Download a commit's run for `run --base` or `compare`. It exits with 3 if the server has none."""
    try:
        commit = api.fetch(ref, url, output, project, decode_options(given(api.Access, flags), api.Access), config)
    except TransferError as error:
        _say(f"error: {error}")
        return 3
    _say(f"Fetched the baseline of commit {commit[:12]}.")
    print(escape_control_codes(str(output)))
    return 0
