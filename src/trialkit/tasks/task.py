"""A task, whatever form it was written in."""

from pathlib import Path
from typing import Annotated, Any, Literal

import msgspec
from msgspec import Meta
from msgspec.structs import replace

from trialkit.core.record import Record
from trialkit.core.values import digest

Seconds = Annotated[float, Meta(gt=0)]
Count = Annotated[int, Meta(ge=1)]


class Source(Record):
    """A folder of the host that goes into a sandbox."""

    path: str
    digest: str
    exclude: tuple[str, ...] = ()


class Environment(Record):
    context: Source | None = None
    """The folder of its Dockerfile."""
    image: str | None = None
    workdir: str | None = None
    env: dict[str, str] = {}
    """As written: `${NAME}` is filled in only when a sandbox opens, so no secret is stored."""
    network: bool = False
    memory_mb: int | None = None
    disk_mb: int | None = None
    cpus: float | None = None
    build_timeout: float = 600


class Healthcheck(Record):
    command: str
    interval_sec: float = 5
    timeout_sec: Seconds = 30
    start_period_sec: float = 0
    start_interval_sec: float = 5
    retries: int = 3


class Artifact(Record):
    """A path that a separate verifier receives."""

    source: str
    exclude: tuple[str, ...] = ()


class Verifier(Record):
    tests: tuple[Source, ...] = ()
    """Laid over each other at /tests."""
    command: str | None = None
    """Passes by its exit code. Without one, /tests/test.sh writes the reward."""
    separate: bool = True
    timeout: float = 600
    env: dict[str, str] = {}
    environment: Environment | None = None
    """For a separate verifier, if it is not the agent's."""
    bundled: bool = False
    """That environment has an image of its own, which holds the tests."""
    artifacts: tuple[Artifact, ...] = ()


class Step(Record):
    instruction: str
    name: str = ""
    timeout: float | None = None
    """Seconds for the agent."""
    files: tuple[Source, ...] = ()
    """Laid over the workspace before the agent starts."""
    setup: str | None = None
    healthchecks: tuple[Healthcheck, ...] = ()
    verifier: Verifier | None = None
    solution: Source | None = None
    min_reward: dict[str, float] = {}


class Limits(Record, forbid_unknown_fields=True):
    steps: Count | None = None
    time: Seconds | None = None
    cost: Annotated[float, Meta(ge=0)] | None = None
    command_time: Seconds | None = None
    output: Count | None = None


class Defaults(Record):
    """How a project file asks to be benchmarked. Flags outrank it, and it is no part of the digest."""

    models: tuple[str, ...] = ()
    efforts: tuple[str, ...] = ()
    repeats: int | None = None
    limits: Limits = Limits()
    output: str | None = None


class Task(Record):
    id: str
    kind: Literal["sentence", "file", "folder", "project", "harbor"]
    steps: tuple[Step, ...]
    path: str = ""
    version: str = ""
    digest: str = ""
    """Of all that can change a result, and not of where the task lies."""
    environment: Environment = Environment()
    solution_env: dict[str, str] = {}
    protect: tuple[str, ...] = ()
    exclude: tuple[str, ...] = ()
    """What snapshots leave out, and so what a separate verifier does not receive."""
    final_reward: bool = False
    """The last step's rewards count, rather than the mean."""
    metadata: dict[str, Any] = {}
    defaults: Defaults = Defaults()

    @property
    def folder(self) -> Path:
        return Path(self.path) if self.kind in ("folder", "harbor") else Path(self.path).parent

    @property
    def has_tests(self) -> bool:
        return any(step.verifier for step in self.steps)

    @property
    def has_solution(self) -> bool:
        return all(step.solution for step in self.steps)


def sealed(task: Task) -> Task:
    """The task with its digest."""
    bare = replace(task, id="", version="", digest="", metadata={}, defaults=Defaults())
    return replace(task, digest=digest(_placeless(msgspec.to_builtins(bare))))


def _placeless(data: Any) -> Any:
    if isinstance(data, dict):
        if "path" in data and "digest" in data:
            return data["digest"]
        return {key: _placeless(value) for key, value in data.items() if key != "path" or "steps" not in data}
    return [_placeless(item) for item in data] if isinstance(data, list | tuple) else data
