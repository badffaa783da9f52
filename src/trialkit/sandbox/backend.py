"""The protocols that a sandbox backend implements."""

from pathlib import Path
from typing import Protocol

from trialkit.sandbox.output import OutputBuffer
from trialkit.sandbox.spec import Capabilities, SandboxSpec
from trialkit.sandbox.tree import FileTree, Snapshot


class FileSystem(Protocol):
    """Access to the files of a running sandbox. Paths are absolute, and a problem with one raises OSError."""

    async def read(self, path: str, max_bytes: int) -> bytes:
        """Return a regular file's content. A file larger than `max_bytes` is an error."""

    async def write(self, path: str, content: bytes) -> None:
        """Create or replace a file, and create its parent folders."""

    async def remove(self, *paths: str) -> None:
        """Delete files and whole folders. Paths that do not exist are ignored."""

    async def read_tree(self, path: str, snapshot: Snapshot) -> None:
        """Add the content of the folder at `path` to `snapshot`."""

    async def write_tree(self, path: str, tree: FileTree) -> None:
        """Copy `tree` into the folder at `path`, which is created if it is missing."""


class Instance(Protocol):
    """One running sandbox, as its backend provides it. Evals use it through the `Sandbox` class."""

    workdir: str
    """The folder in which commands start, including `path_prefix`."""
    path_prefix: str
    """What commands must put before an absolute sandbox path. It is empty if the sandbox has its own root."""
    notes: tuple[str, ...]
    """Requested features that this instance does not provide, such as a base image that was not used."""

    @property
    def files(self) -> FileSystem: ...

    async def execute(self, command: str, cwd: str, env: dict[str, str], output: OutputBuffer) -> int:
        """Run a shell command and return its exit code, without waiting for its background processes.

        If the call is cancelled, it must kill the command's process group.
        """

    async def stop(self) -> None:
        """Kill every process in the sandbox, and delete its files."""


class MultiUserInstance(Instance, Protocol):
    """An instance of a backend that has the capability `switches_users`."""

    user: str | None
    """The name or id of the user who runs the next commands, and reads and writes files. None is the image's own."""


class ComposeInstance(Instance, Protocol):
    """An instance of a backend that has the capability `runs_compose`."""

    async def list_failed_services(self) -> dict[str, int]:
        """Return the exit code of each Compose service that has ended with an error."""

    async def open_service(self, service: str) -> Instance:
        """Return another of the Compose services. Stopping the result only lets go of the service."""

    async def stop_main_service(self) -> None:
        """Stop the service in which this instance runs its commands, and leave the others running."""


class Backend(Protocol):
    """A way to create sandboxes. Its class takes no arguments, and is listed in `trialkit.config.sandbox_backends`."""

    capabilities: Capabilities

    def unavailable_reason(self) -> str | None:
        """Return why the backend cannot be used on this machine, or None if it can."""

    def check_dockerfile(self, dockerfile: Path) -> None:
        """Raise UsageError if it is clear, without building it, that the backend cannot apply this Dockerfile."""

    async def start(self, spec: SandboxSpec, dockerfile: Path | None) -> Instance:
        """Start a new sandbox. `dockerfile` is the absolute path of the spec's Dockerfile, if it has one."""


class ComposeBackend(Backend, Protocol):
    """A backend that has the capability `runs_compose`."""

    def compose_unavailable_reason(self) -> str | None:
        """Return why it cannot start a Compose file on this machine, or None if it can."""
