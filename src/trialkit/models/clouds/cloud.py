"""The interface of a cloud, whose URL depends on the user's account and whose credentials come from a library."""

from collections.abc import Mapping
from typing import Protocol

from trialkit.system.environment import copy_environment


class Cloud(Protocol):
    """Methods that work out a URL raise UsageError if a setting is missing."""

    extra: str
    """The extra of trialkit that installs the cloud's library."""
    sign_in_hint: str
    """What a user with no credentials should do."""

    def default_base_url(self) -> str:
        """Return the base URL to use if neither an alias nor an environment variable gives one."""

    def complete_path(self, path: str) -> str:
        """Return a base URL's path with the parts that users are used to leaving out."""

    def authorize(self, url: str, headers: Mapping[str, str], content: bytes) -> dict[str, str]:
        """Return the headers of a POST request, with credentials added. This may block, and raise anything."""


def list_variables(prefix: str) -> tuple[tuple[str, str], ...]:
    """Return a cloud's environment variables. Credentials are kept under these, since each project has its own."""
    return tuple(sorted((name, value) for name, value in copy_environment().items() if name.startswith(prefix)))
