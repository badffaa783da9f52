"""What the team server and its clients agree on."""

import os
import re
from pathlib import Path

from trialkit.core.errors import UsageError
from trialkit.core.record import Record

REPOSITORY = r"[a-z0-9][a-z0-9._-]{0,99}"
TOKEN_HEADER = "Trialkit-Token"
"""Carries the token where a gateway needs Authorization for itself."""
MISSING_HEADER = "Trialkit-Missing"
"""Marks a 404 for a run that the server lacks, as against one for a wrong address."""
_SHORTEST_TOKEN = 16


class Receipt(Record, omit_defaults=False):
    """The answer to an upload."""

    run: str
    changed: bool
    disputed: int = 0
    """The upload's manual grades that were set aside, since the server has others for the same trials and scores."""


class Undelivered(Exception):
    """The other side could not be reached, failed, or lacks what was asked for."""


def read_token(file: Path | None) -> str:
    try:
        token = (file.read_text(encoding="utf-8-sig") if file else os.environ.get("TRIALKIT_TOKEN", "")).strip()
    except OSError as error:
        raise UsageError(f"the token's file {file} cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{file}: this is not UTF-8 text. Save it as UTF-8.") from None
    if not token and not file:
        raise UsageError("the server's token is needed: set TRIALKIT_TOKEN, or give --token-file")
    if not re.fullmatch(f"[!-~]{{{_SHORTEST_TOKEN},1000}}", token):
        raise UsageError(
            f"{file or 'TRIALKIT_TOKEN'}: a token is one word of at least {_SHORTEST_TOKEN} ASCII characters. "
            "`openssl rand -hex 32` makes one."
        )
    return token


def repository_name(text: str) -> str:
    """`Acme/App` is `acme-app`."""
    name = re.sub(r"[^a-z0-9._-]+", "-", text.lower()).strip("._-")
    if not re.fullmatch(REPOSITORY, name):
        raise UsageError(f'"{text}" cannot name a repository: give --repo 1 to 100 ASCII letters, digits or hyphens')
    return name
