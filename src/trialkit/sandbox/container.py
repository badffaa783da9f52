"""The docker and podman backends, through the command that the two share."""

import asyncio
import errno
import io
import os
import posixpath
import secrets
import shutil
import subprocess
import tarfile
import tempfile
import time
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO

from trialkit.core.errors import OutsideError
from trialkit.core.values import digest
from trialkit.sandbox.backend import Printed
from trialkit.sandbox.pipes import receive
from trialkit.sandbox.process import run_process
from trialkit.sandbox.spec import DEFAULT_IMAGE, DEFAULT_WORKDIR, Spec
from trialkit.sandbox.tree import Entry, Snapshot, Tree

# The container lives as long as its input is open, so it ends however the host does.
_FIRST = 'w=${1:-$PWD}; [ "$w$1" = / ] && w=$2; mkdir -p "$w" 2>/dev/null; echo "$w"; read -r _'
_JOB = 'echo $$ >"$1"; cd "$2" || cd /; command -v bash >/dev/null && exec bash -c "$3"; exec sh -c "$3"'
_READ = '[ -e "$1" ] || exit 102; [ -d "$1" ] && exit 121; [ -f "$1" ] || exit 122; head -c "$2" "$1"'
_WRITE = '[ -d "$1" ] && exit 121; [ -p "$1" ] && exit 122; mkdir -p "${1%/*}/" && cat >"$1"'
_GET = '[ -e "$1" ] || exit 102; cd "$1" || exit 120; tar -cf - . || [ $? = 1 ]'  # 1: a file changed meanwhile.
_ERRORS = {102: errno.ENOENT, 120: errno.ENOTDIR, 121: errno.EISDIR, 122: errno.EINVAL}


def trouble(engine: str) -> str | None:
    """Why this engine cannot be used, if it cannot."""
    found = shutil.which(engine)
    return _asked(found) if found else "it is not installed"


@cache
def _asked(program: str) -> str | None:
    try:
        done = subprocess.run([program, "info"], stdin=subprocess.DEVNULL, capture_output=True, timeout=20)
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    return (done.stderr.decode(errors="replace").strip() or "it does not answer") if done.returncode else None


async def build(spec: Spec, dockerfile: Path) -> str:
    tag, printed = f"trialkit-{digest(str(dockerfile))}", Printed(4000)
    line = [spec.backend, "build", "--tag", tag, "--file", str(dockerfile), str(dockerfile.parent)]
    if await run_process(line, printed, lambda _: None):
        raise OutsideError("task", f"{dockerfile} did not build:\n{printed.text()}")
    return tag


def run_line(spec: Spec, name: str, image: str | None) -> list[str]:
    options = spec.options
    line = [spec.backend, "run", "--rm", "--interactive", "--name", name, "--security-opt", "no-new-privileges"]
    line += ["--memory", f"{options.memory_mb}m", "--pids-limit", str(options.processes)]
    line += [] if options.network else ["--network", "none"]
    line += ["--cpus", str(options.cpus)] if options.cpus else []
    for inside, outside in options.binds.items():
        line += ["--volume", f"{outside}:{inside}:ro"]
    line += ["--entrypoint", "sh", "--", image or options.image or DEFAULT_IMAGE]
    return [*line, "-c", _FIRST, "sh", options.workdir or "", DEFAULT_WORKDIR]


class Container:
    prefix = ""

    def __init__(self, spec: Spec) -> None:
        self.files = self
        self.workdir = ""
        self._spec = spec
        self._name = f"trialkit-{secrets.token_hex(8)}"

    async def start(self, image: str | None) -> None:
        with tempfile.TemporaryFile() as errors:
            line, pipe = run_line(self._spec, self._name, image), subprocess.PIPE
            self._process = subprocess.Popen(line, stdin=pipe, stdout=pipe, stderr=errors, process_group=0)
            assert self._process.stdout
            try:
                self.workdir = (await receive(self._process.stdout.fileno())).decode().strip()
                if not self.workdir:
                    raise OutsideError("sandbox", f"{self._spec.backend} did not start a container: {_text(errors)}")
            except BaseException:
                await self.stop()
                raise

    async def execute(self, command: str, cwd: str, env: dict[str, str], printed: Printed) -> int:
        pid_file = f"/dev/shm/.job-{secrets.token_hex(4)}"
        with tempfile.NamedTemporaryFile("w", encoding="utf-8") as variables:
            # A file keeps the values out of the host's list of processes, but cannot hold a line break.
            variables.writelines(f"{name}={value}\n" for name, value in env.items() if "\n" not in value)
            variables.flush()
            line = [self._spec.backend, "exec", "--env-file", variables.name]
            line += [f"--env={name}={value}" for name, value in env.items() if "\n" in value]
            line += [self._name, "sh", "-c", _JOB, "sh", pid_file, cwd, command]
            try:
                code = await run_process(line, printed, lambda _: None)
            except asyncio.CancelledError:
                with suppress(OSError, OutsideError):
                    await self._script('read -r p <"$1"; kill -9 "-$p" || kill -9 "$p"', pid_file)
                raise
        self._still_there()
        return code

    async def read(self, path: str, most: int) -> bytes:
        content = await self._script(_READ, path, str(most + 1))
        if len(content) > most:
            raise OSError(errno.EFBIG, f"Larger than {most:,} bytes")
        return content

    async def write(self, path: str, content: bytes) -> None:
        await self._script(_WRITE, path, input=content)

    async def remove(self, *paths: str) -> None:
        await self._script('rm -rf -- "$@"', *paths, user="0")

    async def get(self, path: str, into: Snapshot) -> None:
        with tempfile.TemporaryFile() as archive:
            await self._script(_GET, path, output=archive, user="0")
            archive.seek(0)
            await asyncio.to_thread(_unpack, archive, into)

    async def put(self, path: str, tree: Tree) -> None:
        # The image's user may not be able to make the folder, and must be able to change what is in it.
        await self._script('[ -d "$1" ] || mkdir -p -m 777 "$1"', path, user="0")
        if tree:
            await self._script('tar -xf - -C "$1"', path, input=await asyncio.to_thread(_pack, tree))

    async def _script(
        self, script: str, *arguments: str, input: bytes = b"", output: IO[bytes] | None = None, user: str = ""
    ) -> bytes:
        line = [self._spec.backend, "exec", "--interactive", *(["--user", user] if user else []), self._name]
        line += ["sh", "-c", script, "sh", *arguments]
        stdout, pipe = output or subprocess.PIPE, subprocess.PIPE
        done = await asyncio.to_thread(subprocess.run, line, input=input, stdout=stdout, stderr=pipe, process_group=0)
        if done.returncode:
            self._still_there()
            number = _ERRORS.get(done.returncode, errno.EIO)
            raise OSError(number, done.stderr.decode(errors="replace").strip() or os.strerror(number))
        return done.stdout or b""

    def _still_there(self) -> None:
        if self._process.poll() is not None:
            raise OutsideError("sandbox", "the container has ended")

    async def stop(self) -> None:
        def remove() -> None:
            with self._process:  # Closes its input first, which alone would end it.
                line = [self._spec.backend, "rm", "--force", self._name]
                assert self._process.stdin
                self._process.stdin.close()
                subprocess.run(line, stdin=subprocess.DEVNULL, capture_output=True, process_group=0)
                self._process.kill()

        await asyncio.to_thread(remove)


def _text(file: IO[bytes]) -> str:
    file.seek(0)
    return file.read().decode(errors="replace").strip()[-2000:]


def _pack(tree: Tree) -> bytes:
    with tarfile.open(fileobj=(buffer := io.BytesIO()), mode="w") as archive:
        for path, entry in tree.items():
            member = tarfile.TarInfo(path)
            member.mode, member.mtime = entry.mode, int(entry.modified or time.time())
            if entry.kind == "file":
                member.size = len(entry.data)
            elif entry.kind == "link":
                member.type, member.linkname = tarfile.SYMTYPE, os.fsdecode(entry.data)
            else:
                member.type = tarfile.DIRTYPE
            archive.addfile(member, io.BytesIO(entry.data))
    return buffer.getvalue()


def _unpack(file: IO[bytes], into: Snapshot) -> None:
    try:
        with tarfile.open(fileobj=file, mode="r:") as archive:
            for member in archive:
                path, mode = posixpath.normpath(f"/{member.name}").lstrip("/"), member.mode & 0o777
                if member.isdir() and path and into.admits(f"{path}/"):
                    into.tree[path] = Entry("folder", mode=mode)
                elif member.issym() and into.admits(path):
                    into.tree[path] = Entry("link", os.fsencode(member.linkname))
                elif member.isfile() or member.islnk():
                    source = archive.getmember(member.linkname) if member.islnk() else member
                    if into.admits(path, source.size) and (content := archive.extractfile(source)):
                        into.tree[path] = Entry("file", content.read(), mode, member.mtime)
    except (tarfile.TarError, KeyError) as error:
        raise OSError(errno.EIO, f"tar gave a broken archive: {error}") from None
