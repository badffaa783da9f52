"""`trialkit serve`."""

import sys
from pathlib import Path
from typing import Annotated, Any

from cyclopts import Parameter

from trialkit.cli.flags import flags_of, given
from trialkit.config.options import decode_options
from trialkit.values.text import escape_control_codes
from trialkit.web.server import ServerOptions, run_server


@flags_of(ServerOptions)
def serve(
    folder: Annotated[Path, Parameter(help="Where uploads are kept. [default: trialkit-server]")] = Path(
        "trialkit-server"
    ),
    /,
    **flags: Any,
) -> None:
    """Start the team server. Reading and uploading both need its token, from TRIALKIT_TOKEN or --token-file."""

    def ready(address: str) -> None:
        print(address, flush=True)
        print(escape_control_codes(f"Uploads are kept in {folder.absolute()}. Press Ctrl+C to stop."), file=sys.stderr)

    run_server(folder, decode_options(given(ServerOptions, flags), ServerOptions), ready)
