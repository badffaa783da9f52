"""Reads the team server's access token, for both the server and its client."""

import os
import re
from pathlib import Path

from trialkit.errors import UsageError

_MIN_TOKEN_LENGTH = 16
_TOKEN_PATTERN = f"[!-~]{{{_MIN_TOKEN_LENGTH},1000}}"  # Printable ASCII without spaces.


def read_token(file: Path | None) -> str:
    """Return the token in `file`, or in the TRIALKIT_TOKEN environment variable if no file is given."""
    if file:
        token = _read_token_file(file)
    else:
        token = os.environ.get("TRIALKIT_TOKEN", "").strip()
        if not token:
            raise UsageError("the server's token is needed: set TRIALKIT_TOKEN, or give --token-file")

    if not re.fullmatch(_TOKEN_PATTERN, token):
        source = file or "TRIALKIT_TOKEN"
        raise UsageError(
            f"{source}: a token must be at least {_MIN_TOKEN_LENGTH} ASCII characters, with no spaces. "
            "Generate one with `openssl rand -hex 32`."
        )
    return token


def _read_token_file(file: Path) -> str:
    try:
        return file.read_text(encoding="utf-8-sig").strip()
    except OSError as error:
        raise UsageError(f"the token file {file} cannot be read: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"{file}: this is not UTF-8 text. Save it as UTF-8.") from None
