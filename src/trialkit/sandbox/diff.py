"""Show what changed in a workspace as a git-style unified diff."""

import difflib
from collections.abc import Iterator

from trialkit.sandbox.tree import MB, FileTree, TreeEntry, changed_paths, gitignore_matcher
from trialkit.values.jsonable import to_jsonable
from trialkit.values.text import truncate_middle

GENERATED_PATTERNS = (".git/", "node_modules/", ".venv/", "__pycache__/", ".pytest_cache/")
"""Folders that tools generate. Diffs and attachments leave them out."""

_MAX_LINES_PER_FILE = 5000  # difflib takes quadratic time in the worst case.
_MAX_DIFF_CHARACTERS = 1_000_000


def diff_trees(before: FileTree, after: FileTree) -> str:
    """Return a unified diff of at most a million characters."""
    is_generated = gitignore_matcher(GENERATED_PATTERNS)
    file_diffs = []
    total_size = 0
    for path in changed_paths(before, after):
        old = _file_or_link(before, path)
        new = _file_or_link(after, path)
        if (old is None and new is None) or is_generated(path):
            continue
        if total_size < MB:
            file_diff = "".join(_diff_file(path, old, new))
            file_diffs.append(file_diff)
            total_size += len(file_diff)
        else:
            # The diff is already full, so the remaining files are only named.
            file_diffs.append(f"Files a/{path} and b/{path} differ\n")
    return truncate_middle(to_jsonable("".join(file_diffs)), _MAX_DIFF_CHARACTERS)


def _file_or_link(tree: FileTree, path: str) -> TreeEntry | None:
    entry = tree.get(path)
    if entry is None or entry.kind == "folder":
        return None
    return entry


def _diff_file(path: str, old: TreeEntry | None, new: TreeEntry | None) -> Iterator[str]:
    yield f"diff --git a/{path} b/{path}\n"
    if old and new:
        if _git_mode(old) != _git_mode(new):
            yield f"old mode {_git_mode(old)}\nnew mode {_git_mode(new)}\n"
    elif new:
        yield f"new file mode {_git_mode(new)}\n"
    elif old:
        yield f"deleted file mode {_git_mode(old)}\n"

    old_name = f"a/{path}" if old else "/dev/null"
    new_name = f"b/{path}" if new else "/dev/null"
    if _is_binary_or_large(old) or _is_binary_or_large(new):
        yield f"Files {old_name} and {new_name} differ\n"
        return
    old_data = old.data if old else b""
    new_data = new.data if new else b""
    for line in difflib.unified_diff(_split_lines(old_data), _split_lines(new_data), old_name, new_name):
        yield line
        if not line.endswith("\n"):
            yield "\n\\ No newline at end of file\n"


def _is_binary_or_large(entry: TreeEntry | None) -> bool:
    if entry is None:
        return False
    if entry.size > MB:
        return True
    data = entry.data
    return b"\0" in data or data.count(b"\n") > _MAX_LINES_PER_FILE


def _split_lines(data: bytes) -> list[str]:
    return [line.decode(errors="replace") for line in data.splitlines(keepends=True)]


def _git_mode(entry: TreeEntry) -> str:
    if entry.kind == "link":
        return "120000"
    return "100755" if entry.is_executable else "100644"
