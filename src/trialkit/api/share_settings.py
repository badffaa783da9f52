"""Reads the config's `share_to` and `share_headers`, without running any of the user's code."""

import os
import re
from collections.abc import Mapping

from trialkit.errors import UsageError
from trialkit.project.config import file_settings, find_config

_VARIABLE = re.compile(r"\$\{(\w+)\}")


def default_destination(config: str | None) -> str | None:
    """Return where runs are shared if no flag says so. The environment overrides the config file."""
    return os.environ.get("TRIALKIT_SHARE_TO") or file_settings(find_config(config), plugins=False).get("share_to")


def headers_for(destination: str, from_flags: Mapping[str, str], config: str | None) -> dict[str, str]:
    """Return the headers to send to a destination: the config's, overridden by those of `--header`."""
    settings = file_settings(find_config(config), plugins=False)
    configured_destination = settings.get("share_to") or destination
    if _normalize(configured_destination) != _normalize(destination):
        return dict(from_flags)  # The config's headers may hold secrets that are meant for its own server.

    overridden = {name.lower() for name in from_flags}
    headers = {}
    for name, value in settings.get("share_headers", {}).items():
        if name.lower() not in overridden:
            headers[name] = _VARIABLE.sub(_read_variable, value)
    return headers | dict(from_flags)


def _normalize(url: str) -> str:
    return url.strip().rstrip("/")


def _read_variable(match: re.Match[str]) -> str:
    name = match[1]
    if not os.environ.get(name):
        raise UsageError(f"share_headers needs the environment variable {name}, which is not set")
    return os.environ[name]
