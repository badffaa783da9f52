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

# Each call of the engine is a noticeable part of a short trial, so an image is inspected only once.
_config_by_image: dict[tuple[str, str], ContainerConfig] = {}


class Container:
    """The container in which commands run. With a Compose file, it is the service `main`."""

    def __init__(self, engine: str, spec: SandboxSpec, notes: tuple[str, ...]) -> None:
        self.name = f"trialkit-{secrets.token_hex(8)}"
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
        argv = [self._engine, "ps", "--all", "--filter", f"label=com.docker.compose.project={self.name}"]
        output = OutputBuffer(100_000)
        await run_process([*argv, "--format", "{{.Names}} {{.Status}}"], output)
        exit_codes = {}
        for match in _FAILED_SERVICE.finditer(output.text()):
            service = match["container"].removeprefix(f"{self.name}-").removesuffix("-1")
            exit_codes[service] = int(match["exit_code"])
        return exit_codes

    async def stop(self) -> None:
        self._shells.close()
        await self.supervisor.stop()
