"""What a sandbox is asked to be, and the backend that was chosen for it."""

from typing import Annotated, Any, Literal

from msgspec import Meta

from trialkit.core.record import Record

Name = Literal["bubblewrap", "docker", "podman", "folder"]
Python = Literal["system", "current"]
ENGINES: tuple[Name, ...] = ("docker", "podman")
DEFAULT_IMAGE = "docker.io/library/python:3.13-slim"
DEFAULT_WORKDIR = "/app"
SOCKETS = "/.trialkit/sockets"

Count = Annotated[int, Meta(ge=1)]


class Options(Record, kw_only=True, forbid_unknown_fields=True):
    backend: str | None = None
    image: str | None = None
    dockerfile: str | None = None
    """Its folder is the build's context."""
    files: Any = None
    """A folder, a dict of paths and contents, or a function of the case that gives either."""
    workdir: Annotated[str, Meta(pattern="^/")] | None = None
    env: dict[str, str] = {}
    python: Python = "system"
    network: bool = False
    binds: dict[str, str] = {}
    """Paths inside, each with the host's folder, file or unix socket that appears there read-only."""
    gateway: bool = False
    """Bind a folder for the unix sockets of `tk.gateway`."""
    timeout: Annotated[float, Meta(ge=0)] = 60
    build_timeout: Annotated[float, Meta(gt=0)] = 600
    max_output: Count = 100_000
    memory_mb: Count = 4096
    disk_mb: Count = 2048
    processes: Count = 1024
    cpus: Annotated[float, Meta(gt=0)] | None = None
    snapshot: bool = False
    exclude: tuple[str, ...] = ()
    snapshot_mb: Count = 512


class Spec(Record):
    backend: Name
    options: Options = Options()
    hidden: tuple[str, ...] = ()
    """The host's folders that stay out of sight even if they lie in one that is shown, such as /usr."""

    @property
    def image(self) -> str:
        options = self.options
        if self.backend in ENGINES:
            return "Dockerfile" if options.dockerfile else options.image or DEFAULT_IMAGE
        return "Dockerfile on the host's system" if options.dockerfile else "the host's system"

    def __str__(self) -> str:
        return f"{self.backend} ({self.image})"
