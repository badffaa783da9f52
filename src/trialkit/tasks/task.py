"""The records that describe a task, whichever format it was written in.

A task's digest is computed from these records. Changing a field's stored name changes the digest of existing tasks.
"""

from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from trialkit.sandbox.spec import MAIN_SERVICE
from trialkit.values.jsonable import digest
from trialkit.values.record import Record

Seconds = Annotated[float, Meta(gt=0)]
TimeLimit = Annotated[float, Meta(ge=0)]
"""In seconds. 0 is no limit."""
PositiveInt = Annotated[int, Meta(ge=1)]

COMPOSE_FILE_NAME = "docker-compose.yaml"
"""Harbor reads only this name. A docker-compose.yml is an ordinary file."""

Rewards = dict[str, float]
"""A verifier's scores by name. The main score is named "reward"."""


class SourceFolder(Record):
    """A host folder that is copied into a sandbox."""

    path: str
    digest: str
    """The digest of its content."""
    exclude: tuple[str, ...] = ()
    """Gitignore patterns for the files that are not copied."""
    file_digests: dict[str, str] = {}
    """The digest of each file, by its path in the folder."""


class McpServer(Record):
    """An MCP server that a task offers to the agent. Its address or command is meant for use inside the sandbox."""

    name: str
    transport: Literal["stdio", "sse", "streamable-http"]
    url: str | None = None
    """Set unless the transport is stdio."""
    command: str | None = None
    """Set if the transport is stdio."""
    args: tuple[str, ...] = ()
    headers: dict[str, str] = {}
    """The HTTP headers as written. A value may contain `${NAME}`, which stands for a variable of the host."""


class Environment(Record):
    """The sandbox that a task asks for."""

    context: SourceFolder | None = None
    """The build context: the folder that contains the Dockerfile, the Compose file or both."""
    image: str | None = None
    workdir: str | None = None
    env: dict[str, str] = {}
    """The variables as written. `${NAME}` is substituted only in the sandbox's spec, so that no secret is stored."""
    network: bool = False
    memory_mb: int | None = None
    disk_mb: int | None = None
    cpus: float | None = None
    build_timeout: float = 600
    mcp_servers: tuple[McpServer, ...] = ()
    skills_dir: str | None = None
    """The folder in the sandbox that holds the agent's skills, each in a folder with a SKILL.md."""

    @property
    def dockerfile(self) -> Path | None:
        return self._find_in_context("Dockerfile")

    @property
    def compose_file(self) -> Path | None:
        return self._find_in_context(COMPOSE_FILE_NAME)

    def _find_in_context(self, name: str) -> Path | None:
        if self.context is None or not Path(self.context.path, name).is_file():
            return None
        return Path(self.context.path, name)


class Healthcheck(Record):
    """A command that must succeed before the agent starts. The fields work like those of Docker's HEALTHCHECK."""

    command: str
    interval_sec: float = 5
    timeout_sec: Seconds = 30
    start_period_sec: float = 0
    start_interval_sec: float = 5
    retries: int = 3


class Artifact(Record):
    """A file or folder that is copied from the agent's sandbox, or from a service, to a separate verifier's."""

    source: str
    exclude: tuple[str, ...] = ()
    service: str = MAIN_SERVICE


class CollectHook(Record):
    """A command that runs in one of the task's services after the agent has finished, and before the tests."""

    command: str
    service: str
    timeout: float
    user: str | None = None
    """None is the image's own user."""


class Verifier(Record):
    """The tests that grade the agent's work, and how to run them."""

    tests: tuple[SourceFolder, ...] = ()
    """The folders that are copied to /tests. Later ones overwrite earlier ones."""
    command: str | None = None
    """A command whose exit code decides the reward. Without one, /tests/test.sh runs and must write the reward."""
    separate: bool = True
    """Whether the tests run in a fresh sandbox, rather than in the agent's."""
    timeout: float = 600
    env: dict[str, str] = {}
    environment: Environment | None = None
    """The environment of a separate verifier, if it differs from the agent's."""
    tests_in_image: bool = msgspec.field(default=False, name="bundled")
    """Whether that environment has its own image, which already contains the tests."""
    artifacts: tuple[Artifact, ...] = ()
    user: str | None = None
    """The name or id of the user who runs the tests. None is the image's own user."""
    collect: tuple[CollectHook, ...] = ()

    @property
    def other_services(self) -> list[str]:
        """The Compose services, besides the agent's own, that its hooks and artifacts name."""
        names = {hook.service for hook in self.collect} | {artifact.service for artifact in self.artifacts}
        return sorted(names - {MAIN_SERVICE})


class Step(Record):
    """One instruction for the agent, with its set-up and its tests. Most tasks have a single step."""

    instruction: str
    name: str = ""
    timeout: float | None = None
    """The agent's time limit, in seconds."""
    files: tuple[SourceFolder, ...] = ()
    """The folders that are copied into the workspace before the agent starts."""
    setup: str | None = None
    """A command that runs before the agent starts."""
    healthchecks: tuple[Healthcheck, ...] = ()
    verifier: Verifier | None = None
    solution: SourceFolder | None = None
    """The folder of the reference solution, which contains solve.sh."""
    min_reward: Rewards = {}
    """If any of these rewards is not reached, the later steps do not run."""
    user: str | None = None
    """The name or id of the user who runs the agent's commands. None is the image's own user."""


class Limits(Record, forbid_unknown_fields=True):
    """The `[limits]` table of a project file, which applies to the agent."""

    steps: PositiveInt | None = None
    time: TimeLimit | None = None
    cost: Annotated[float, Meta(ge=0)] | None = None
    tokens: PositiveInt | None = None
    command_time: TimeLimit | None = None
    output: PositiveInt | None = None


class BenchDefaults(Record):
    """A project file's defaults for `trialkit bench`. Flags override them, and they are not part of the digest."""

    models: tuple[str, ...] = ()
    efforts: tuple[str, ...] = ()
    repeats: int | None = None
    limits: Limits = Limits()
    output: str | None = None


class Task(Record):
    """A job for an agent, made of one or more steps that share a sandbox."""

    id: str
    kind: Literal["sentence", "file", "folder", "project", "harbor"]
    """The format in which it was written."""
    steps: tuple[Step, ...]
    path: str = ""
    version: str = ""
    digest: str = ""
    """Covers everything that can change a result, but not the task's location."""
    environment: Environment = Environment()
    solution_env: dict[str, str] = {}
    protect: tuple[str, ...] = ()
    """Gitignore patterns for more files that the agent may not change. `!` lifts the protection of a file."""
    exclude: tuple[str, ...] = ()
    """Gitignore patterns for files that snapshots leave out, and that a separate verifier therefore never receives."""
    final_reward: bool = False
    """Whether the task's rewards are those of its last step, rather than the mean of all steps."""
    metadata: dict[str, Any] = {}
    defaults: BenchDefaults = BenchDefaults()
    text_digests: dict[str, str] = {}
    """The digest of each file that the instruction or the settings were read from, by its path from `folder`."""

    @property
    def folder(self) -> Path:
        """The folder at which the task's relative paths start."""
        if self.kind in ("folder", "harbor"):
            return Path(self.path)
        return Path(self.path).parent

    @property
    def source_folders(self) -> list[SourceFolder]:
        """Every host folder that the task copies or builds from."""
        verifiers = [step.verifier for step in self.steps if step.verifier]
        folders: list[SourceFolder] = []
        for step in self.steps:
            folders.extend(step.files)
            if step.solution:
                folders.append(step.solution)
        for verifier in verifiers:
            folders.extend(verifier.tests)
        for environment in [self.environment, *(verifier.environment for verifier in verifiers)]:
            if environment and environment.context:
                folders.append(environment.context)
        return folders

    @property
    def has_tests(self) -> bool:
        return any(step.verifier for step in self.steps)

    @property
    def has_solution(self) -> bool:
        return all(step.solution for step in self.steps)


def with_digest(task: Task) -> Task:
    """Return a copy of the task with its `digest` filled in."""
    essentials = replace(task, id="", version="", digest="", metadata={}, defaults=BenchDefaults(), text_digests={})
    data = _without_paths(msgspec.to_builtins(essentials))
    return replace(task, digest=digest(data))


def _without_paths(data: Any) -> Any:
    """Remove host paths from a serialised task, so that its digest is the same wherever the task is located."""
    if isinstance(data, list | tuple):
        return [_without_paths(item) for item in data]
    if not isinstance(data, dict):
        return data
    is_source_folder = "path" in data and "digest" in data
    if is_source_folder:
        return data["digest"]
    result = {key: _without_paths(value) for key, value in data.items()}
    is_task = "steps" in data
    if is_task:
        result.pop("path", None)
    return result
