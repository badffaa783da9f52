"""Where this copy of trialkit was installed from.

The name "trialkit" on PyPI is not ours, so every command that installs trialkit must name its source.
"""

import re
from typing import Any
from urllib.parse import urlsplit

import msgspec

from trialkit.system.command_lines import join_command

# Any other character could mean something to YAML, to a shell or to GitHub Actions.
_PLAIN_URL = re.compile(r"[\w+.:/@%~#=-]+", re.ASCII)


def install_command(extra: str) -> str:
    """Return the command that adds an extra to this copy of trialkit. If the source is unknown, say what to fill in."""
    origin = _read_origin()
    if not origin:
        command = join_command(["pip", "install", f"trialkit[{extra}] @ git+URL@COMMIT"])
        return f"{command}, with the URL and commit of the repository that you installed trialkit from"

    if origin.get("dir_info", {}).get("editable"):
        from urllib.request import url2pathname

        folder = url2pathname(urlsplit(origin["url"]).path)
        return join_command(["pip", "install", "-e", f"{folder}[{extra}]"])
    return join_command(["pip", "install", f"trialkit[{extra}] @ {_format_source(origin)}"])


def remote_source() -> str | None:
    """Return the URL from which another machine can install this same copy, or None if none is known."""
    origin = _read_origin()
    if not origin or urlsplit(origin["url"]).scheme == "file":
        return None
    source = _format_source(origin)
    if not _PLAIN_URL.fullmatch(source):
        return None
    return source


def _read_origin() -> dict[str, Any]:
    """Return the record that pip and uv keep of a package's URL (PEP 610). It is empty if there is none."""
    from importlib.metadata import PackageNotFoundError, distribution

    try:
        record = distribution("trialkit").read_text("direct_url.json")
    except PackageNotFoundError:
        return {}
    return msgspec.json.decode(record or "{}", type=dict[str, Any])


def _format_source(origin: dict[str, Any]) -> str:
    """Return the source as pip takes it, such as `git+https://example.com/trialkit.git@COMMIT`."""
    source = _without_credentials(origin["url"])
    repository = origin.get("vcs_info")
    if repository:
        source = f"{repository['vcs']}+{source}@{repository['commit_id']}"
    if origin.get("subdirectory"):
        source += f"#subdirectory={origin['subdirectory']}"
    return source


def _without_credentials(url: str) -> str:
    """Remove a token or a password from a URL. The user name of an SSH address is needed, and is not a secret."""
    parts = urlsplit(url)
    if parts.scheme == "file" or (parts.scheme == "ssh" and not parts.password):
        return url
    return parts._replace(netloc=parts.netloc.rpartition("@")[2]).geturl()
