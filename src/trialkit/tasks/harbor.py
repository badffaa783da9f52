"""Harbor task folders (schema 1.4). Unknown keys are ignored, as Harbor does; known ones are honoured or refused."""

import re
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta, field
from msgspec.structs import replace

from trialkit.core.errors import UsageError
from trialkit.core.record import Record
from trialkit.core.values import plain
from trialkit.tasks.inputs import read_instruction, read_text, read_toml, source
from trialkit.tasks.task import Artifact, Count, Environment, Healthcheck, Seconds, Source, Step, Task, Verifier

Network = Literal["public", "no-network", "allowlist"]
_LITTER = ("__pycache__/", ".DS_Store")


class _Environment(Record):
    docker_image: str | None = None
    build_timeout_sec: Seconds = 600
    workdir: Annotated[str, Meta(pattern="^/")] | None = None
    env: dict[str, str] = {}
    cpus: Seconds | None = None
    memory_mb: Count | None = None
    memory: str | None = None
    storage_mb: Count | None = None
    storage: str | None = None
    network_mode: Network | None = None
    allow_internet: bool = True
    healthcheck: Healthcheck | None = None
    os: str = "linux"
    gpus: int | None = None
    tpu: Any = None
    mcp_servers: list[Any] = []
    skills_dir: str | None = None


class _Agent(Record):
    timeout_sec: Seconds | None = None
    user: str | int | None = None
    network_mode: Network | None = None
    env: dict[str, str] = {}


class _Verifier(_Agent):
    environment_mode: Literal["shared", "separate"] | None = None
    environment: _Environment | None = None
    collect: list[Any] = []


class _Artifact(Artifact):
    service: str = "main"


class _Step(Record):
    name: Annotated[str, Meta(pattern=r"^(?!\.\.?$)[^/\\\x00]+$")]
    agent: _Agent = _Agent()
    verifier: _Verifier = _Verifier()
    min_reward: float | dict[str, float] = field(default_factory=dict)
    healthcheck: Healthcheck | None = None
    artifacts: list[str | _Artifact] = []


class _Package(Record):
    version: str = ""


class _Ours(Record, forbid_unknown_fields=True):
    protect: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()


class _Config(Record):
    task: _Package = _Package()
    metadata: dict[str, Any] = {}
    agent: _Agent = _Agent()
    verifier: _Verifier = _Verifier()
    solution: _Agent = _Agent()
    environment: _Environment = _Environment()
    multi_step_reward_strategy: Literal["mean", "final"] = "mean"
    steps: list[_Step] = []
    artifacts: list[str | _Artifact] = []
    trialkit: _Ours = _Ours()


def read_harbor(folder: Path) -> Task:
    file = folder / "task.toml"
    config = read_toml(file, _Config) if file.exists() else _Config()
    for what in _beyond_us(folder, config):
        raise UsageError(f"{file}: {what} cannot be honoured by trialkit. Remove it, or leave this task out")
    if len({step.name for step in config.steps}) < len(config.steps):
        raise UsageError(f"{file}: two steps have the same name")
    environment = _environment(file, config.environment, folder / "environment")
    homes = [folder / "steps" / step.name for step in config.steps] or [folder]
    steps = [_step(folder, *each, config) for each in zip(homes, config.steps or [_Step("")], strict=True)]
    # With no Dockerfile, environment/ holds the workspace's files.
    loose = () if environment.context else _sources(folder / "environment")
    ready = (config.environment.healthcheck,) if config.environment.healthcheck else ()
    steps[0] = replace(steps[0], files=loose + steps[0].files, healthchecks=ready + steps[0].healthchecks)
    return Task(
        folder.name,
        "harbor",
        tuple(steps),
        str(folder),
        config.task.version,
        environment=environment,
        solution_env=config.solution.env,
        protect=config.trialkit.protect,
        exclude=config.trialkit.exclude,
        final_reward=config.multi_step_reward_strategy == "final",
        metadata=plain(config.metadata),
    )


def _beyond_us(folder: Path, config: _Config) -> list[str]:
    found = [str(path.relative_to(folder)) for path in folder.glob("*/docker-compose.y*ml")]
    verifiers = [config.verifier, *(step.verifier for step in config.steps)]
    for environment in filter(None, [config.environment, *(verifier.environment for verifier in verifiers)]):
        found += [name for name in ("gpus", "tpu", "mcp_servers", "skills_dir") if getattr(environment, name)]
        found += [f'os = "{environment.os}"'] if environment.os.lower() != "linux" else []
        found += ['network_mode = "allowlist"'] if environment.network_mode == "allowlist" else []
    for phase in [config.agent, *(step.agent for step in config.steps), *verifiers]:
        found += [f'user = "{phase.user}"'] if phase.user not in (None, "root", 0, "0") else []
        if phase.network_mode not in (None, "public" if _online(config.environment) else "no-network"):
            found.append(f'network_mode = "{phase.network_mode}" for one phase')
    found += ["verifier.collect" for verifier in verifiers if verifier.collect]
    for artifact in [*config.artifacts, *(each for step in config.steps for each in step.artifacts)]:
        if not isinstance(artifact, str) and artifact.service != "main":
            found.append(f'an artifact of the service "{artifact.service}"')
    return found


def _online(given: _Environment) -> bool:
    return given.network_mode == "public" if given.network_mode else given.allow_internet


def _environment(file: Path, given: _Environment, context: Path) -> Environment:
    return Environment(
        source(context, _LITTER) if (context / "Dockerfile").is_file() else None,
        given.docker_image,
        given.workdir,
        given.env,
        _online(given),
        given.memory_mb or _megabytes(file, given.memory),
        given.storage_mb or _megabytes(file, given.storage),
        given.cpus,
        given.build_timeout_sec,
    )


def _megabytes(file: Path, size: str | None) -> int | None:
    if size is None:
        return None
    if not (parts := re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMG])I?B?", size.strip().upper())):
        raise UsageError(f'{file}: "{size}" is not a size such as "2G" or "512M"')
    return max(1, int(float(parts[1]) * {"K": 1 / 1024, "M": 1, "G": 1024}[parts[2]]))


def _sources(*folders: Path) -> tuple[Source, ...]:
    def ignored(file: Path) -> list[str]:
        return [*read_text(file).splitlines(), file.name] if file.is_file() else []

    return tuple(source(path, [*_LITTER, *ignored(path / ".harborignore")]) for path in folders if path.is_dir())


def _step(folder: Path, home: Path, step: _Step, config: _Config) -> Step:
    solutions = _sources(*(path / "solution" for path in (home, folder) if (path / "solution/solve.sh").is_file()))
    return Step(
        read_instruction(home / "instruction.md"),
        step.name,
        step.agent.timeout_sec or config.agent.timeout_sec,
        _sources(home / "workdir") if step.name else (),
        "bash ./setup.sh" if step.name and (home / "workdir/setup.sh").is_file() else None,
        (step.healthcheck,) if step.healthcheck else (),
        _verifier(folder, home, step, config),
        solutions[0] if solutions else None,
        step.min_reward if isinstance(step.min_reward, dict) else {"reward": step.min_reward},
    )


def _verifier(folder: Path, home: Path, step: _Step, config: _Config) -> Verifier | None:
    levels = [(step.verifier, home / "tests")] * bool(step.name) + [(config.verifier, folder / "tests")]
    modes = [given.environment_mode or (given.environment and "separate") for given, _ in levels]
    own = next((given.environment for given, _ in levels if given.environment), None)
    environment = _environment(folder / "task.toml", own, folder / "environment") if own else None
    if environment and not environment.image:
        environment = replace(environment, image=config.environment.docker_image)
    separate, bundled = next(filter(None, modes), "shared") == "separate", False
    for given, tests in levels if separate else ():
        image = given.environment and given.environment.docker_image
        if bundled := bool(image or (tests / "Dockerfile").is_file()):
            environment = _environment(folder / "task.toml", own or config.environment, tests)
            environment = replace(environment, image=image or None)
            break
    if not bundled and not any((tests / "test.sh").is_file() for _, tests in levels):
        if any(tests.is_dir() for _, tests in levels):
            raise UsageError(f"{home / 'tests/test.sh'} is missing: it runs the tests and writes the reward")
        return None
    listed = [*config.artifacts, *step.artifacts]
    return Verifier(
        _sources(*(tests for _, tests in reversed(levels))),
        None,
        separate,
        step.verifier.timeout_sec or config.verifier.timeout_sec or 600,
        config.verifier.env | step.verifier.env,
        environment,
        bundled,
        tuple(Artifact(each) if isinstance(each, str) else Artifact(each.source, each.exclude) for each in listed),
    )
