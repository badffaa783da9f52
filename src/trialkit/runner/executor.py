"""The interface between a run and whatever runs its trials."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Protocol

from trialkit.config.settings import Settings
from trialkit.evals.resolved import ResolvedEval
from trialkit.records.runs import Selection
from trialkit.records.trials import GradedTrial, Job
from trialkit.runner.host import LocalHost
from trialkit.values.record import Record


class ImportGuardArguments(Record):
    """The arguments of `regression.import_guard.ImportGuard`, which keeps head's code out of base's processes."""

    head: str
    base: str
    source_folders: list[str]
    shared_folders: list[str]
    head_files: list[str]
    trialkit_folder: str
    leak_log: str


class ImportGuardSetup(Record):
    """An import guard that has been written to disk. Its folder is the first entry of base's PYTHONPATH."""

    folder: str
    arguments_file: str
    """The file in that folder from which the guard reads `arguments`, as JSON."""
    arguments: ImportGuardArguments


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
    """The value of `sys.path`."""
    env: dict[str, str]
    on_cluster_node: bool = False
    """If true, the paths above lead to copies of the project on that node."""
    import_guard: ImportGuardSetup | None = None
    """Set only for the base side of a `--base` run."""


class Outcome(Record):
    """What an executor returns for one job."""

    result: GradedTrial
    blobs: dict[str, bytes] = {}
    """The contents of the trial's attachments, by their keys."""
    halted: str | None = None
    """Why the run must stop, if it must."""
    refused: bool = False
    """Whether that is a usage error, which exits with code 2."""


class ShutdownReport(Record):
    """The problems that belong to no trial, which an executor reports when it is closed."""

    warnings: tuple[str, ...] = ()
    failures: tuple[str, ...] = ()
    """Any of these, such as a shared fixture that failed to clean up, prevents the run from passing."""


class Executor(Protocol):
    """Decides where a job runs. The coordinator keeps up to `--concurrency` calls of `run` in flight."""

    async def run(self, job: Job) -> Outcome:
        """Run one job. Whatever the user's code does is reported in the outcome, and never raised."""

    async def close(self, force: bool) -> ShutdownReport:
        """Clean up shared fixtures and stop the workers. With `force`, stop them at once."""


@dataclass(frozen=True)
class ExecutorContext:
    """What an executor is created from."""

    setup: WorkerSetup
    evals: Mapping[str, ResolvedEval]
    host: LocalHost
    on_step: Callable[[str, str], None]
    """Called with a trial's id and the name of the step that it has begun."""
    stopping: Callable[[], bool]
    """Returns whether the run is stopping. If so, jobs that have not begun should come back cancelled."""
