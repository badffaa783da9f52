"""File trees: the content of a folder, and the limits that apply when one is read."""

from collections.abc import Callable, Iterable, Iterator
from functools import lru_cache
from typing import IO, Literal

from trialkit.sandbox.spool import Spool, SpooledContent, read_chunks
from trialkit.values.jsonable import digest, to_jsonable
from trialkit.values.record import Record

MAX_ENTRIES = 200_000
MAX_DEPTH = 100
MB = 1 << 20
_MAX_BYTES_IN_MEMORY = 2 * MB  # A snapshot keeps the rest of its files' content on the disk.


class TreeEntry(Record):
    """A file, a folder or a symbolic link."""

    kind: Literal["file", "folder", "link"]
    content: bytes | SpooledContent = b""
    """A file's content, or a link's target."""
    mode: int = 0o644
    modified: float | None = None

    @property
    def data(self) -> bytes:
        """The whole content, in memory. For a file that may be large, check `size` first or use `chunks`."""
        return b"".join(self.chunks())

    def chunks(self) -> Iterator[bytes]:
        if isinstance(self.content, bytes):
            yield self.content
        else:
            yield from self.content.spool.read(self.content.offset, self.content.size)

    @property
    def size(self) -> int:
        if isinstance(self.content, bytes):
            return len(self.content)
        return self.content.size

    @property
    def digest(self) -> str:
        if isinstance(self.content, bytes):
            return digest(self.content)
        return self.content.digest

    @property
    def is_executable(self) -> bool:
        return bool(self.mode & 0o100)

    def same_as(self, other: "TreeEntry | None") -> bool:
        """Compare the kind, the data and a file's mode. Modification times do not count."""
        if other is None or self.kind != other.kind or self.size != other.size or self.digest != other.digest:
            return False
        return self.kind != "file" or self.mode == other.mode


FileTree = dict[str, TreeEntry]
"""Entries by their relative path, with `/` as the separator."""

PathMatcher = Callable[[str], bool]
"""A test of a relative path. A folder's path must end in `/`: see `path_for_matching`."""

FOLDER_ENTRY = TreeEntry("folder", mode=0o755)


def gitignore_matcher(patterns: Iterable[str]) -> PathMatcher:
    """Return a function that matches the paths which a .gitignore file with these lines would ignore."""
    return _compile_patterns(tuple(patterns))


@lru_cache(256)
def _compile_patterns(patterns: tuple[str, ...]) -> PathMatcher:
    if not patterns:
        return lambda path: False
    from pathspec import GitIgnoreSpec

    return GitIgnoreSpec.from_lines(patterns).match_file


def path_for_matching(path: str, entry: TreeEntry) -> str:
    """Add the trailing slash by which gitignore patterns recognise a folder."""
    return f"{path}/" if entry.kind == "folder" else path


def changed_paths(before: FileTree, after: FileTree) -> list[str]:
    """Return the paths that were added, edited or removed, in sorted order."""
    added_or_edited = [path for path, entry in after.items() if not entry.same_as(before.get(path))]
    removed = before.keys() - after.keys()
    return sorted([*added_or_edited, *removed])


def tree_digest(tree: FileTree) -> str:
    """Return a digest that is the same on every machine. It ignores times, and all of a mode but the execute bit."""
    rows = []
    for path in sorted(tree):
        entry = tree[path]
        if entry.kind != "folder":
            rows.append([ascii(path), entry.kind, entry.is_executable, entry.digest])
    return digest(rows)


def digest_each_file(tree: FileTree) -> dict[str, str]:
    """Return the digest of each file and link, by its path. Like `tree_digest`, it covers the execute bit."""
    return {
        to_jsonable(path): digest([entry.kind, entry.is_executable, entry.digest])
        for path, entry in sorted(tree.items())
        if entry.kind != "folder"
    }


class Snapshot:
    """Collects a file tree within limits of size, count and depth. It never holds pipes, sockets or devices.

    `exclude` lists gitignore patterns to skip. If `only` is given, paths that it does not match are skipped too.
    """

    def __init__(self, max_mb: int, exclude: Iterable[str] = (), only: PathMatcher | None = None) -> None:
        self.tree: FileTree = {}
        self.over_limit: list[str] = []
        """The paths that were left out because a limit was reached."""
        self.unreadable: list[str] = []
        """The paths that were left out because their permissions forbid reading."""
        self.is_excluded = gitignore_matcher(exclude)
        self._max_mb = max_mb
        self._only = only
        self._bytes_left = max_mb * MB
        self._memory_left = _MAX_BYTES_IN_MEMORY
        self._spool: Spool | None = None

    @property
    def left_out(self) -> list[str]:
        """The paths that exist and were wanted, but are not in `tree`."""
        return [*self.over_limit, *self.unreadable]

    def reserve(self, path: str, size: int = 0) -> bool:
        """Set space aside for an entry. If this returns False, the caller must not add the entry to `tree`."""
        if self.is_excluded(path):
            return False
        if self._only is not None and not self._only(path):
            return False
        if size > self._bytes_left or len(self.tree) >= MAX_ENTRIES or path.count("/") > MAX_DEPTH:
            self.over_limit.append(path)
            return False
        self._bytes_left -= size
        return True

    def add_file(self, path: str, file: IO[bytes], size: int, mode: int, modified: float) -> None:
        """Add the first `size` bytes of an open file, for which `reserve` has returned True."""
        content: bytes | SpooledContent
        if size <= self._memory_left:
            self._memory_left -= size
            content = file.read(size)
        else:
            if self._spool is None:
                self._spool = Spool()
            content = self._spool.append(read_chunks(file, size))
        self.tree[path] = TreeEntry("file", content, mode, modified)

    def complete_tree(self) -> FileTree:
        """Return the tree, or raise OSError if a limit kept anything out of it."""
        if self.over_limit:
            raise OSError(f"{self.describe_exceeded_limit()}: set `exclude`, or raise `snapshot_mb`")
        return self.tree

    def describe_exceeded_limit(self) -> str:
        """State the limits, and the first path beyond them. `over_limit` must not be empty."""
        limits = f"{self._max_mb:,} MB, {MAX_ENTRIES:,} files or {MAX_DEPTH} levels"
        return f"it holds over {limits}, at {self.over_limit[0]}"
