"""The Docker and Podman backends. Both use the engine's command line, which is the same for the two."""

import asyncio
import errno
import io
import os
import secrets
import shutil
import subprocess
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import IO

from trialkit.errors import OutsideError
from trialkit.sandbox.build_cache import build_once
from trialkit.sandbox.output import OutputBuffer
from trialkit.sandbox.pipes import read_chunk
from trialkit.sandbox.process import run_process
from trialkit.sandbox.spec import DEFAULT_IMAGE, DEFAULT_WORKDIR, Capabilities, SandboxSpec
from trialkit.sandbox.tar import pack_tar, unpack_tar
from trialkit.sandbox.tree import FileTree, Snapshot
from trialkit.values.jsonable import digest

# The container's first process. It prints the working directory: the requested one ($1), or else the image's, or the
# default ($2) if the image's is /. Then it waits for its input to close, so the container ends however the host does.
_INIT_SCRIPT = 'w=${1:-$PWD}; [ "$w$1" = / ] && w=$2; mkdir -p "$w" 2>/dev/null; echo "$w"; read -r _'
# Writes its process id to the file $1, and runs the command $3 in the folder $2, with bash if the image has it.
_COMMAND_SCRIPT = 'echo $$ >"$1"; cd "$2" || cd /; command -v bash >/dev/null && exec bash -c "$3"; exec sh -c "$3"'
# Kills the process group, or failing that the process, whose id is in the file $1.
_KILL_SCRIPT = 'read -r p <"$1"; kill -9 "-$p" || kill -9 "$p"'

# The scripts for files take a path as $1, and report problems with these exit codes.
_ERRNO_BY_EXIT_CODE = {102: errno.ENOENT, 120: errno.ENOTDIR, 121: errno.EISDIR, 122: errno.EINVAL}
_READ_SCRIPT = '[ -e "$1" ] || exit 102; [ -d "$1" ] && exit 121; [ -f "$1" ] || exit 122; head -c "$2" "$1"'
_WRITE_SCRIPT = '[ -d "$1" ] && exit 121; [ -p "$1" ] && exit 122; mkdir -p "${1%/*}/" && cat >"$1"'
# tar exits with 1 if a file changed while it was being read, which is acceptable.
_ARCHIVE_SCRIPT = '[ -e "$1" ] || exit 102; cd "$1" || exit 120; tar -cf - . || [ $? = 1 ]'

_ROOT_USER = "0"


class ContainerBackend:
    """Creates sandboxes with a container engine that has a Docker-compatible command line."""

    engine: str
    """The name of the engine's executable."""
    capabilities = Capabilities(runs_images=True)

    def unavailable_reason(self) -> str | None:
        executable = shutil.which(self.engine)
        if executable is None:
            return "it is not installed"
        return _probe_engine(executable)

    def check_dockerfile(self, dockerfile: Path) -> None:
        """Accept every Dockerfile: the engine reports any problem when it builds the image."""

    async def start(self, spec: SandboxSpec, dockerfile: Path | None) -> "Container":
        if dockerfile is None:
            image = spec.options.image or DEFAULT_IMAGE
        else:
            image = await build_once(self._build_image, spec, dockerfile, shutil.which(self.engine))
        container = Container(self.engine, spec)
        await container.start(image)
        return container

    async def _build_image(self, spec: SandboxSpec, dockerfile: Path) -> str:
        """Build an image, and return its tag."""
        tag = f"trialkit-{digest(str(dockerfile))}"
        argv = [self.engine, "build", "--tag", tag, "--file", str(dockerfile), str(dockerfile.parent)]
        output = OutputBuffer(4000)
        exit_code = await run_process(argv, output)
        if exit_code != 0:
            raise OutsideError("task", f"{dockerfile} did not build:\n{output.text()}")
        return tag


class DockerBackend(ContainerBackend):
    """Creates sandboxes with the `docker` command."""

    engine = "docker"


class PodmanBackend(ContainerBackend):
    """Creates sandboxes with the `podman` command."""

    engine = "podman"


@cache
def _probe_engine(executable: str) -> str | None:
    """Return the error of the engine's `info` command, or None if it succeeds."""
    try:
        result = subprocess.run([executable, "info"], stdin=subprocess.DEVNULL, capture_output=True, timeout=20)
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    if result.returncode == 0:
        return None
    return result.stderr.decode(errors="replace").strip() or "it does not respond"


class Container:
    """One running container."""

    def __init__(self, engine: str, spec: SandboxSpec) -> None:
        self.workdir = ""  # The container reports it when it starts.
        self.path_prefix = ""
        self.notes: tuple[str, ...] = ()
        self.files = ContainerFileSystem(self)
        self._engine = engine
        self._options = spec.options
        self._name = f"trialkit-{secrets.token_hex(8)}"

    async def start(self, image: str) -> None:
        with tempfile.TemporaryFile() as stderr:
            self._process = subprocess.Popen(
                self._run_argv(image), stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=stderr, process_group=0
            )
            assert self._process.stdout
            try:
                first_line = await read_chunk(self._process.stdout.fileno())
                self.workdir = first_line.decode().strip()
                if not self.workdir:
                    stderr.seek(0)
                    message = stderr.read().decode(errors="replace").strip()
                    raise OutsideError("sandbox", f"{self._engine} did not start a container: {message[-2000:]}")
            except BaseException:
                await self.stop()
                raise

    def _run_argv(self, image: str) -> list[str]:
        options = self._options
        argv = [self._engine, "run", "--rm", "--interactive", "--name", self._name]
        argv += ["--security-opt", "no-new-privileges"]
        argv += ["--memory", f"{options.memory_mb}m", "--pids-limit", str(options.processes)]
        if not options.network:
            argv += ["--network", "none"]
        if options.cpus:
            argv += ["--cpus", str(options.cpus)]
        for sandbox_path, host_path in options.binds.items():
            argv += ["--volume", f"{host_path}:{sandbox_path}:ro"]
        argv += ["--entrypoint", "sh", "--", image]
        argv += ["-c", _INIT_SCRIPT, "sh", options.workdir or "", DEFAULT_WORKDIR]
        return argv

    async def execute(self, command: str, cwd: str, env: dict[str, str], output: OutputBuffer) -> int:
        pid_file = f"/dev/shm/.job-{secrets.token_hex(4)}"
        with tempfile.NamedTemporaryFile("w", encoding="utf-8") as env_file:
            argv = [self._engine, "exec", "--env-file", env_file.name]
            # The file keeps values out of the host's process list, but its format cannot hold a line break.
            for name, value in env.items():
                if "\n" in value:
                    argv.append(f"--env={name}={value}")
                else:
                    env_file.write(f"{name}={value}\n")
            env_file.flush()
            argv += [self._name, "sh", "-c", _COMMAND_SCRIPT, "sh", pid_file, cwd, command]
            try:
                exit_code = await run_process(argv, output)
            except asyncio.CancelledError:
                # Killing the engine's client does not kill the command inside the container.
                with suppress(OSError, OutsideError):
                    await self.run_script(_KILL_SCRIPT, pid_file)
                raise
        self._require_running()
        return exit_code

    async def run_script(
        self, script: str, *arguments: str, stdin: bytes = b"", stdout: IO[bytes] | None = None, user: str = ""
    ) -> bytes:
        """Run one of this module's scripts, and return its output unless `stdout` takes it. Failure raises OSError."""
        argv = [self._engine, "exec", "--interactive"]
        if user:
            argv += ["--user", user]
        argv += [self._name, "sh", "-c", script, "sh", *arguments]
        result = await asyncio.to_thread(
            subprocess.run, argv, input=stdin, stdout=stdout or subprocess.PIPE, stderr=subprocess.PIPE, process_group=0
        )
        if result.returncode != 0:
            self._require_running()
            error_number = _ERRNO_BY_EXIT_CODE.get(result.returncode, errno.EIO)
            message = result.stderr.decode(errors="replace").strip()
            raise OSError(error_number, message or os.strerror(error_number))
        return result.stdout or b""

    def _require_running(self) -> None:
        if self._process.poll() is not None:
            raise OutsideError("sandbox", "the container has stopped")

    async def stop(self) -> None:
        await asyncio.to_thread(self._remove)

    def _remove(self) -> None:
        with self._process:
            # Closing the input is enough to end the container, even if the `rm` below fails.
            assert self._process.stdin
            self._process.stdin.close()
            argv = [self._engine, "rm", "--force", self._name]
            subprocess.run(argv, stdin=subprocess.DEVNULL, capture_output=True, process_group=0)
            self._process.kill()


class ContainerFileSystem:
    """The `FileSystem` of a container. Each operation runs a shell script inside it."""

    def __init__(self, container: Container) -> None:
        self._container = container

    async def read(self, path: str, max_bytes: int) -> bytes:
        # Asking for one extra byte shows whether the file is over the limit.
        content = await self._container.run_script(_READ_SCRIPT, path, str(max_bytes + 1))
        if len(content) > max_bytes:
            raise OSError(errno.EFBIG, f"Larger than {max_bytes:,} bytes")
        return content

    async def write(self, path: str, content: bytes) -> None:
        await self._container.run_script(_WRITE_SCRIPT, path, stdin=content)

    async def remove(self, *paths: str) -> None:
        await self._container.run_script('rm -rf -- "$@"', *paths, user=_ROOT_USER)

    async def read_tree(self, path: str, snapshot: Snapshot) -> None:
        with tempfile.TemporaryFile() as archive:
            await self._container.run_script(_ARCHIVE_SCRIPT, path, stdout=archive, user=_ROOT_USER)
            archive.seek(0)
            await asyncio.to_thread(unpack_tar, archive, snapshot)

    async def write_tree(self, path: str, tree: FileTree) -> None:
        # The image's user may not be allowed to create the folder, but must be able to change what is in it.
        await self._container.run_script('[ -d "$1" ] || mkdir -p -m 777 "$1"', path, user=_ROOT_USER)
        if tree:
            archive = io.BytesIO()
            await asyncio.to_thread(pack_tar, tree, archive)
            await self._container.run_script('tar -xf - -C "$1"', path, stdin=archive.getvalue())
