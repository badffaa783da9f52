"""A folder's content as a value, and the rules for taking one."""

from collections.abc import Callable, Iterable
from functools import lru_cache
from typing import Literal

from trialkit.core.record import Record

MAX_ENTRIES = 200_000
MAX_DEPTH = 100
MB = 1 << 20


class Entry(Record):
    kind: Literal["file", "folder", "link"]
    data: bytes = b""
    """A file's content, or where a link points."""
    mode: int = 0o644
    modified: float | None = None

    def same(self, other: "Entry | None") -> bool:
        if other is None or (self.kind, self.data) != (other.kind, other.data):
            return False
        return self.kind != "file" or self.mode == other.mode


Tree = dict[str, Entry]
"""Entries by their relative path, with `/` between its parts."""

Matcher = Callable[[str], bool]
"""Asked about a relative path, which ends in `/` if it is a folder's."""

FOLDER = Entry("folder", mode=0o755)


def matcher(patterns: Iterable[str]) -> Matcher:
    """Match as a .gitignore file of these lines would."""
    return _compiled(tuple(patterns))


@lru_cache(256)
def _compiled(patterns: tuple[str, ...]) -> Matcher:
    if not patterns:
        return lambda path: False
    from pathspec import GitIgnoreSpec

    return GitIgnoreSpec.from_lines(patterns).match_file


def as_matched(path: str, entry: Entry) -> str:
    return f"{path}/" if entry.kind == "folder" else path


def changed(before: Tree, after: Tree) -> list[str]:
    """The paths that were added, edited or removed."""
    edited = [path for path, entry in after.items() if not entry.same(before.get(path))]
    return sorted([*edited, *before.keys() - after.keys()])


class Snapshot:
    """Gathers a tree within limits. Pipes, sockets and devices are never part of one."""

    def __init__(self, most_mb: int, exclude: Iterable[str] = (), only: Matcher | None = None) -> None:
        self.tree: Tree = {}
        self.left_out: list[str] = []
        """What did not fit."""
        self.unreadable: list[str] = []
        self.excluded = matcher(exclude)
        self._most_mb = most_mb
        self._only = only
        self._room = most_mb * MB

    def admits(self, path: str, size: int = 0) -> bool:
        """Whether to add this entry, for which room is then set aside."""
        if self.excluded(path) or (self._only and not self._only(path)):
            return False
        if size > self._room or len(self.tree) >= MAX_ENTRIES or path.count("/") > MAX_DEPTH:
            self.left_out.append(path)
            return False
        self._room -= size
        return True

    def whole(self) -> Tree:
        """The tree, or OSError if anything did not fit."""
        if self.left_out:
            limits = f"{self._most_mb:,} MB, {MAX_ENTRIES:,} files or {MAX_DEPTH} levels"
            raise OSError(f"it holds over {limits}, at {self.left_out[0]}: set `exclude`, or raise `snapshot_mb`")
        return self.tree
