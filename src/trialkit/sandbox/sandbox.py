"""`tk.Sandbox`: a running sandbox, as evals and agents use it. It works the same way on every backend."""

import asyncio
import os
import posixpath
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from shlex import quote
from typing import Self, cast

from trialkit.errors import OutsideError, UsageError
from trialkit.sandbox.backend import ComposeInstance, FileSystem, Instance, MultiUserInstance
from trialkit.sandbox.confined import write_folder
from trialkit.sandbox.output import OutputBuffer
from trialkit.sandbox.spec import GATEWAY_SOCKET_DIR, SandboxSpec
from trialkit.sandbox.tree import MB, FileTree, PathMatcher, Snapshot
from trialkit.tracing.awaiting import must_be_awaited
from trialkit.tracing.spans import OpenSpan
from trialkit.tracing.state import CURRENT_STEP
from trialkit.values.record import Record
from trialkit.values.text import truncate

# These are the exit codes that timeout(1) and shells use.
_EXIT_TIMED_OUT = 124
_EXIT_CANNOT_EXECUTE = 126
_MAX_COMMAND_BYTES = 131_000  # This is just under Linux's limit on the size of one argument.

AnyPath = str | os.PathLike[str]


class CommandResult(Record):
    """The result of `Sandbox.run`. It is true if the exit code is 0."""

    exit_code: int
    output: str
    """Standard output and standard error together. If it was too long, its middle is missing and `truncated` is set."""
    timed_out: bool = False
    truncated: bool = False

    def __bool__(self) -> bool:
        return self.exit_code == 0


class Sandbox:
    """An environment in which to run commands. Relative paths start at `workdir`.

    `run`, `read`, `read_bytes`, `write`, `remove` and `workdir` are public. The rest is internal, and may change.
    """

    def __init__(self, spec: SandboxSpec, instance: Instance) -> None:
        self.spec = spec
        self.workdir = instance.workdir
        self.notes = instance.notes
        """Requested features that this sandbox does not provide, such as a base image that was not used."""
        self.cleanup = ExitStack()
        """Host resources that are released after the sandbox has stopped."""
        self._path_prefix = instance.path_prefix
        self._instance: Instance | None = instance  # None once the sandbox is closed.
        self._initial_workspace: FileTree | None = None  # Set by `track_changes`.
        self._final_workspace: FileTree | None = None  # Set by `freeze_workspace`.
        self._relay_command: str | None = None  # Set when the relay is first needed.
        step = CURRENT_STEP.get()
        self._trial = step.trial_state if step else None

    @must_be_awaited
    async def run(
        self,
        command: str,
        timeout: float | None = None,
        *,
        cwd: AnyPath = "",
        env: Mapping[str, str] | None = None,
        max_output: int | None = None,
    ) -> CommandResult:
        """Run `command` in a new bash, with no input. After `timeout` seconds (0: never) it is killed, with code 124.

        Files and background processes last between commands; variables and `cd` do not.
        """
        if not isinstance(command, str):
            raise TypeError(
                f"a command must be one string for the shell, not a {type(command).__name__}: use shlex.join"
            )
        instance = self._require_open()
        options = self.spec.options
        if timeout is None:
            timeout = options.timeout
        output = OutputBuffer(max_output or options.max_output)
        variables = dict(options.env)
        if env:
            variables.update({name: str(value) for name, value in env.items()})

        with OpenSpan(truncate(command, 80), "command", command) as span:
            timed_out = False
            try:
                async with asyncio.timeout(timeout or None):
                    exit_code = await _execute(instance, command, self.command_path(cwd), variables, output)
            except TimeoutError:
                exit_code = _EXIT_TIMED_OUT
                timed_out = True
            except asyncio.CancelledError:
                span.set(output.text())
                raise
            except OSError as error:
                raise OutsideError("sandbox", f"a command could not be started: {error}") from None
            result = CommandResult(exit_code, output.text(), timed_out, truncated=output.dropped_bytes > 0)
            span.set(result.output, exit_code=exit_code)
            if timed_out:
                span.set(timed_out=True)
        return result

    @must_be_awaited
    async def write(self, path: AnyPath, content: str | bytes) -> None:
        """Create or replace a file, and create its parent folders."""
        if isinstance(content, str):
            content = content.encode(errors="backslashreplace")
        with self._file_system(path) as files:
            await files.write(self.command_path(path), content)

    @must_be_awaited
    async def read(self, path: AnyPath) -> str:
        """Return a file's text. A missing file raises FileNotFoundError, as on the host."""
        content = await self.read_bytes(path)
        return content.decode(errors="replace")

    @must_be_awaited
    async def read_bytes(self, path: AnyPath) -> bytes:
        """Return a file's bytes."""
        with self._file_system(path) as files:
            return await files.read(self.command_path(path), self.spec.options.snapshot_mb * MB)

    @must_be_awaited
    async def remove(self, *paths: AnyPath) -> None:
        """Delete files or whole folders. Paths that do not exist are ignored."""
        if not paths:
            return
        with self._file_system(", ".join(map(str, paths))) as files:
            await files.remove(*map(self.command_path, paths))

    async def write_tree(self, tree: FileTree, path: AnyPath = "") -> None:
        """Copy a file tree into a folder, which is the workspace by default and is created if it is missing."""
        with self._file_system(path) as files:
            await files.write_tree(self.command_path(path), tree)

    async def snapshot(
        self, path: AnyPath = "", exclude: Iterable[str] = (), only: PathMatcher | None = None
    ) -> Snapshot:
        """Read a folder's current content. A missing folder is empty. Links are recorded, and never followed."""
        snapshot = Snapshot(self.spec.options.snapshot_mb, exclude, only)
        with suppress(FileNotFoundError, NotADirectoryError), self._file_system(path) as files:
            await files.read_tree(self.command_path(path), snapshot)
        return snapshot

    @contextmanager
    def as_user(self, user: str | None) -> Iterator[None]:
        """Run the block's commands as `user`. None is the image's own user.

        This has no effect on a backend with only one user, where planning refuses a task that needs another.
        """
        if not self.spec.capabilities.switches_users:
            yield
            return
        instance = cast(MultiUserInstance, self._require_open())
        previous_user = instance.user
        instance.user = user
        try:
            yield
        finally:
            instance.user = previous_user

    async def run_untraced(self, command: str, output: OutputBuffer) -> int:
        """Run one of trialkit's own commands, which would only clutter the trace. Return its exit code."""
        return await self._require_open().execute(command, self.command_path("/"), {}, output)

    async def list_failed_services(self) -> dict[str, int]:
        """Return the exit code of each service of the sandbox's Compose file that has ended with an error."""
        if not self.spec.compose_file:
            return {}
        return await cast(ComposeInstance, self._require_open()).list_failed_services()

    async def open_service(self, service: str) -> "Sandbox":
        """Return another service of the sandbox's Compose file. Closing the result leaves that service running."""
        instance = await cast(ComposeInstance, self._require_open()).open_service(service)
        return Sandbox(self.spec.with_options(env={}), instance)

    async def stop_main_service(self) -> None:
        """Kill the sandbox's own processes, but not the other services. Afterwards, only those can be used."""
        await cast(ComposeInstance, self._require_open()).stop_main_service()

    def socket_paths(self) -> tuple[str, str]:
        """Return a host path at which a new unix socket may be created, and that socket's path in the sandbox."""
        host_dir = self.spec.options.binds.get(GATEWAY_SOCKET_DIR)
        if host_dir is None:
            raise UsageError('this sandbox cannot reach a gateway: give the eval sandbox={"gateway": True}')
        name = os.urandom(4).hex()
        return f"{host_dir}/{name}", f"{GATEWAY_SOCKET_DIR}/{name}"

    async def forward(self, socket: str, port: int = 0) -> int:
        """Forward a port on the sandbox's 127.0.0.1 to a unix socket that `binds` mounted, and return the port."""
        output = OutputBuffer(2000)
        await self.run_relay(f"listen {quote(self.command_path(socket))} {port:d}", output)
        text = output.text().strip()
        if not text.isdigit():
            raise OutsideError("sandbox", f"a port could not be forwarded to {socket}: {text}")
        return int(text)

    async def run_relay(self, arguments: str, output: OutputBuffer) -> int:
        """Run the script `relay.py` with these shell arguments, and return its exit code. It is not traced."""
        # Most sandboxes never connect to the host, so they do not pay for this import.
        from trialkit.sandbox.relay_setup import set_up_relay

        instance = self._require_open()
        if self._relay_command is None:
            self._relay_command = await set_up_relay(self.spec, instance)
        command = f"exec {self._relay_command} {arguments}"
        return await instance.execute(command, self.workdir, self.spec.options.env, output)

    def command_path(self, path: AnyPath) -> str:
        """Return the absolute path that a command must use for `path`."""
        return self._path_prefix + self.portable_path(path)

    def portable_path(self, path: AnyPath) -> str:
        """Return `path` as seen from the sandbox's root, a form that means the same in any other sandbox."""
        absolute_path = posixpath.join(self.workdir, path)
        return absolute_path.removeprefix(self._path_prefix).rstrip("/") or "/"

    async def track_changes(self) -> None:
        """Remember the workspace as it is now, so that `close` attaches the final files and a diff to the trial."""
        snapshot = await self.snapshot(exclude=self.spec.options.exclude)
        self._initial_workspace = snapshot.tree

    async def freeze_workspace(self, may_keep: bool) -> None:
        """Have `close` save the workspace as it is now, without what scorers write later, such as an answer key."""
        if self._instance is None or not (may_keep or self._initial_workspace is not None):
            return
        self._final_workspace = {}  # If it cannot be read, a later state must not be saved in its place.
        try:
            snapshot = await self.snapshot(exclude=self.spec.options.exclude)
        except OSError as error:
            self._initial_workspace = None
            raise OutsideError("sandbox", f"the workspace could not be saved: {error}") from None
        self._final_workspace = snapshot.tree

    async def close(self, keep: Path | None = None) -> None:
        """Copy the workspace to the host folder `keep`, if given, and stop the sandbox. Closing twice is harmless."""
        instance = self._instance
        if instance is None:
            return
        try:
            if keep or self._initial_workspace is not None:
                await self._save_workspace(keep)
        except OSError as error:
            raise OutsideError("sandbox", f"the workspace could not be saved: {error}") from None
        finally:
            self._instance = None
            with self.cleanup:
                await instance.stop()

    async def _save_workspace(self, keep: Path | None) -> None:
        # Most sandboxes save nothing, so they do not pay for importing difflib and mimetypes.
        from trialkit.sandbox.attachments import attach_diff, attach_workspace
        from trialkit.sandbox.diff import diff_trees

        workspace = self._final_workspace
        if workspace is None:
            workspace = (await self.snapshot(exclude=self.spec.options.exclude)).tree
        if self._initial_workspace is not None and self._trial is not None:
            diff = await asyncio.to_thread(diff_trees, self._initial_workspace, workspace)
            attach_diff(self._trial, diff)
            attach_workspace(self._trial, self._initial_workspace, workspace)
        if keep:
            await asyncio.to_thread(write_folder, keep, workspace)

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    def _require_open(self) -> Instance:
        if self._instance is None:
            raise OutsideError("sandbox", "the sandbox is closed")
        return self._instance

    @contextmanager
    def _file_system(self, path: AnyPath) -> Iterator[FileSystem]:
        """Yield the sandbox's file system. An OSError in the block is raised again with the caller's own `path`."""
        try:
            yield self._require_open().files
        except OSError as error:
            raise OSError(error.errno, error.strerror, os.fspath(path)) from None


async def _execute(instance: Instance, command: str, cwd: str, env: dict[str, str], output: OutputBuffer) -> int:
    """Run a command. One that cannot be passed to a shell fails with an exit code, so that an agent can correct it."""
    encoded = command.encode(errors="replace")
    if b"\0" in encoded or len(encoded) > _MAX_COMMAND_BYTES:
        output.add(f"a command cannot hold a NUL or over {_MAX_COMMAND_BYTES:,} bytes\n".encode())
        return _EXIT_CANNOT_EXECUTE
    return await instance.execute(encoded.decode(), cwd, env, output)
