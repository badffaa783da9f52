"""The headers, repository names and response body that the team server and its client both use."""

import re

from trialkit.errors import UsageError
from trialkit.values.record import Record

REPOSITORY_NAME_PATTERN = r"[a-z0-9][a-z0-9._-]{0,99}"

TOKEN_HEADER = "Trialkit-Token"
"""Carries the token when a gateway in front of the server needs the Authorization header for itself."""

MISSING_HEADER = "Trialkit-Missing"
"""Marks a 404 that means "the server has no such run", to tell it from a 404 caused by a wrong address."""


class UploadReceipt(Record, omit_defaults=False):
    """The server's response to an upload."""

    run: str
    changed: bool
    disputed: int = 0
    """How many of the uploaded manual grades are for a score that one reviewer passes and another fails."""
    repository: str = ""
    """Where the run was stored. It may not be the name that was asked for. An older server leaves it out."""


def normalize_repository_name(text: str) -> str:
    """Return a name that is safe in a URL and as a folder name. For example, `Acme/App` becomes `acme-app`."""
    name = re.sub(r"[^a-z0-9._-]+", "-", text.lower()).strip("._-")
    if not re.fullmatch(REPOSITORY_NAME_PATTERN, name):
        raise UsageError(
            f'"{text}" is not a valid repository name: give --repo 1 to 100 ASCII letters, digits or hyphens'
        )
    return name
