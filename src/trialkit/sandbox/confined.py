"""Read and write inside an untrusted folder, whose owner may be changing it at the same time.

Every operation starts from an open directory descriptor and never lets the kernel follow a symbolic link. As a result,
no path can lead out of the folder. Files are opened in non-blocking mode, so a named pipe cannot hang the host.
"""

import asyncio
import errno
import os
import shutil
import stat
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import groupby
from pathlib import Path
from typing import IO

from trialkit.sandbox.tree import FOLDER_ENTRY, MAX_DEPTH, FileTree, Snapshot, TreeEntry

# These are off limits, because the host has more privileges over them than the sandbox has.
_KERNEL_FOLDERS = {"proc", "dev", "sys"}
# These errors mean that an entry was removed, replaced or enlarged while it was being read.
_RACE_ERRORS = {errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.EINVAL, errno.EFBIG}
# A log that a process is still writing may grow a little between being measured and being read.
_GROWTH_ALLOWANCE = 65536
_MAX_LINKS_FOLLOWED = 40


class ConfinedFolder:
    """A host folder that is treated as the root of a file system.

    `path_prefix` is the path by which the sandbox's commands know this folder, if that is not `/`.
    """

    def __init__(self, path: str | os.PathLike[str], path_prefix: str = "") -> None:
        self._fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        self._path_prefix = path_prefix
        # There is no close method, because the thread of a cancelled call may still be using the descriptor.
        weakref.finalize(self, os.close, self._fd)

    def read(self, path: str, max_bytes: int) -> bytes:
        with self._open_parent(path) as (parent_fd, name), _open_file(parent_fd, name, max_bytes) as (file, size):
            return file.read(size)

    def write(self, path: str, content: bytes) -> None:
        with self._open_parent(path, create=True) as (parent_fd, name):
            flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW | os.O_NONBLOCK
            fd = os.open(name, flags, 0o644, dir_fd=parent_fd)
            try:
                _write_all(fd, content)
            finally:
                os.close(fd)

    def remove(self, *paths: str) -> None:
        for path in paths:
            with (
                suppress(FileNotFoundError, NotADirectoryError),
                self._open_parent(path, follow_last_link=False) as (parent_fd, name),
            ):
                _remove(parent_fd, name)

    def read_tree(self, path: str, snapshot: Snapshot) -> None:
        """Add the content of the folder at `path` to `snapshot`."""
        with self._open_parent(path) as (parent_fd, name), _open_folder(parent_fd, name) as folder_fd:
            _scan_folder(folder_fd, "", snapshot)

    def write_tree(self, path: str, tree: FileTree) -> None:
        """Copy `tree` into the folder at `path`, replacing whatever is in an entry's way."""
        with self._open_parent(f"{path}/.", create=True) as (top_fd, _):
            # Consecutive entries of one folder share its descriptor.
            for folder_names, entry_paths in groupby(tree, _parent_names):
                with ExitStack() as open_folders:
                    parent_fd = top_fd
                    for folder_name in folder_names:
                        _create_or_replace(parent_fd, folder_name, FOLDER_ENTRY)
                        parent_fd = open_folders.enter_context(_open_folder(parent_fd, folder_name))
                    for entry_path in entry_paths:
                        name = entry_path.rpartition("/")[2]
                        _create_or_replace(parent_fd, name, tree[entry_path])

    @contextmanager
    def _open_parent(self, path: str, create: bool = False, follow_last_link: bool = True) -> Iterator[tuple[int, str]]:
        """Yield a descriptor of the folder that contains `path`, and the path's last component.

        Links are resolved here, as if this folder were `/`. With `create`, missing parent folders are created.
        """
        with ExitStack() as open_folders:
            ancestors = [self._fd]  # The descriptors from the root down to the current folder.
            remaining = self._reversed_components(path)
            links_followed = 0
            while remaining:
                name = remaining.pop()
                at_root = len(ancestors) == 1
                if name == ".":
                    continue
                if name == "..":
                    if not at_root:
                        ancestors.pop()
                    continue
                if at_root and name in _KERNEL_FOLDERS:
                    raise PermissionError(errno.EACCES, f"only a command can reach /{name}")

                parent_fd = ancestors[-1]
                is_last = not remaining
                target = None
                if follow_last_link or not is_last:
                    target = _link_target(parent_fd, name)
                if target:
                    links_followed += 1
                    if links_followed > _MAX_LINKS_FOLLOWED:
                        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
                    if target.startswith("/"):
                        ancestors = [self._fd]
                    remaining += self._reversed_components(target)
                    continue

                if is_last:
                    yield parent_fd, name
                    return
                if create:
                    with suppress(FileExistsError):
                        os.mkdir(name, 0o755, dir_fd=parent_fd)
                ancestors.append(open_folders.enter_context(_open_folder(parent_fd, name)))
            yield ancestors[-1], "."

    def _reversed_components(self, path: str) -> list[str]:
        components = path.removeprefix(self._path_prefix).split("/")
        return [name for name in reversed(components) if name]


class ConfinedFileSystem:
    """The `FileSystem` of a sandbox whose files the host can open directly.

    It runs no program inside the sandbox, so an agent cannot change the results by replacing one.
    """

    def __init__(self, root: ConfinedFolder) -> None:
        self.root = root

    async def read(self, path: str, max_bytes: int) -> bytes:
        return self.root.read(path, max_bytes)

    async def write(self, path: str, content: bytes) -> None:
        self.root.write(path, content)

    async def remove(self, *paths: str) -> None:
        await asyncio.to_thread(self.root.remove, *paths)

    async def read_tree(self, path: str, snapshot: Snapshot) -> None:
        await asyncio.to_thread(self.root.read_tree, path, snapshot)

    async def write_tree(self, path: str, tree: FileTree) -> None:
        await asyncio.to_thread(self.root.write_tree, path, tree)


def read_folder(path: str | os.PathLike[str], snapshot: Snapshot) -> FileTree:
    """Read a whole host folder. Raise OSError if part of it is unreadable, or exceeds the snapshot's limits."""
    ConfinedFolder(path).read_tree("/", snapshot)
    if snapshot.unreadable:
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), f"{path}/{snapshot.unreadable[0]}")
    return snapshot.complete_tree()


def write_folder(path: Path, tree: FileTree) -> None:
    """Copy a sandbox's tree to a host folder, without the links that could point outside that folder."""
    safe_tree = {name: entry for name, entry in tree.items() if not _may_point_outside(entry)}
    path.mkdir(parents=True, exist_ok=True)
    ConfinedFolder(path).write_tree("/", safe_tree)


def _may_point_outside(entry: TreeEntry) -> bool:
    if entry.kind != "link":
        return False
    components = entry.data.split(b"/")
    return b".." in components or b"" in components  # An absolute target starts with an empty component.


def _parent_names(path: str) -> list[str]:
    return path.split("/")[:-1]


@contextmanager
def _open_folder(parent_fd: int, name: str) -> Iterator[int]:
    fd = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent_fd)
    try:
        yield fd
    finally:
        os.close(fd)


def _link_target(parent_fd: int, name: str) -> str | None:
    try:
        return os.readlink(name, dir_fd=parent_fd)
    except OSError:
        return None


@contextmanager
def _open_file(parent_fd: int, name: str, max_bytes: int) -> Iterator[tuple[IO[bytes], int]]:
    """Yield a regular file that is open for reading, and its size."""
    fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent_fd)
    try:
        status = os.fstat(fd)
        if stat.S_ISDIR(status.st_mode):
            raise OSError(errno.EISDIR, "Not a regular file")
        if not stat.S_ISREG(status.st_mode):
            raise OSError(errno.EINVAL, "Not a regular file")
        if status.st_size > max_bytes:
            raise OSError(errno.EFBIG, f"Larger than {max_bytes:,} bytes")
        with open(fd, "rb", closefd=False) as file:
            yield file, status.st_size
    finally:
        os.close(fd)


def _scan_folder(folder_fd: int, prefix: str, snapshot: Snapshot) -> None:
    for name in sorted(os.listdir(folder_fd)):
        path = prefix + name
        try:
            _scan_entry(folder_fd, name, path, snapshot)
        except OSError as error:
            # Only these two failures are expected. Ignoring any other would lose a file silently.
            if error.errno == errno.EACCES:
                snapshot.unreadable.append(path)
            elif error.errno not in _RACE_ERRORS:
                raise


def _scan_entry(parent_fd: int, name: str, path: str, snapshot: Snapshot) -> None:
    status = os.stat(name, dir_fd=parent_fd, follow_symlinks=False)
    mode = status.st_mode & 0o777
    if stat.S_ISDIR(status.st_mode) and not snapshot.is_excluded(f"{path}/"):
        if snapshot.reserve(f"{path}/"):
            snapshot.tree[path] = TreeEntry("folder", mode=mode)
        # A folder that the snapshot's `only` filter rejects may still contain files that it accepts.
        if path.count("/") < MAX_DEPTH:
            with _open_folder(parent_fd, name) as folder_fd:
                _scan_folder(folder_fd, f"{path}/", snapshot)
    elif stat.S_ISLNK(status.st_mode) and snapshot.reserve(path):
        target = os.readlink(name, dir_fd=parent_fd)
        snapshot.tree[path] = TreeEntry("link", os.fsencode(target))
    elif stat.S_ISREG(status.st_mode) and snapshot.reserve(path, status.st_size):
        with _open_file(parent_fd, name, status.st_size + _GROWTH_ALLOWANCE) as (file, size):
            snapshot.add_file(path, file, size, mode, status.st_mtime)


def _create_or_replace(parent_fd: int, name: str, entry: TreeEntry) -> None:
    try:
        _create(parent_fd, name, entry)
    except FileExistsError:
        if entry.kind == "folder" and _is_folder(parent_fd, name):
            return  # An existing folder keeps its content.
        _remove(parent_fd, name)
        _create(parent_fd, name, entry)


def _create(parent_fd: int, name: str, entry: TreeEntry) -> None:
    if entry.kind == "folder":
        os.mkdir(name, entry.mode | 0o700, dir_fd=parent_fd)
    elif entry.kind == "link":
        os.symlink(entry.data, name, dir_fd=parent_fd)
    else:
        fd = os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, dir_fd=parent_fd)
        try:
            for chunk in entry.chunks():
                _write_all(fd, chunk)
            os.fchmod(fd, entry.mode)
            if entry.modified is not None:
                os.utime(fd, (entry.modified, entry.modified))
        finally:
            os.close(fd)


def _write_all(fd: int, content: bytes) -> None:
    # Creating a file object would cost more than writing one of the small files that every sandbox starts with.
    remaining = memoryview(content)
    while remaining:
        written = os.write(fd, remaining)
        remaining = remaining[written:]


def _is_folder(parent_fd: int, name: str) -> bool:
    return stat.S_ISDIR(os.stat(name, dir_fd=parent_fd, follow_symlinks=False).st_mode)


def _remove(parent_fd: int, name: str) -> None:
    if _is_folder(parent_fd, name):
        shutil.rmtree(name, dir_fd=parent_fd)
    else:
        os.unlink(name, dir_fd=parent_fd)
