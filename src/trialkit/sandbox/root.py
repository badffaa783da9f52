"""Reads and writes beneath a folder whose content is not trusted, while its owner may still be changing it.

Each step is taken from an open descriptor and follows no link, so nothing leads out of the folder and nothing blocks.
"""

import errno
import os
import shutil
import stat
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from itertools import groupby
from pathlib import Path

from trialkit.sandbox.tree import FOLDER, MAX_DEPTH, Entry, Snapshot, Tree

_KERNEL = {"proc", "dev", "sys"}  # The host may do more with these than the sandbox may.


class Root:
    """`alias` is the path by which commands know this folder, where that is not `/`."""

    def __init__(self, path: str | os.PathLike[str], alias: str = "") -> None:
        self.fd = os.open(path, os.O_RDONLY | os.O_DIRECTORY)
        self._alias = alias
        weakref.finalize(self, os.close, self.fd)  # Not sooner: a cancelled call's thread may still be using it.

    def read(self, path: str, most: int) -> bytes:
        with self._parent(path) as (parent, name):
            return _content(parent, name, most)

    def write(self, path: str, content: bytes) -> None:
        with self._parent(path, create=True) as (parent, name):
            flags = os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_NOFOLLOW | os.O_NONBLOCK
            _fill(os.open(name, flags, 0o644, dir_fd=parent), content)

    def remove(self, *paths: str) -> None:
        for path in paths:
            with suppress(FileNotFoundError, NotADirectoryError), self._parent(path, follow=False) as (parent, name):
                _remove(parent, name)

    def get(self, path: str, into: Snapshot) -> None:
        with self._parent(path) as (parent, name), _folder(parent, name) as folder:
            _gather(folder, "", into)

    def put(self, path: str, tree: Tree) -> None:
        """Lay `tree` over the folder at `path`. What stands in an entry's way is replaced."""
        with self._parent(f"{path}/.", create=True) as (top, _):
            for folders, names in groupby(tree, lambda relative: relative.split("/")[:-1]):
                with ExitStack() as opened:
                    parent = top
                    for folder in folders:
                        _place(parent, folder, FOLDER)
                        parent = opened.enter_context(_folder(parent, folder))
                    for relative in names:
                        _place(parent, relative.rpartition("/")[2], tree[relative])

    @contextmanager
    def _parent(self, path: str, create: bool = False, follow: bool = True) -> Iterator[tuple[int, str]]:
        """The folder that holds `path`, and its name there. Links are resolved as if this folder were `/`."""
        with ExitStack() as opened:
            trail, parts, links = [self.fd], self._parts(path), 0
            while parts:
                name = parts.pop()
                if name in (".", ".."):
                    trail = trail if name == "." else trail[:-1] or trail
                elif len(trail) == 1 and name in _KERNEL:
                    raise PermissionError(errno.EACCES, f"only a command can reach /{name}")
                elif (parts or follow) and (target := _target(trail[-1], name)):
                    if (links := links + 1) > 40:
                        raise OSError(errno.ELOOP, os.strerror(errno.ELOOP))
                    trail = trail[:1] if target.startswith("/") else trail
                    parts += self._parts(target)
                elif not parts:
                    yield trail[-1], name
                    return
                else:
                    if create:
                        with suppress(FileExistsError):
                            os.mkdir(name, 0o755, dir_fd=trail[-1])
                    trail.append(opened.enter_context(_folder(trail[-1], name)))
            yield trail[-1], "."

    def _parts(self, path: str) -> list[str]:
        return [part for part in reversed(path.removeprefix(self._alias).split("/")) if part]


def read_folder(path: str | os.PathLike[str], into: Snapshot) -> Tree:
    """All of one of the host's folders."""
    Root(path).get("/", into)
    if into.unreadable:
        raise PermissionError(errno.EACCES, os.strerror(errno.EACCES), f"{path}/{into.unreadable[0]}")
    return into.whole()


def write_folder(path: Path, tree: Tree) -> None:
    """Put a sandbox's tree on the host, without the links that could lead out of it there."""
    outward = {
        name for name, entry in tree.items() if entry.kind == "link" and {b"..", b""} & {*entry.data.split(b"/")}
    }
    path.mkdir(parents=True, exist_ok=True)
    Root(path).put("/", {name: entry for name, entry in tree.items() if name not in outward})


@contextmanager
def _folder(parent: int, name: str) -> Iterator[int]:
    fd = os.open(name, os.O_RDONLY | os.O_DIRECTORY | os.O_NOFOLLOW, dir_fd=parent)
    try:
        yield fd
    finally:
        os.close(fd)


def _target(parent: int, name: str) -> str | None:
    try:
        return os.readlink(name, dir_fd=parent)
    except OSError:
        return None


def _content(parent: int, name: str, most: int) -> bytes:
    fd = os.open(name, os.O_RDONLY | os.O_NOFOLLOW | os.O_NONBLOCK, dir_fd=parent)
    try:
        status = os.fstat(fd)
        if not stat.S_ISREG(status.st_mode):
            raise OSError(errno.EISDIR if stat.S_ISDIR(status.st_mode) else errno.EINVAL, "Not a regular file")
        if status.st_size > most:
            raise OSError(errno.EFBIG, f"Larger than {most:,} bytes")
        with open(fd, "rb", closefd=False) as file:
            return file.read(status.st_size)
    finally:
        os.close(fd)


def _gather(folder: int, prefix: str, into: Snapshot) -> None:
    for name in sorted(os.listdir(folder)):
        path = prefix + name
        try:
            status = os.stat(name, dir_fd=folder, follow_symlinks=False)
            mode = status.st_mode & 0o777
            if stat.S_ISDIR(status.st_mode) and not into.excluded(f"{path}/"):
                if into.admits(f"{path}/"):
                    into.tree[path] = Entry("folder", mode=mode)
                if path.count("/") < MAX_DEPTH:
                    with _folder(folder, name) as inner:
                        _gather(inner, f"{path}/", into)
            elif stat.S_ISLNK(status.st_mode) and into.admits(path):
                into.tree[path] = Entry("link", os.fsencode(os.readlink(name, dir_fd=folder)))
            elif stat.S_ISREG(status.st_mode) and into.admits(path, status.st_size):
                # A log that a process still writes may have grown a little since it was measured.
                content = _content(folder, name, status.st_size + 65536)
                into.tree[path] = Entry("file", content, mode, status.st_mtime)
        except OSError as error:
            # It changed under us, or its owner made it unreadable. Any other failure would lose a file in silence.
            if error.errno == errno.EACCES:
                into.unreadable.append(path)
            elif error.errno not in _UNSETTLED:
                raise


_UNSETTLED = {errno.ENOENT, errno.ENOTDIR, errno.EISDIR, errno.ELOOP, errno.EINVAL, errno.EFBIG}


def _place(parent: int, name: str, entry: Entry) -> None:
    try:
        _make(parent, name, entry)
    except FileExistsError:
        if not (entry.kind == "folder" and _is_folder(parent, name)):
            _remove(parent, name)
            _make(parent, name, entry)


def _make(parent: int, name: str, entry: Entry) -> None:
    if entry.kind == "folder":
        os.mkdir(name, entry.mode | 0o700, dir_fd=parent)
    elif entry.kind == "link":
        os.symlink(entry.data, name, dir_fd=parent)
    else:
        _fill(os.open(name, os.O_WRONLY | os.O_CREAT | os.O_EXCL, dir_fd=parent), entry.data, entry)


def _fill(fd: int, content: bytes, like: Entry | None = None) -> None:
    """Write and close. A file object costs more than one of the small files that each sandbox starts with."""
    try:
        left = memoryview(content)
        while left:
            left = left[os.write(fd, left) :]
        if like:
            os.fchmod(fd, like.mode)
            if like.modified is not None:
                os.utime(fd, (like.modified, like.modified))
    finally:
        os.close(fd)


def _is_folder(parent: int, name: str) -> bool:
    return stat.S_ISDIR(os.stat(name, dir_fd=parent, follow_symlinks=False).st_mode)


def _remove(parent: int, name: str) -> None:
    if _is_folder(parent, name):
        shutil.rmtree(name, dir_fd=parent)
    else:
        os.unlink(name, dir_fd=parent)
