"""Decides which of a team server's repositories a request is for, when the client gave no `--repo`.

A name belongs to the first git origin that uploads to it. So `acme/shop` gets `shop`, which it may have used since
before origins were sent, and `otherteam/shop` then gets `otherteam-shop`.
"""

from pathlib import PurePosixPath

from trialkit.disk.files import write_atomically
from trialkit.sharing.protocol import normalize_repository_name
from trialkit.store.database import Store
from trialkit.values.jsonable import digest
from trialkit.web.repositories import Repositories

_ORIGIN_FILE = "origin"
_MAX_PREFIX_CHARACTERS = 90  # This leaves room for a digest within the longest name.


def resolve_name(repositories: Repositories, requested: str, origin: str) -> str:
    """Return the name that belongs to `origin`, or else the first that is free for it."""
    if not origin:
        return requested
    owner_name = PurePosixPath(origin).parent.name
    with_owner = normalize_repository_name(f"{owner_name}-{requested}"[:_MAX_PREFIX_CHARACTERS])
    unique = f"{with_owner}-{digest(origin)[:8]}"
    owners = {name: _read_origin(repositories, name) for name in (requested, with_owner, unique)}
    for name, owner in owners.items():
        if owner == origin:
            return name
    if not owners[requested]:
        return requested
    # Somebody may have chosen the longer name with --repo, and that records no origin.
    return unique if repositories.exists(with_owner) else with_owner


def record_origin(repositories: Repositories, name: str, origin: str) -> None:
    if origin and not _read_origin(repositories, name):
        write_atomically(repositories.folder / name / _ORIGIN_FILE, origin.encode())


def find_repository_with_run(repositories: Repositories, preferred: str, run_id: str) -> str | None:
    """Return the name of a repository that already has the run, trying `preferred` first."""
    for name in (preferred, *repositories.list_names()):
        if not repositories.exists(name):
            continue
        with Store(repositories.folder / name) as store:
            if store.runs.find(run_id) is not None:
                return name
    return None


def _read_origin(repositories: Repositories, name: str) -> str:
    file = repositories.folder / name / _ORIGIN_FILE
    return file.read_text(encoding="utf-8") if file.is_file() else ""
