"""Which repository a project is, for a team server that holds the runs of several."""

import re
from pathlib import Path

from trialkit.project.git import git, repository_root
from trialkit.records.repositories import Repository

# The start of `https://user@host:port/path`, and of `user@host:path`. One letter before a colon is a Windows drive.
_REMOTE_HOST = re.compile(r"(?!file:)(?:[a-z+]+://[^/]*/|[^/\\:]{2,}:)", re.IGNORECASE)
# Bitbucket Server and Azure DevOps put these in the URL for one protocol and not for the other.
_PROTOCOL_SEGMENTS = re.compile(r"^(scm|v3)/|(?<=/)_git/")


def identify_repository(root: Path) -> Repository:
    """Name it after git's origin, or else after the folder of the checkout or the project."""
    origin = parse_origin(git(root, "remote", "get-url", "origin") or "")
    if origin:
        return Repository(name=origin.rpartition("/")[2], origin=origin)
    folder = repository_root(root) or root
    return Repository(name=folder.name)


def parse_origin(url: str) -> str:
    """Return a remote's path, such as `acme/shop`. It is the same over SSH and HTTPS, and holds no credentials."""
    url = url.strip().lower().rstrip("/").removesuffix(".git")
    host = _REMOTE_HOST.match(url)
    if host:
        return _PROTOCOL_SEGMENTS.sub("", url[host.end() :].strip("/"))
    # The start of a local path differs from one machine to another.
    return "/".join(re.findall(r"[^/\\]+", url)[-2:])
