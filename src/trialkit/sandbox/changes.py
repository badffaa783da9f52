"""What changed in a workspace, for people to read."""

import difflib
import mimetypes
from collections.abc import Iterator

from trialkit.core.outputs import Attachment, blob_key
from trialkit.core.text import clip_middle
from trialkit.core.values import plain
from trialkit.sandbox.tree import MB, Entry, Tree, changed, matcher
from trialkit.tracing.running import Running

NOISE = (".git/", "node_modules/", ".venv/", "__pycache__/", ".pytest_cache/")
_MOST_LINES = 5000  # difflib is quadratic at worst.
_MOST_ATTACHED, _MOST_ATTACHED_BYTES = 200, 20 * MB


def diff(before: Tree, after: Tree) -> str:
    """A unified diff, of at most a million characters."""
    noise, parts, size = matcher(NOISE), [], 0
    for path in changed(before, after):
        old, new = (
            entry if entry and entry.kind != "folder" else None for entry in (before.get(path), after.get(path))
        )
        if (old or new) and not noise(path):
            parts.append("".join(_lines(path, old, new)) if size < MB else f"Files a/{path} and b/{path} differ\n")
            size += len(parts[-1])
    return clip_middle(plain("".join(parts)), 1_000_000)


def _lines(path: str, old: Entry | None, new: Entry | None) -> Iterator[str]:
    names = f"a/{path}" if old else "/dev/null", f"b/{path}" if new else "/dev/null"
    yield f"diff --git a/{path} b/{path}\n"
    if old is None or new is None:
        yield f"new file mode {_mode(new)}\n" if new else f"deleted file mode {_mode(old)}\n"
    elif _mode(old) != _mode(new):
        yield f"old mode {_mode(old)}\nnew mode {_mode(new)}\n"
    sides = [entry.data if entry else b"" for entry in (old, new)]
    if any(len(side) > MB or b"\0" in side or side.count(b"\n") > _MOST_LINES for side in sides):
        yield f"Files {names[0]} and {names[1]} differ\n"
        return
    was, now = ([line.decode(errors="replace") for line in side.splitlines(keepends=True)] for side in sides)
    for line in difflib.unified_diff(was, now, *names):
        yield line if line.endswith("\n") else f"{line}\n\\ No newline at end of file\n"


def _mode(entry: Entry | None) -> str:
    return "120000" if entry and entry.kind == "link" else "100755" if entry and entry.mode & 0o100 else "100644"


def _attach(running: Running, name: str, content: bytes, media_type: str = "") -> None:
    running.blobs[key := blob_key(content)] = content
    media_type = media_type or mimetypes.guess_type(name)[0] or "application/octet-stream"
    running.attachments[plain(name)] = Attachment(key, len(content), media_type)


def attach_changes(running: Running | None, text: str, before: Tree, after: Tree, files: bool) -> None:
    """Keep the diff, `text`, with the trial and, with `files`, as much of the workspace as fits, changes first."""
    if running and text:
        _attach(running, "workspace.diff", text.encode(), "text/x-diff")
    if not (running and files):
        return
    noise, room, left_out = matcher(NOISE), _MOST_ATTACHED_BYTES, []
    paths = [path for path, entry in after.items() if entry.kind == "file" and not noise(path)]
    for number, path in enumerate(sorted(paths, key=lambda path: after[path].same(before.get(path)))):
        if number < _MOST_ATTACHED and len(after[path].data) <= room:
            _attach(running, f"workspace/{path}", after[path].data)
            room -= len(after[path].data)
        else:
            left_out.append(path)
    if left_out:
        _attach(running, "workspace-left-out.txt", plain("\n".join(left_out)).encode())
