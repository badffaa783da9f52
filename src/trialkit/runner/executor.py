"""The interface between a run and whatever runs its trials."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from trialkit.config.settings import Settings
from trialkit.evals.resolved import ResolvedEval
from trialkit.records.runs import Selection
from trialkit.records.trials import GradedTrial, Job
from trialkit.values.record import Record

if TYPE_CHECKING:
    from trialkit.runner.host import LocalHost
    from trialkit.runner.ray.connection import ClusterConnection


class WorkerSetup(Record):
    """What another process needs in order to run a run's jobs."""

    run: str
    files: dict[str, str]
    """Each eval's file, by the eval's name."""
    settings: Settings
    selection: Selection
    folder: str
    """The run's folder in the store."""
    store: str
    cwd: str
    path: list[str]
    env: dict[str, str]
    away: bool = False
    """The process is on a node of a cluster, and these paths lead to copies."""


class Outcome(Record):
    result: GradedTrial
    blobs: dict[str, bytes] = {}
    halted: str | None = None
    """Why the run cannot go on."""
    refused: bool = False
    """The request is to blame for that."""


class Executor(Protocol):
    """Decides where a job runs. The coordinator keeps up to `--concurrency` calls of `run` in flight."""

    async def run(self, job: Job) -> Outcome:
        """Run one job. Whatever the user's code does is told in the outcome, never raised."""

    async def close(self, force: bool) -> list[str]:
        """Clean up shared fixtures or, with `force`, let go at once. Returns warnings."""


@dataclass(frozen=True)
class ExecutorContext:
    """What an executor is made from."""

    setup: WorkerSetup
    evals: Mapping[str, ResolvedEval]
    host: "LocalHost"
    on_step: Callable[[str, str], None]
    """Takes a trial's id and the name of the step that it has begun."""
    stopping: Callable[[], bool]
    """Whether jobs that have not begun should come back cancelled."""
    cluster: "ClusterConnection | None" = None

    def builtin(self) -> Executor:
        """The executor that `--workers` and `--ray` choose, for a replacement to build on."""
        if self.cluster:
            from trialkit.runner.ray.executor import RayExecutor

            return RayExecutor(self, self.cluster)
        from trialkit.runner.pool import Pool

        return Pool(self)
