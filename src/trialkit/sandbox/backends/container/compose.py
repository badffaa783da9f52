"""Start a task's Compose file with the engine's own Compose command.

As in Harbor, the agent works in the service `main`. Three files are merged: trialkit's defaults for that service, the
task's file, and trialkit's overrides.
"""

import asyncio
import json
import re
import subprocess
from pathlib import Path
from typing import Any

from ruamel.yaml import YAML

from trialkit.errors import OutsideError
from trialkit.sandbox.backends.container.images import ImageBuild, build_image
from trialkit.sandbox.backends.container.readiness import KEEP_ALIVE_COMMAND
from trialkit.sandbox.backends.container.supervisor import EngineCommands
from trialkit.sandbox.spec import MAIN_SERVICE, SandboxSpec
from trialkit.system.environment import copy_environment

ComposeData = dict[str, Any]
"""A Compose file, or one of its mappings."""

# trialkit builds a service's image, and so reuses it, if its `build` has only these keys. Compose builds any other.
_SIMPLE_BUILD_KEYS = {"context", "dockerfile", "args", "target"}
_ENGINE_VARIABLE = re.compile(r"PATH|HOME|(DOCKER|COMPOSE|CONTAINERS?|XDG|LD)_.*")
_LOG_FOLDERS = {"VERIFIER_LOGS": "verifier", "AGENT_LOGS": "agent", "ARTIFACTS": "artifacts"}


class ComposeProject:
    """The services of one sandbox. `name` names both the project and the container of `main`.

    `folder` is a private folder for the generated files. `image` is None if only the task's file says what `main` runs.
    """

    def __init__(self, engine: str, spec: SandboxSpec, name: str, folder: Path, image: str | None) -> None:
        assert spec.compose_file
        self.services: ComposeData = {}
        """The services as Compose reads them. It is set by `prepare`."""
        self._engine = engine
        self._spec = spec
        self._name = name
        self._folder = folder
        self._image = image
        self._task_file = Path(spec.compose_file)

    async def prepare(self) -> EngineCommands:
        """Build the services' images, and return the commands that start and remove the services."""
        # The task's variables are for `${NAME}` in its file, and must not change how the engine itself runs.
        task_env = {
            name: value for name, value in self._spec.options.env.items() if not _ENGINE_VARIABLE.fullmatch(name)
        }
        env = copy_environment() | task_env | self._harbor_variables()

        argv = [self._engine, "compose", "--project-name", self._name]
        argv += ["--project-directory", str(self._task_file.parent)]
        argv += ["--file", str(self._write("defaults.json", self._defaults())), "--file", str(self._task_file)]
        config = await self._read_merged_config(argv, env)
        self.services = config["services"]
        argv += ["--file", str(self._write("overrides.json", await self._overrides(config)))]

        start = [*argv, "up", "--detach"]
        if self._engine == "docker":
            start.append("--wait")  # As in Harbor, Podman is not asked to wait for healthchecks.
        return EngineCommands(start, [*argv, "down", "--volumes", "--remove-orphans", "--timeout", "0"], env)

    def _harbor_variables(self) -> dict[str, str]:
        """Return the variables that Harbor offers to a Compose file."""
        options = self._spec.options
        variables = {
            "CONTEXT_DIR": str(self._task_file.parent),
            "MAIN_IMAGE_NAME": self._image or self._name,
            "PREBUILT_IMAGE_NAME": self._image or self._name,
            "CPUS": f"{options.cpus or 1:g}",
            "MEMORY": f"{options.memory_mb}M",
        }
        for prefix, folder_name in _LOG_FOLDERS.items():
            host_folder = self._folder / folder_name
            host_folder.mkdir()
            host_folder.chmod(0o777)
            variables[f"HOST_{prefix}_PATH"] = str(host_folder)
            variables[f"ENV_{prefix}_PATH"] = f"/logs/{folder_name}"
        return variables

    def _defaults(self) -> ComposeData:
        main: ComposeData = {"command": KEEP_ALIVE_COMMAND}
        if self._image is not None:
            main["image"] = self._image
        return {"services": {MAIN_SERVICE: main}}

    async def _read_merged_config(self, argv: list[str], env: dict[str, str]) -> ComposeData:
        result = await asyncio.to_thread(
            subprocess.run, [*argv, "config"], stdin=subprocess.DEVNULL, capture_output=True, env=env, process_group=0
        )
        if result.returncode != 0:
            problem = result.stderr.decode(errors="replace").strip()[-2000:]
            raise OutsideError("task", f"`{self._engine} compose` cannot read {self._task_file}:\n{problem}")
        config: ComposeData = YAML(typ="safe").load(result.stdout)
        return config

    async def _overrides(self, config: ComposeData) -> ComposeData:
        services: dict[str, ComposeData] = {}
        for name, service in config["services"].items():
            services[name] = {}
            build = self._read_simple_build(service)
            if build is not None:
                image = await build_image(self._engine, self._spec, build)
                services[name] = {"image": image, "pull_policy": "never"}
        services[MAIN_SERVICE] |= self._main_overrides(config["services"][MAIN_SERVICE])

        overrides: ComposeData = {"services": {name: service for name, service in services.items() if service}}
        if not self._spec.options.network:
            # The services of an internal network can reach each other, and nothing else.
            overrides["networks"] = {name: {"internal": True} for name in config.get("networks") or {}}
        return overrides

    def _read_simple_build(self, service: ComposeData) -> ImageBuild | None:
        build = service.get("build")
        if not isinstance(build, dict) or not build.keys() <= _SIMPLE_BUILD_KEYS:
            return None
        context = self._task_file.parent / build.get("context", ".")
        dockerfile = context / build.get("dockerfile", "Dockerfile")
        arguments = build.get("args", {})
        if not dockerfile.is_file() or not isinstance(arguments, dict):
            return None
        flags = [f"--build-arg={name}={value}" for name, value in arguments.items() if value is not None]
        if "target" in build:
            flags.append(f"--target={build['target']}")
        return ImageBuild(dockerfile, context, tuple(flags))

    def _main_overrides(self, service: ComposeData) -> ComposeData:
        options = self._spec.options
        main: ComposeData = {
            "container_name": self._name,
            "environment": options.env,
            "volumes": [f"{host_path}:{sandbox_path}:ro" for sandbox_path, host_path in options.binds.items()],
        }
        # Compose rejects a limit that is stated twice, so the limits in the task's file stay as they are.
        if not service.keys() & {"deploy", "mem_limit", "cpus", "pids_limit"}:
            main["mem_limit"] = f"{options.memory_mb}m"
            main["pids_limit"] = options.processes
            if options.cpus:
                main["cpus"] = options.cpus
        return main

    def _write(self, name: str, data: ComposeData) -> Path:
        """Write a Compose file as JSON, which is valid YAML. `$$` keeps Compose from substituting variables in it."""
        file = self._folder / name
        file.write_text(json.dumps(data, ensure_ascii=False).replace("$", "$$"), encoding="utf-8")
        return file
