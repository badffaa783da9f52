"""A sandbox's configuration: the options that a user gives, and the backend that was chosen for them."""

import os
from collections.abc import Mapping
from pathlib import PurePath
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta
from msgspec.structs import asdict, replace

from trialkit.errors import UsageError, did_you_mean
from trialkit.values.record import Record

DEFAULT_IMAGE = "docker.io/library/python:3.13-slim"
DEFAULT_WORKDIR = "/app"
MAIN_SERVICE = "main"
"""The Compose service in which the agent works. A task without a Compose file has only this one."""
GATEWAY_SOCKET_DIR = "/.trialkit/sockets"
"""The folder inside a sandbox that holds the unix sockets of `tk.gateway`."""

PythonChoice = Literal["system", "current"]
"""The system's python3, or the interpreter that runs trialkit, together with its packages."""

PositiveInt = Annotated[int, Meta(ge=1)]


class SandboxOptions(Record, kw_only=True, forbid_unknown_fields=True):
    """The keys of an eval's `sandbox={...}` argument."""

    backend: str | None = None
    image: str | None = None
    dockerfile: str | None = None
    """The path of a Dockerfile. Its folder is the build context."""
    files: Any = None
    """The initial files: a folder, a dict of paths and contents, or a function of the case that returns either."""
    workdir: Annotated[str, Meta(pattern="^/")] | None = None
    env: dict[str, str] = {}
    python: PythonChoice = "system"
    network: bool = False
    binds: dict[str, str] = {}
    """Read-only mounts. Each key is a path in the sandbox, and its value is a folder, file or socket on the host."""
    gateway: bool = False
    """Whether to mount a folder for the unix sockets of `tk.gateway`."""
    timeout: Annotated[float, Meta(ge=0)] = 60
    """The default time limit of one command, in seconds. 0 means no limit."""
    build_timeout: Annotated[float, Meta(gt=0)] = 600
    max_output: PositiveInt = 100_000
    """How many bytes of a command's output are kept."""
    memory_mb: PositiveInt = 4096
    disk_mb: PositiveInt = 2048
    processes: PositiveInt = 1024
    cpus: Annotated[float, Meta(gt=0)] | None = None
    snapshot: bool = False
    """Whether to attach the final workspace and its diff to the trial."""
    exclude: tuple[str, ...] = ()
    """Gitignore patterns for the files that snapshots leave out."""
    snapshot_mb: PositiveInt = 512


class Capabilities(Record, kw_only=True):
    """What a backend can do. Code outside the backends asks this, and never compares a backend's name."""

    isolated: bool = True
    """Commands have their own root file system, and cannot reach the user's files.

    A backend without isolation cannot apply a Dockerfile or provide /tests, and is never selected automatically.
    """
    runs_images: bool = False
    """The backend works like a container engine: it runs images, limits CPUs and gives a private network.

    Other backends run the programs that are installed on the host.
    """
    runs_compose: bool = False
    """The backend starts the services of `SandboxSpec.compose_file`."""
    switches_users: bool = False
    """The backend's instances implement `MultiUserInstance`. On other backends, every command runs as the same user."""


class SandboxSpec(Record):
    """Everything that is needed to start a sandbox."""

    backend: str
    """The backend's name in the registry."""
    options: SandboxOptions = SandboxOptions()
    hidden: tuple[str, ...] = ()
    """Host folders that must stay invisible, even if they are inside a mounted folder such as /usr."""
    capabilities: Capabilities = Capabilities()
    uses_image_defaults: bool = False
    """Whether to run the image as Harbor does: with its ENTRYPOINT and HEALTHCHECK, in its own working directory even
    if that is /, and with programs such as sudo allowed to gain privileges."""
    compose_file: str | None = None
    """The absolute path of a Compose file. Commands then run in its service `main`."""
    fallback_dockerfile: str | None = None
    """The absolute path of a Dockerfile to build if `options.image` cannot be pulled."""

    @property
    def image(self) -> str:
        """A description of the system on which commands run."""
        if self.compose_file:
            return "Compose file"
        if self.capabilities.runs_images:
            if self.options.dockerfile:
                return "Dockerfile"
            return self.options.image or DEFAULT_IMAGE
        if self.options.dockerfile:
            return "Dockerfile on the host's system"
        return "the host's system"

    def with_options(self, **changes: Any) -> "SandboxSpec":
        """Return a copy in which some options have new values."""
        return replace(self, options=replace(self.options, **changes))

    def unused_image_notes(self) -> tuple[str, ...]:
        """Return the note that a backend which cannot run images reports if an image was requested."""
        if self.options.image:
            return (f"the image {self.options.image} was not used",)
        return ()

    def __str__(self) -> str:
        return f"{self.backend} ({self.image})"


def parse_options(argument: Any) -> SandboxOptions:
    """Validate an eval's `sandbox=` argument: True, a backend's name, or a dict. Raise UsageError if it is invalid."""
    if argument is True:
        return SandboxOptions()
    if isinstance(argument, str):
        return SandboxOptions(backend=argument)
    if isinstance(argument, SandboxOptions):
        return _parse_dict(asdict(argument))
    if isinstance(argument, Mapping):
        return _parse_dict(dict(argument))
    raise UsageError(f"sandbox must be True, a backend's name or a dict of options, not {argument!r}")


def _parse_dict(values: dict[str, Any]) -> SandboxOptions:
    known_names = set(SandboxOptions.__struct_fields__)
    for name in values:
        if name not in known_names:
            raise UsageError(f'unknown sandbox option "{name}".{did_you_mean(str(name), known_names)}')

    # `files` may hold functions and paths, which the conversion below would reject or turn into text.
    files = values.pop("files", None)
    is_folder_or_dict = isinstance(files, str | PurePath | Mapping)
    if files is not None and not is_folder_or_dict and not callable(files):
        raise UsageError("a sandbox's files must be a folder, a dict of paths and contents, or a function of the case")

    try:
        plain_values = msgspec.to_builtins(values, enc_hook=os.fspath)
        options = msgspec.convert(plain_values, SandboxOptions)
    except (msgspec.ValidationError, TypeError) as error:
        raise UsageError(f"invalid sandbox options: {error}") from None

    for name in options.env:
        if not (name.isascii() and name.isidentifier()):
            raise UsageError(f'"{name}" in the sandbox\'s env is not a valid variable name')
    for sandbox_path in options.binds:
        if not sandbox_path.startswith("/"):
            raise UsageError(f'each key of `binds` must be an absolute path in the sandbox, not "{sandbox_path}"')
    return replace(options, files=files)
