"""`trialkit serve`: start the team server, which receives shared runs."""

import sys
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from trialkit.cli.flags import decode_flags, flags_of
from trialkit.values.text import escape_control_codes
from trialkit.web.server import ServerOptions, run_server

_DEFAULT_FOLDER = Path("trialkit-server")


@flags_of(ServerOptions)
def serve(
    folder: Annotated[Path, Parameter(help=f"Where uploads are kept. [default: {_DEFAULT_FOLDER}]")] = _DEFAULT_FOLDER,
    /,
    **flags: Any,
) -> None:
    """Start the team server. Reading and uploading both need its token, from TRIALKIT_TOKEN or --token-file."""

    def on_ready(address: str) -> None:
        print(address, flush=True)
        print(escape_control_codes(f"Uploads are kept in {folder.absolute()}. Press Ctrl+C to stop."), file=sys.stderr)

    run_server(folder, decode_flags(ServerOptions, flags), on_ready)
