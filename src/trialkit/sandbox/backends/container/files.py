"""The `FileSystem` of a container. Each operation runs a shell script inside it."""

import asyncio
import errno
import io
import os
import tempfile
from typing import IO

from trialkit.errors import OutsideError
from trialkit.sandbox.backends.container.shell import ShellEnded, Sink
from trialkit.sandbox.backends.container.shell_pool import ROOT, ShellPool
from trialkit.sandbox.tar import pack_tar, unpack_tar
from trialkit.sandbox.tree import FileTree, Snapshot

# The scripts take a path as $1, and report problems with these exit codes.
_ERRNO_BY_EXIT_CODE = {102: errno.ENOENT, 120: errno.ENOTDIR, 121: errno.EISDIR, 122: errno.EINVAL}
_READ_SCRIPT = '[ -e "$1" ] || exit 102; [ -d "$1" ] && exit 121; [ -f "$1" ] || exit 122; head -c "$2" "$1"'
_WRITE_SCRIPT = '[ -d "$1" ] && exit 121; [ -p "$1" ] && exit 122; mkdir -p "${1%/*}/" && cat >"$1"'
# A folder that is a mount point cannot be removed, so it is enough that it has been emptied.
_REMOVE_SCRIPT = """
rm -rf -- "$@" && exit
for path; do
  [ -L "$path" ] || [ -f "$path" ] && exit 1
  [ ! -e "$path" ] || { entries=$(ls -A "$path") && [ -z "$entries" ]; } || exit 1
done
"""
# tar exits with 1 if a file changed while it was being read, which is acceptable.
_ARCHIVE_SCRIPT = '[ -e "$1" ] || exit 102; cd "$1" || exit 120; tar -cf - . || [ $? = 1 ]'
# The workspace of an image without a WORKDIR is the root. Its system folders and the task's own are not part of it.
_ARCHIVE_ROOT_SCRIPT = """
cd / && set --
for name in * .[!.]*; do
  case $name in
    (bin|boot|dev|etc|lib|lib32|lib64|libx32|media|mnt|nix|opt|proc|run|sbin|sys|tmp|usr|var) ;;
    (logs|solution|tests|.dockerenv|.trialkit) ;;
    (*) [ -e "$name" ] || [ -L "$name" ] && set -- "$@" "./$name" ;;
  esac
done
[ $# = 0 ] || tar -cf - "$@" || [ $? = 1 ]
"""
_EXTRACT_SCRIPT = 'tar -xpf - -C "$1"'


class ContainerFileSystem:
    """Reads and writes single files as `user`, as a command would. Snapshots and removals are done as root."""

    def __init__(self, shells: ShellPool, user: str | None) -> None:
        self._shells = shells
        self._user = user

    async def read(self, path: str, max_bytes: int) -> bytes:
        content = io.BytesIO()
        # Asking for one extra byte shows whether the file is over the limit.
        await self._run(self._user, _READ_SCRIPT, path, str(max_bytes + 1), sink=content.write)
        if content.tell() > max_bytes:
            raise OSError(errno.EFBIG, f"Larger than {max_bytes:,} bytes")
        return content.getvalue()

    async def write(self, path: str, content: bytes) -> None:
        await self._run(self._user, _WRITE_SCRIPT, path, stdin=io.BytesIO(content))

    async def remove(self, *paths: str) -> None:
        await self._run(ROOT, _REMOVE_SCRIPT, *paths)

    async def read_tree(self, path: str, snapshot: Snapshot) -> None:
        script = _ARCHIVE_ROOT_SCRIPT if path == "/" else _ARCHIVE_SCRIPT
        with tempfile.TemporaryFile() as archive:
            await self._run(ROOT, script, path, sink=archive.write)
            if path == "/" and archive.tell() == 0:
                return  # The root holds nothing but system folders.
            archive.seek(0)
            await asyncio.to_thread(unpack_tar, archive, snapshot)

    async def write_tree(self, path: str, tree: FileTree) -> None:
        # The user may not be allowed to create the folder, but must be able to change what is in it.
        await self._run(ROOT, '[ -d "$1" ] || mkdir -p -m 777 "$1"', path)
        if not tree:
            return
        with tempfile.TemporaryFile() as archive:
            await asyncio.to_thread(pack_tar, tree, archive)
            try:
                await self._run(self._user, _EXTRACT_SCRIPT, path, stdin=archive)
            except OSError:
                # The image made the folder read-only for this user. Harbor copies files into such a folder too.
                await self._run(ROOT, _EXTRACT_SCRIPT, path, stdin=archive)

    async def _run(
        self, user: str | None, script: str, *arguments: str, stdin: IO[bytes] | None = None, sink: Sink | None = None
    ) -> None:
        """Run one of this module's scripts, and raise OSError if it fails."""
        if any("\0" in argument for argument in arguments):
            raise ValueError("a path cannot hold a NUL character")
        try:
            async with self._shells.borrow(user) as shell:
                result = await shell.run_script(script, arguments, stdin, sink)
        except ShellEnded as error:
            raise OutsideError("sandbox", f"the container stopped while files were being copied. {error}") from None
        if result.exit_code != 0:
            error_number = _ERRNO_BY_EXIT_CODE.get(result.exit_code, errno.EIO)
            raise OSError(error_number, result.error_output or os.strerror(error_number))
