"""Attach a workspace's diff, and files from a sandbox, to a trial."""

import mimetypes
from collections.abc import Iterable

from trialkit.records.outputs import Attachment, blob_key
from trialkit.sandbox.diff import GENERATED_PATTERNS
from trialkit.sandbox.tree import MB, FileTree, gitignore_matcher
from trialkit.tracing.state import TrialState
from trialkit.values.jsonable import to_jsonable

_MAX_FILES = 200
_MAX_TOTAL_BYTES = 20 * MB


def attach_diff(trial: TrialState, diff: str) -> None:
    """Attach a diff as `workspace.diff`, unless it is empty."""
    if diff:
        _attach(trial, "workspace.diff", diff.encode(), "text/x-diff")


def attach_workspace(trial: TrialState, before: FileTree, after: FileTree) -> None:
    """Attach as many files of `after` as the limits allow, and a list of the rest. Changed files come first."""
    is_generated = gitignore_matcher(GENERATED_PATTERNS)
    changed = []
    unchanged = []
    for path, entry in after.items():
        if entry.kind != "file" or is_generated(path):
            continue
        if entry.same_as(before.get(path)):
            unchanged.append(path)
        else:
            changed.append(path)

    attach_files(trial, "workspace", {path: after[path] for path in changed + unchanged})


def attach_files(trial: TrialState, folder: str, files: FileTree, left_out: Iterable[str] = ()) -> None:
    """Attach files in order as `FOLDER/PATH`, up to the limits. `FOLDER-left-out.txt` lists the rest and `left_out`."""
    bytes_left = _MAX_TOTAL_BYTES
    left_out = list(left_out)
    for index, (path, entry) in enumerate(files.items()):
        if index < _MAX_FILES and entry.size <= bytes_left:
            _attach(trial, f"{folder}/{path}", entry.data)
            bytes_left -= entry.size
        else:
            left_out.append(path)
    if left_out:
        _attach(trial, f"{folder}-left-out.txt", to_jsonable("\n".join(left_out)).encode())


def _attach(trial: TrialState, name: str, content: bytes, media_type: str | None = None) -> None:
    if media_type is None:
        media_type, _ = mimetypes.guess_type(name)
    key = blob_key(content)
    trial.blobs[key] = content
    trial.attachments[to_jsonable(name)] = Attachment(key, len(content), media_type or "application/octet-stream")
