"""The name under which a person's manual grades are stored."""

import getpass
import platform
from pathlib import Path
from unicodedata import normalize

from trialkit.errors import UsageError
from trialkit.project.git import git
from trialkit.values.jsonable import to_jsonable

MAX_REVIEWER_CHARACTERS = 100


def resolve_reviewer(given: str | None, root: Path) -> str:
    """Return the name that was given, or else git's user name, or else the login name."""
    if given is not None:
        return parse_reviewer(given)
    git_name = git(root, "config", "user.name") or ""
    if git_name.strip():
        return parse_reviewer(git_name)
    try:
        return parse_reviewer(getpass.getuser())
    except (KeyError, OSError):  # A container may run as a user that has no name.
        return parse_reviewer(f"a user of {platform.node()}")


def parse_reviewer(text: str) -> str:
    """Return a name in one spelling, whatever its spacing and Unicode form. Raise `UsageError` if it is not a name."""
    name = " ".join(normalize("NFC", to_jsonable(text)).split())
    if not 0 < len(name) <= MAX_REVIEWER_CHARACTERS:
        raise UsageError(f"a reviewer's name must have 1 to {MAX_REVIEWER_CHARACTERS} characters")
    return name
