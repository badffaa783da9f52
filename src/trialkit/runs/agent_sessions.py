"""The saved sessions of `trialkit agent`. Each has a conversation and a workspace, in a folder of the store."""

import os
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec
from msgspec.structs import replace

from trialkit.disk.files import write_atomically
from trialkit.errors import UsageError, quote_names
from trialkit.masking.secrets import Secrets
from trialkit.records.usage import Spend
from trialkit.sandbox.confined import ConfinedFolder, read_folder, write_folder
from trialkit.sandbox.tree import FOLDER_ENTRY, FileTree, PathMatcher, Snapshot, changed_paths, path_for_matching
from trialkit.tasks.files import MAX_FOLDER_MB
from trialkit.values.record import Record


class SavedSession(Record, kw_only=True):
    """The content of a session's `session.json`."""

    id: str
    model: str
    effort: str | None = None
    agent: str = "shell"
    """The shell agent's name, with its options."""
    updated: float = 0
    task: str | None = None
    """The task that it began with: either a task's path, or an instruction."""
    origin: str | None = None
    """The folder that its workspace is a copy of."""
    messages: list[dict[str, Any]] = []
    spend: Spend = Spend()


class SessionStore:
    """Reads and writes the sessions in one store."""

    def __init__(self, store: Path) -> None:
        self._folder = store / "sessions"

    def folder(self, session_id: str, part: str) -> Path:
        """Return the path of one part of a session, such as "workspace"."""
        return self._folder / session_id / part

    def newest_first(self) -> list[SavedSession]:
        sessions = []
        for file in self._folder.glob("*/session.json"):
            with suppress(OSError, msgspec.DecodeError):  # A damaged one must not hide the rest.
                sessions.append(msgspec.json.decode(file.read_bytes(), type=SavedSession))
        return sorted(sessions, key=lambda session: session.updated, reverse=True)

    def get(self, reference: str) -> SavedSession:
        """Find a session by its id, by the start of its id, or by the word `last`."""
        sessions = self.newest_first()
        if reference == "last":
            matches = sessions[:1]
        else:
            matches = [session for session in sessions if session.id.startswith(reference)]
        if not matches:
            raise UsageError(f'there is no session "{reference}". `trialkit agent --list` lists them.')
        if len(matches) > 1:
            ids = quote_names(session.id for session in matches)
            raise UsageError(f'"{reference}" could be the sessions {ids}: give more of the id')
        return matches[0]

    def save(self, session: SavedSession, secrets: Secrets) -> None:
        content = secrets.mask_bytes(msgspec.json.encode(session))
        write_atomically(self.folder(session.id, "session.json"), content)

    def files(self, session_id: str, part: str) -> FileTree:
        """Read the files of one part of a session. A part that was never saved has none."""
        folder = self.folder(session_id, part)
        if not folder.is_dir():
            return {}
        return read_folder(folder, Snapshot(MAX_FOLDER_MB))


def update_folder(folder: Path, before: FileTree, after: FileTree) -> None:
    """Change a folder that holds `before` so that it holds `after`, writing only what differs."""
    paths = changed_paths(before, after)
    deleted = [path for path in paths if path not in after]
    deleted_files = [path for path in deleted if before[path].kind != "folder"]
    folder.mkdir(parents=True, exist_ok=True)
    ConfinedFolder(folder).remove(*deleted_files)
    for path in reversed(deleted):  # Children come before their parents.
        with suppress(OSError):  # A folder that still has something in it is kept.
            (folder / path).rmdir()
    write_folder(folder, {path: after[path] for path in paths if path in after})


def apply_changes(
    folder: Path, user_files: FileTree, start: FileTree, workspace: FileTree, is_excluded: PathMatcher
) -> tuple[list[str], list[str]]:
    """Copy the agent's changes, which turned `start` into `workspace`, to the user's folder.

    `user_files` is what that folder holds now, apart from the excluded paths. Return the files that were changed, and
    the paths that were skipped because changing them could lose something of the user's.
    """
    changed_by_user = set(changed_paths(start, user_files))
    changed_by_agent = set(changed_paths(start, workspace))
    still_different = set(changed_paths(user_files, workspace))

    merged = dict(user_files)
    skipped = []
    for path in sorted(changed_by_agent & still_different):
        new_entry = workspace.get(path)
        if is_excluded(path_for_matching(path, new_entry or user_files[path])):
            continue
        if path in changed_by_user or _is_unsafe_to_apply(path, folder, user_files, workspace):
            skipped.append(path)
        elif new_entry:
            merged[path] = replace(new_entry, modified=None)
        else:
            del merged[path]
    update_folder(folder, user_files, merged)

    entries = user_files | merged
    changed_files = [path for path in changed_paths(user_files, merged) if entries[path].kind != "folder"]
    return changed_files, skipped


def _is_unsafe_to_apply(path: str, folder: Path, user_files: FileTree, workspace: FileTree) -> bool:
    for parent in PurePosixPath(path).parents:
        if user_files.get(str(parent), FOLDER_ENTRY).kind != "folder":
            return True
    if path not in workspace:  # A deletion.
        return False
    if workspace[path].kind == "link":
        return True
    if path in user_files:
        return user_files[path].kind != workspace[path].kind
    # The user may have an excluded file there, which `user_files` does not list.
    return os.path.lexists(folder / path)
