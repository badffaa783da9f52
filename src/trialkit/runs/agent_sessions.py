"""The saved sessions of `trialkit agent`: a conversation and a workspace each, in a folder of the store."""

import os
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

import msgspec
from msgspec.structs import replace

from trialkit.errors import UsageError, quote_names
from trialkit.masking.secrets import Secrets
from trialkit.records.usage import Spend
from trialkit.sandbox.confined import ConfinedFolder, read_folder, write_folder
from trialkit.sandbox.tree import FOLDER_ENTRY, FileTree, PathMatcher, Snapshot, changed_paths, path_for_matching
from trialkit.tasks.files import MAX_FOLDER_MB
from trialkit.values.record import Record


class SavedSession(Record, kw_only=True):
    id: str
    model: str
    effort: str | None = None
    updated: float = 0
    task: str | None = None
    """The path or sentence of the task that it began with."""
    origin: str | None = None
    """The folder that its workspace is a copy of."""
    messages: list[dict[str, Any]] = []
    spend: Spend = Spend()


class SessionStore:
    def __init__(self, store: Path) -> None:
        self._folder = store / "sessions"

    def folder(self, id: str, part: str) -> Path:
        return self._folder / id / part

    def newest_first(self) -> list[SavedSession]:
        found = []
        for file in self._folder.glob("*/session.json"):
            with suppress(OSError, msgspec.DecodeError):  # A damaged one must not hide the rest.
                found.append(msgspec.json.decode(file.read_bytes(), type=SavedSession))
        return sorted(found, key=lambda saved: -saved.updated)

    def get(self, reference: str) -> SavedSession:
        """By its id, the start of that, or `last`."""
        every = self.newest_first()
        found = every[:1] if reference == "last" else [saved for saved in every if saved.id.startswith(reference)]
        if len(found) > 1:
            raise UsageError(
                f'"{reference}" could be the sessions {quote_names(s.id for s in found)}: give more of the id'
            )
        if not found:
            raise UsageError(f'there is no session "{reference}". `trialkit agent --list` lists them.')
        return found[0]

    def save(self, saved: SavedSession, secrets: Secrets) -> None:
        (draft := self.folder(saved.id, "session.draft")).parent.mkdir(parents=True, exist_ok=True)
        draft.write_bytes(secrets.mask_bytes(msgspec.json.encode(saved)))
        draft.replace(self.folder(saved.id, "session.json"))

    def files(self, id: str, part: str) -> FileTree:
        return read_folder(folder, Snapshot(MAX_FOLDER_MB)) if (folder := self.folder(id, part)).is_dir() else {}


def update_folder(folder: Path, before: FileTree, after: FileTree) -> None:
    """Write what differs. A folder that was deleted goes only if nothing else is in it."""
    paths = changed_paths(before, after)
    folder.mkdir(parents=True, exist_ok=True)
    gone = [path for path in paths if path not in after]
    ConfinedFolder(folder).remove(*(path for path in gone if before[path].kind != "folder"))
    for path in reversed(gone):
        with suppress(OSError):
            (folder / path).rmdir()
    write_folder(folder, {path: after[path] for path in paths if path in after})


def apply_changes(
    folder: Path, theirs: FileTree, start: FileTree, now: FileTree, left_out: PathMatcher
) -> tuple[list[str], list[str]]:
    """Make the changes from `start` to `now` in a user's folder, which holds `theirs` and what is `left_out`.

    Gives the files that were changed, and the paths that were passed over lest something of the user's be lost.
    """
    edited, after, passed_over = set(changed_paths(start, theirs)), dict(theirs), []
    for path in sorted(set(changed_paths(start, now)) & set(changed_paths(theirs, now))):
        new, old = now.get(path), theirs.get(path)
        if left_out(path_for_matching(path, new or theirs[path])):
            continue
        replaces = new and (old.kind != new.kind if old else os.path.lexists(folder / path))
        blocked = any(theirs.get(str(up), FOLDER_ENTRY).kind != "folder" for up in PurePosixPath(path).parents)
        if path in edited or replaces or blocked or (new and new.kind == "link"):
            passed_over.append(path)
        elif new:
            after[path] = replace(new, modified=None)
        else:
            del after[path]
    update_folder(folder, theirs, after)
    return [
        path for path in changed_paths(theirs, after) if (after.get(path) or theirs[path]).kind != "folder"
    ], passed_over
