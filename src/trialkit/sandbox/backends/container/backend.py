"""Choose a sandbox's image, and the engine's commands that start it."""

import asyncio
import shutil
import subprocess
from functools import cache
from pathlib import Path

from trialkit.errors import OutsideError
from trialkit.sandbox.backends.container.healthchecks import running_healthchecks
from trialkit.sandbox.backends.container.images import ImageBuild, build_image, pull_image
from trialkit.sandbox.backends.container.instance import Container
from trialkit.sandbox.backends.container.readiness import KEEP_ALIVE_COMMAND
from trialkit.sandbox.backends.container.supervisor import EngineCommands
from trialkit.sandbox.spec import DEFAULT_IMAGE, Capabilities, SandboxSpec
from trialkit.system.environment import copy_environment


class ContainerBackend:
    """Creates sandboxes with a container engine that has a Docker-compatible command line."""

    engine: str
    """The name of the engine's executable."""
    compose_advice: str
    """How to make its Compose command work."""
    probe_arguments: tuple[str, ...] = ("info",)
    """A command of the engine that succeeds only if it works."""
    capabilities = Capabilities(runs_images=True, runs_compose=True, switches_users=True)

    def unavailable_reason(self) -> str | None:
        executable = shutil.which(self.engine)
        if executable is None:
            return "it is not installed"
        return _probe_engine((executable, *self.probe_arguments))

    def compose_unavailable_reason(self) -> str | None:
        # Unlike `version`, this needs the engine's socket too.
        error = _probe_engine((shutil.which(self.engine) or self.engine, "compose", "ls"))
        if error is None:
            return None
        return f"`{self.engine} compose` does not work here. {self.compose_advice}"

    def check_dockerfile(self, dockerfile: Path) -> None:
        """Accept every Dockerfile: the engine reports any problem when it builds the image."""

    async def start(self, spec: SandboxSpec, dockerfile: Path | None) -> Container:
        image, notes = await self._choose_image(spec, dockerfile)
        container = Container(self.engine, spec, notes)
        try:
            if spec.compose_file:
                await self._start_services(container, spec, image)
            else:
                image = image or DEFAULT_IMAGE
                await container.start(self._run_commands(container, spec, image), image)
        except BaseException:
            await container.stop()
            raise
        return container

    async def _choose_image(self, spec: SandboxSpec, dockerfile: Path | None) -> tuple[str | None, tuple[str, ...]]:
        """Return the image, or None if the spec names none, and a note if it is not the one that was asked for."""
        if dockerfile is not None:
            return await self._build(spec, dockerfile), ()
        image = spec.options.image
        if image is None or spec.fallback_dockerfile is None:
            return image, ()

        fallback = Path(spec.fallback_dockerfile)
        pull_error = await pull_image(self.engine, spec, image, fallback)
        if pull_error is None:
            return image, ()
        note = f"the image {image} could not be pulled, so the task's Dockerfile was built ({pull_error})"
        return await self._build(spec, fallback), (note,)

    async def _build(self, spec: SandboxSpec, dockerfile: Path) -> str:
        return await build_image(self.engine, spec, ImageBuild(dockerfile, dockerfile.parent))

    async def _start_services(self, container: Container, spec: SandboxSpec, image: str | None) -> None:
        # Most sandboxes have no Compose file, so they do not pay for importing a YAML parser.
        from trialkit.sandbox.backends.container.compose import ComposeProject

        project = ComposeProject(self.engine, spec, container.name, container.supervisor.folder, image)
        commands = await project.prepare()
        seconds = spec.options.build_timeout
        try:
            async with running_healthchecks(self.engine, container.name, project.services):
                await asyncio.wait_for(container.start(commands), seconds)
        except TimeoutError:
            raise OutsideError(
                "task", f"the services of {spec.compose_file} took over {seconds:g} s to start"
            ) from None

    def _run_commands(self, container: Container, spec: SandboxSpec, image: str) -> EngineCommands:
        options = spec.options
        argv = [self.engine, "run", "--detach", "--name", container.name, "--stop-timeout", "0"]
        argv += ["--memory", f"{options.memory_mb}m", "--pids-limit", str(options.processes)]
        if not options.network:
            argv += ["--network", "none"]
        if options.cpus:
            argv += ["--cpus", str(options.cpus)]
        for sandbox_path, host_path in options.binds.items():
            argv += ["--volume", f"{host_path}:{sandbox_path}:ro"]
        if spec.uses_image_defaults:
            argv += _env_flags(options.env, container.supervisor.folder / "env")  # The ENTRYPOINT may read them.
        else:
            argv += ["--entrypoint", "", "--security-opt", "no-new-privileges"]
        argv += ["--", image, *KEEP_ALIVE_COMMAND]
        return EngineCommands(argv, [self.engine, "rm", "--force", "--volumes", container.name])


class DockerBackend(ContainerBackend):
    """Creates sandboxes with the `docker` command."""

    engine = "docker"
    compose_advice = "Install Docker's Compose plugin, or use --sandbox podman"


class PodmanBackend(ContainerBackend):
    """Creates sandboxes with the `podman` command."""

    engine = "podman"
    compose_advice = "Install docker-compose 2 or later, and run `systemctl --user start podman.socket`"
    # Podman's `info` asks the package manager about each of its helpers, which takes longer than starting a container.
    probe_arguments = ("ps", "--quiet", "--last", "1")


def _env_flags(env: dict[str, str], env_file: Path) -> list[str]:
    """Write `env_file`, which keeps values out of the host's process list. Its format cannot hold a line break."""
    flags = ["--env-file", str(env_file)]
    with env_file.open("w", encoding="utf-8") as file:
        for name, value in env.items():
            if "\n" in value:
                flags.append(f"--env={name}={value}")
            else:
                file.write(f"{name}={value}\n")
    return flags


@cache
def _probe_engine(argv: tuple[str, ...]) -> str | None:
    """Return the error of one of the engine's commands, or None if it succeeds."""
    try:
        result = subprocess.run(argv, env=copy_environment(), stdin=subprocess.DEVNULL, capture_output=True, timeout=20)
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    if result.returncode == 0:
        return None
    return result.stderr.decode(errors="replace").strip() or "it does not respond"
