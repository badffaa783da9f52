"""The schema of Harbor's task.toml (version 1.4), and the features in it that trialkit does not support.

Unknown keys are ignored, as they are in Harbor. A known key is either supported or rejected, never silently dropped.
"""

from collections.abc import Iterator
from typing import Annotated, Any, Literal

from msgspec import Meta, field

from trialkit.sandbox.spec import MAIN_SERVICE
from trialkit.tasks.task import Artifact, Healthcheck, PositiveInt, Seconds
from trialkit.values.record import Record

NetworkMode = Literal["public", "no-network", "allowlist"]


class McpServerConfig(Record):
    """One `[[environment.mcp_servers]]` table."""

    name: str
    transport: Literal["stdio", "sse", "streamable-http", "http"] = "sse"
    """`http` is another name for `streamable-http`."""
    url: str | None = None
    command: str | None = None
    args: tuple[str, ...] = ()
    headers: dict[str, str] = {}

    def __post_init__(self) -> None:
        required_key = "command" if self.transport == "stdio" else "url"
        if not getattr(self, required_key):
            raise ValueError(f'the MCP server "{self.name}" needs a `{required_key}` for {self.transport}')


class EnvironmentConfig(Record):
    """The `[environment]` table, or a verifier's own `environment` table."""

    docker_image: str | None = None
    build_timeout_sec: Seconds = 600
    workdir: Annotated[str, Meta(pattern="^/")] | None = None
    env: dict[str, str] = {}
    cpus: Annotated[float, Meta(gt=0)] | None = None
    memory_mb: PositiveInt | None = None
    memory: str | None = None
    storage_mb: PositiveInt | None = None
    storage: str | None = None
    network_mode: NetworkMode | None = None
    allow_internet: bool = True
    healthcheck: Healthcheck | None = None
    os: str = "linux"
    gpus: int | None = None
    tpu: Any = None
    mcp_servers: list[McpServerConfig] = []
    skills_dir: str | None = None

    @property
    def has_network(self) -> bool:
        if self.network_mode is None:
            return self.allow_internet
        return self.network_mode == "public"


class PhaseConfig(Record):
    """The keys that the `[agent]`, `[solution]` and `[verifier]` tables have in common."""

    timeout_sec: Seconds | None = None
    user: str | int | None = None
    network_mode: NetworkMode | None = None
    env: dict[str, str] = {}


class CollectConfig(Record):
    """One `[[verifier.collect]]` table."""

    command: str
    service: str = MAIN_SERVICE
    timeout_sec: Seconds = 60
    user: str | int | None = None


class VerifierConfig(PhaseConfig):
    """The `[verifier]` table of a task or a step."""

    environment_mode: Literal["shared", "separate"] | None = None
    environment: EnvironmentConfig | None = None
    collect: list[CollectConfig] = []


class StepConfig(Record):
    """One `[[steps]]` table."""

    name: Annotated[str, Meta(pattern=r"^(?!\.\.?$)[^/\\\x00]+$")]
    """The name of the step's folder under steps/, so it must be a single path component."""
    agent: PhaseConfig = PhaseConfig()
    verifier: VerifierConfig = VerifierConfig()
    min_reward: float | dict[str, float] = field(default_factory=dict)
    healthcheck: Healthcheck | None = None
    artifacts: list[str | Artifact] = []


class PackageConfig(Record):
    """The `[task]` table."""

    version: str = ""


class TrialkitConfig(Record, forbid_unknown_fields=True):
    """The `[trialkit]` table, which is trialkit's own addition to the format."""

    protect: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()


class TaskConfig(Record):
    """A whole task.toml."""

    task: PackageConfig = PackageConfig()
    metadata: dict[str, Any] = {}
    agent: PhaseConfig = PhaseConfig()
    verifier: VerifierConfig = VerifierConfig()
    solution: PhaseConfig = PhaseConfig()
    environment: EnvironmentConfig = EnvironmentConfig()
    multi_step_reward_strategy: Literal["mean", "final"] = "mean"
    steps: list[StepConfig] = []
    artifacts: list[str | Artifact] = []
    trialkit: TrialkitConfig = TrialkitConfig()


def unsupported_features(config: TaskConfig) -> Iterator[str]:
    """Yield a description of each setting that trialkit cannot apply."""
    agents = [config.agent]
    verifiers = [config.verifier]
    for step in config.steps:
        agents.append(step.agent)
        verifiers.append(step.verifier)

    yield from _unsupported_in_environment(config.environment)
    for verifier in verifiers:
        if verifier.environment:
            yield from _unsupported_in_environment(verifier.environment)

    task_network_mode = "public" if config.environment.has_network else "no-network"
    for phase in [*agents, *verifiers]:
        if phase.network_mode not in (None, task_network_mode):
            yield f'network_mode = "{phase.network_mode}" for one phase'


def _unsupported_in_environment(environment: EnvironmentConfig) -> Iterator[str]:
    for key in ("gpus", "tpu"):
        if getattr(environment, key):
            yield key
    if environment.os.lower() != "linux":
        yield f'os = "{environment.os}"'
    if environment.network_mode == "allowlist":
        yield 'network_mode = "allowlist"'
