"""Convert between file trees and tar archives."""

import errno
import os
import posixpath
import tarfile
import time
from typing import IO

from trialkit.sandbox.tree import FileTree, Snapshot, TreeEntry


def pack_tar(tree: FileTree, file: IO[bytes]) -> None:
    """Write an uncompressed archive of `tree` to `file`, without holding any large file in memory."""
    for path, entry in tree.items():
        file.write(_header(path, entry))
        if entry.kind == "file":
            file.writelines(entry.chunks())
            padding = -entry.size % tarfile.BLOCKSIZE
            file.write(bytes(padding))
    file.write(bytes(2 * tarfile.BLOCKSIZE))  # Two empty blocks end an archive.


def _header(path: str, entry: TreeEntry) -> bytes:
    member = tarfile.TarInfo(path)
    member.mode = entry.mode
    member.mtime = int(entry.modified or time.time())
    if entry.kind == "file":
        member.size = entry.size
    elif entry.kind == "link":
        member.type = tarfile.SYMTYPE
        member.linkname = os.fsdecode(entry.data)
    else:
        member.type = tarfile.DIRTYPE
    return member.tobuf()


def unpack_tar(file: IO[bytes], snapshot: Snapshot) -> None:
    """Add the members of an untrusted, uncompressed archive to `snapshot`. No member is extracted by its name."""
    try:
        with tarfile.open(fileobj=file, mode="r:") as archive:
            for member in archive:
                _add_member(archive, member, snapshot)
    except (tarfile.TarError, KeyError) as error:
        raise OSError(errno.EIO, f"tar produced an invalid archive: {error}") from None


def _add_member(archive: tarfile.TarFile, member: tarfile.TarInfo, snapshot: Snapshot) -> None:
    # Normalising the name as an absolute path removes any `..` that would lead out of the tree.
    path = posixpath.normpath(f"/{member.name}").lstrip("/")
    mode = member.mode & 0o777
    if member.isdir():
        if path and snapshot.reserve(f"{path}/"):
            snapshot.tree[path] = TreeEntry("folder", mode=mode)
    elif member.issym():
        if snapshot.reserve(path):
            snapshot.tree[path] = TreeEntry("link", os.fsencode(member.linkname))
    elif member.isfile() or member.islnk():
        # A hard link becomes a copy of the file that it refers to.
        source = archive.getmember(member.linkname) if member.islnk() else member
        if not snapshot.reserve(path, source.size):
            return
        content = archive.extractfile(source)
        if content is not None:
            snapshot.add_file(path, content, source.size, mode, member.mtime)
