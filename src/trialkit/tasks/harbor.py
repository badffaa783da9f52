"""Read a task folder in the format of the Harbor benchmark framework."""

import re
from pathlib import Path
from typing import NamedTuple

from msgspec.structs import replace

from trialkit.errors import UsageError
from trialkit.tasks.files import read_instruction, read_text, read_toml, scan_source_folder
from trialkit.tasks.harbor_config import (
    CollectConfig,
    EnvironmentConfig,
    McpServerConfig,
    PhaseConfig,
    StepConfig,
    TaskConfig,
    VerifierConfig,
    unsupported_features,
)
from trialkit.tasks.task import (
    COMPOSE_FILE_NAME,
    Artifact,
    CollectHook,
    Environment,
    McpServer,
    SourceFolder,
    Step,
    Task,
    Verifier,
)
from trialkit.values.jsonable import to_jsonable

_ALWAYS_EXCLUDED = ("__pycache__/", ".DS_Store")
_MB_PER_UNIT = {"K": 1 / 1024, "M": 1, "G": 1024}
_DEFAULT_VERIFIER_TIMEOUT = 600


class _VerifierLevel(NamedTuple):
    """The verifier's settings and tests folder at one level: a step's, or the whole task's. A step's take priority."""

    config: VerifierConfig
    tests_dir: Path


def read_harbor_task(folder: Path) -> Task:
    """Return the task in `folder`. Raise UsageError if it is invalid, or needs a feature that trialkit lacks."""
    file = folder / "task.toml"
    config = read_toml(file, TaskConfig) if file.exists() else TaskConfig()
    unsupported = list(unsupported_features(config))
    if unsupported:
        raise UsageError(f"{file}: {unsupported[0]} is not supported by trialkit. Remove it, or leave this task out")
    if len({step.name for step in config.steps}) < len(config.steps):
        raise UsageError(f"{file}: two steps have the same name")

    environment = _read_environment(folder, config.environment, folder / "environment")
    if config.steps:
        steps = [_read_step(folder, folder / "steps" / step.name, step, config) for step in config.steps]
    else:
        steps = [_read_step(folder, folder, StepConfig(name=""), config)]

    first = steps[0]
    if environment.context is None:
        # Without a Dockerfile or a Compose file, environment/ holds the workspace's files.
        first = replace(first, files=_scan_existing(folder / "environment") + first.files)
    if config.environment.healthcheck:
        first = replace(first, healthchecks=(config.environment.healthcheck, *first.healthchecks))
    return Task(
        id=folder.name,
        kind="harbor",
        steps=(first, *steps[1:]),
        path=str(folder),
        version=config.task.version,
        environment=environment,
        solution_env=config.solution.env,
        protect=config.trialkit.protect,
        exclude=config.trialkit.exclude,
        final_reward=config.multi_step_reward_strategy == "final",
        metadata=to_jsonable(config.metadata),
    )


def _read_environment(task_dir: Path, config: EnvironmentConfig, context_dir: Path) -> Environment:
    context = None
    if _defines_image(context_dir):
        context = scan_source_folder(context_dir, _ALWAYS_EXCLUDED)
    return Environment(
        context=context,
        image=config.docker_image,
        workdir=config.workdir,
        env=config.env,
        network=config.has_network,
        memory_mb=config.memory_mb or _parse_megabytes(task_dir, config.memory),
        disk_mb=config.storage_mb or _parse_megabytes(task_dir, config.storage),
        cpus=config.cpus,
        build_timeout=config.build_timeout_sec,
        mcp_servers=tuple(_to_mcp_server(server) for server in config.mcp_servers),
        skills_dir=config.skills_dir,
    )


def _defines_image(folder: Path) -> bool:
    return (folder / "Dockerfile").is_file() or (folder / COMPOSE_FILE_NAME).is_file()


def _choose_user(step: PhaseConfig, task: PhaseConfig) -> str | None:
    user = task.user if step.user is None else step.user
    return None if user is None else str(user)


def _to_mcp_server(config: McpServerConfig) -> McpServer:
    transport = "streamable-http" if config.transport == "http" else config.transport
    return McpServer(config.name, transport, config.url, config.command, config.args, config.headers)


def _parse_megabytes(task_dir: Path, size: str | None) -> int | None:
    if size is None:
        return None
    match = re.fullmatch(r"(\d+(?:\.\d+)?) ?([KMG])I?B?", size.strip().upper())
    if match is None:
        raise UsageError(f'{task_dir / "task.toml"}: "{size}" is not a size such as "2G" or "512M"')
    number, unit = match.groups()
    return max(1, int(float(number) * _MB_PER_UNIT[unit]))


def _scan_existing(*folders: Path) -> tuple[SourceFolder, ...]:
    """Return those of the folders that exist, each without the files that its .harborignore lists."""
    sources = []
    for folder in folders:
        if not folder.is_dir():
            continue
        exclude = list(_ALWAYS_EXCLUDED)
        ignore_file = folder / ".harborignore"
        if ignore_file.is_file():
            exclude += read_text(ignore_file).splitlines()
            exclude.append(ignore_file.name)
        sources.append(scan_source_folder(folder, exclude))
    return tuple(sources)


def _read_step(task_dir: Path, step_dir: Path, step: StepConfig, config: TaskConfig) -> Step:
    """Read one step. In a task without `[[steps]]`, the step has no name and `step_dir` is the task's own folder."""
    solution = _read_solution(task_dir, step_dir)
    instruction = read_instruction(step_dir / "instruction.md")
    files: tuple[SourceFolder, ...] = ()
    setup = None
    if step.name:
        files = _scan_existing(step_dir / "workdir")
        if (step_dir / "workdir/setup.sh").is_file():
            setup = "bash ./setup.sh"
    min_reward = step.min_reward if isinstance(step.min_reward, dict) else {"reward": step.min_reward}
    return Step(
        instruction=instruction,
        name=step.name,
        timeout=step.agent.timeout_sec or config.agent.timeout_sec,
        files=files,
        setup=setup,
        healthchecks=(step.healthcheck,) if step.healthcheck else (),
        verifier=_read_verifier(task_dir, step_dir, step, config),
        solution=solution,
        min_reward=min_reward,
        user=_choose_user(step.agent, config.agent),
    )


def _read_solution(task_dir: Path, step_dir: Path) -> SourceFolder | None:
    for folder in (step_dir, task_dir):
        if (folder / "solution/solve.sh").is_file():
            return _scan_existing(folder / "solution")[0]
    return None


def _read_verifier(task_dir: Path, step_dir: Path, step: StepConfig, config: TaskConfig) -> Verifier | None:
    levels = [_VerifierLevel(config.verifier, task_dir / "tests")]
    if step.name:
        levels.insert(0, _VerifierLevel(step.verifier, step_dir / "tests"))
    separate = _is_separate(levels)

    own_config = step.verifier.environment or config.verifier.environment
    environment = None
    if own_config:
        environment = _read_environment(task_dir, own_config, task_dir / "environment")
        environment = replace(environment, image=environment.image or config.environment.docker_image)
    image_environment = _read_tests_image(task_dir, levels, own_config or config.environment) if separate else None

    has_test_script = any((level.tests_dir / "test.sh").is_file() for level in levels)
    if image_environment is None and not has_test_script:
        if any(level.tests_dir.is_dir() for level in levels):
            raise UsageError(f"{step_dir / 'tests/test.sh'} is missing: it runs the tests and writes the reward")
        return None

    return Verifier(
        # The step's tests are copied last, so that they overwrite the task's.
        tests=_scan_existing(*(level.tests_dir for level in reversed(levels))),
        separate=separate,
        timeout=step.verifier.timeout_sec or config.verifier.timeout_sec or _DEFAULT_VERIFIER_TIMEOUT,
        env=config.verifier.env | step.verifier.env,
        environment=image_environment or environment,
        tests_in_image=image_environment is not None,
        artifacts=tuple(_to_artifact(item) for item in [*config.artifacts, *step.artifacts]),
        user=_choose_user(step.verifier, config.verifier),
        collect=tuple(_to_hook(item) for item in [*config.verifier.collect, *step.verifier.collect]),
    )


def _is_separate(levels: list[_VerifierLevel]) -> bool:
    """A verifier shares the agent's sandbox, unless it is declared separate or has an environment of its own."""
    for level in levels:
        if level.config.environment_mode is not None:
            return level.config.environment_mode == "separate"
        if level.config.environment is not None:
            return True
    return False


def _read_tests_image(task_dir: Path, levels: list[_VerifierLevel], config: EnvironmentConfig) -> Environment | None:
    """Return a separate verifier's environment if it has its own image: a `docker_image`, or a tests/Dockerfile."""
    for level in levels:
        image = None
        if level.config.environment is not None:
            image = level.config.environment.docker_image or None
        if image or _defines_image(level.tests_dir):
            return replace(_read_environment(task_dir, config, level.tests_dir), image=image)
    return None


def _to_artifact(item: str | Artifact) -> Artifact:
    return Artifact(item) if isinstance(item, str) else item


def _to_hook(config: CollectConfig) -> CollectHook:
    user = None if config.user is None else str(config.user)
    return CollectHook(config.command, config.service, config.timeout_sec, user)
