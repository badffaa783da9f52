"""One running container."""

import re
import secrets
from contextlib import suppress

from trialkit.errors import OutsideError
from trialkit.sandbox.backends.container.files import ContainerFileSystem
from trialkit.sandbox.backends.container.readiness import ContainerConfig, inspect_container, wait_until_ready
from trialkit.sandbox.backends.container.shell import EXIT_KILLED, ShellEnded
from trialkit.sandbox.backends.container.shell_pool import ROOT, ShellPool
from trialkit.sandbox.backends.container.supervisor import EngineCommands, Supervisor
from trialkit.sandbox.output import OutputBuffer
from trialkit.sandbox.process import run_process
from trialkit.sandbox.spec import DEFAULT_WORKDIR, SandboxSpec

# Kills the process group, or failing that the process, whose id is $1.
_KILL_SCRIPT = 'kill -9 "-$1" || kill -9 "$1"'
_FAILED_SERVICE = re.compile(r"^(?P<container>\S+) Exited \((?P<exit_code>[1-9]\d*)\)", re.MULTILINE)
_CONTAINER_ID = re.compile(r"^[0-9a-f]{12,}$", re.MULTILINE)

# Each call of the engine is a noticeable part of a short trial, so an image is inspected only once.
_config_by_image: dict[tuple[str, str], ContainerConfig] = {}


class Container:
    """The container in which commands run. With a Compose file, it is the service `main`."""

    def __init__(self, engine: str, spec: SandboxSpec, notes: tuple[str, ...], name: str = "") -> None:
        """`name` is given only for a container that is already running."""
        self.name = name or f"trialkit-{secrets.token_hex(8)}"
        self.workdir = ""  # It is known once the container has started.
        self.path_prefix = ""
        self.notes = notes
        self.user: str | None = None
        self.supervisor = Supervisor()
        self._engine = engine
        self._spec = spec
        self._shells = ShellPool(engine, self.name)

    @property
    def files(self) -> ContainerFileSystem:
        return ContainerFileSystem(self._shells, self.user)

    async def start(self, commands: EngineCommands, image: str | None = None) -> None:
        """Start the container, and wait until it is ready. The caller must call `stop` even if this fails.

        `image` is given if it alone decides the container's ENTRYPOINT and HEALTHCHECK, and no Compose file does.
        """
        await self.supervisor.start(commands)
        try:
            await self._choose_workdir()
            if self._spec.uses_image_defaults:
                await wait_until_ready(self, await self._read_config(image))
        except OutsideError as error:
            logs = OutputBuffer(2000)
            await run_process([self._engine, "logs", self.name], logs)
            if not logs.text().strip():
                raise
            raise OutsideError(error.source, f"{error}\nThe container printed: {logs.text().strip()}") from None

    async def _read_config(self, image: str | None) -> ContainerConfig:
        if image is None:
            return await inspect_container(self._engine, self.name)
        key = (self._engine, image)
        if key not in _config_by_image:
            _config_by_image[key] = await inspect_container(self._engine, self.name)
        return _config_by_image[key]

    async def _choose_workdir(self) -> None:
        async with self._shells.borrow(None) as shell:
            image_workdir = shell.start_dir
        self.workdir = self._spec.options.workdir or image_workdir
        if image_workdir == "/" and not self._spec.uses_image_defaults:
            self.workdir = self._spec.options.workdir or DEFAULT_WORKDIR
        if self.workdir != image_workdir:
            await self.files.write_tree(self.workdir, {})

    async def execute(self, command: str, cwd: str, env: dict[str, str], output: OutputBuffer) -> int:
        shell = None
        try:
            async with self._shells.borrow(self.user) as shell:
                return await shell.run_command(command, cwd, env, output.add)
        except ShellEnded:
            # The command may have killed its shell. If the whole container has stopped, this raises OutsideError.
            async with self._shells.borrow(self.user):
                return EXIT_KILLED
        finally:
            # Closing a shell does not end its command, which still runs if the call was cancelled.
            if shell is not None and shell.command_pid is not None:
                await self._kill(shell.command_pid)

    async def _kill(self, pid: str) -> None:
        with suppress(OutsideError, ShellEnded):
            async with self._shells.borrow(ROOT) as shell:
                await shell.run_script(_KILL_SCRIPT, [pid])

    async def list_failed_services(self) -> dict[str, int]:
        listing = await self._list_containers("--all", "--format", "{{.Names}} {{.Status}}")
        exit_codes = {}
        for match in _FAILED_SERVICE.finditer(listing):
            service = match["container"].removeprefix(f"{self.name}-").removesuffix("-1")
            exit_codes[service] = int(match["exit_code"])
        return exit_codes

    async def open_service(self, service: str) -> "Container":
        listing = await self._list_containers("--quiet", "--filter", f"label=com.docker.compose.service={service}")
        container_id = _CONTAINER_ID.search(listing)
        if container_id is None:
            raise OutsideError("task", f'the Compose file has no service "{service}", or that service has stopped')

        container = Container(self._engine, self._spec, (), container_id[0])
        try:
            async with container._shells.borrow(None) as shell:
                container.workdir = shell.start_dir
        except BaseException:
            await container.stop()
            raise
        return container

    async def stop_main_service(self) -> None:
        output = OutputBuffer(2000)
        if await run_process([self._engine, "stop", "-t", "0", self.name], output) != 0:
            raise OutsideError("sandbox", f"the agent's container could not be stopped: {output.text().strip()}")

    async def _list_containers(self, *flags: str) -> str:
        """Return what `ps` prints for the containers of this Compose project."""
        output = OutputBuffer(100_000)
        in_project = f"label=com.docker.compose.project={self.name}"
        await run_process([self._engine, "ps", "--filter", in_project, *flags], output)
        return output.text()

    async def stop(self) -> None:
        self._shells.close()
        await self.supervisor.stop()
