"""`trialkit import LINK`: download a run from a team server, and add it to the project's store."""

import re
from pathlib import Path
from tempfile import TemporaryDirectory

from msgspec.structs import replace

from trialkit.api.importing import ImportResult, import_run
from trialkit.api.share import ConnectionOptions, connect
from trialkit.errors import UsageError
from trialkit.sharing.protocol import REPOSITORY_NAME_PATTERN

# The link may be to any of the run's pages, or to its bundle.
_RUN_LINK = re.compile(rf"(?P<server>.+?)/repos/(?P<repo>{REPOSITORY_NAME_PATTERN})/runs/(?P<run>[\w~-]+)([/?#].*)?")


def is_link(source: str) -> bool:
    return source.strip().lower().startswith(("http://", "https://"))


def import_link(link: str, connection: ConnectionOptions, config: str | None = None) -> ImportResult:
    match = _RUN_LINK.fullmatch(link.strip())
    if not match:
        raise UsageError(
            "that is not a link to a run on a team server, which looks like https://HOST/repos/NAME/runs/RUN. "
            "To import another file from the web, download it first."
        )
    server = connect(match["server"], replace(connection, repo=match["repo"]), config)
    with TemporaryDirectory(prefix="trialkit-") as folder:
        bundle = Path(folder, "bundle.zip")
        with bundle.open("wb") as file:
            server.download_run(match["run"], file)
        return import_run(bundle, config)
