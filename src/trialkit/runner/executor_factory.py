"""Creates a run's executor: the built-in one, or the class that the `executor` setting names."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Protocol

from trialkit.records.trials import Job
from trialkit.runner.executor import Executor, ExecutorContext, Outcome, ShutdownReport

if TYPE_CHECKING:
    from trialkit.runner.ray.connection import ClusterConnection


class UserExecutor(Protocol):
    """The interface that the manual documents. Unlike `Executor`, its `close` returns only warnings."""

    async def run(self, job: Job) -> Outcome: ...

    async def close(self, force: bool) -> list[str]: ...


@dataclass(frozen=True)
class UserExecutorContext(ExecutorContext):
    """The `stage` argument of a user's executor."""

    cluster: ClusterConnection | None
    _failures: list[str]

    def builtin(self) -> UserExecutor:
        """Create the executor that `--workers` and `--ray` choose, for the user's to delegate to."""
        return _Delegate(create_executor(self, self.cluster), self._failures)


UserExecutorClass = Callable[[UserExecutorContext], UserExecutor]


def create_executor(
    context: ExecutorContext, cluster: ClusterConnection | None, user_class: UserExecutorClass | None = None
) -> Executor:
    if user_class is not None:
        return _UserExecutorAdapter(user_class, context, cluster)
    if cluster is not None:
        from trialkit.runner.ray.executor import RayExecutor

        return RayExecutor(context, cluster)
    from trialkit.runner.pool import Pool

    return Pool(context)


class _UserExecutorAdapter:
    """Presents a user's executor as an `Executor`."""

    def __init__(
        self, user_class: UserExecutorClass, context: ExecutorContext, cluster: ClusterConnection | None
    ) -> None:
        self._failures: list[str] = []
        self._executor = user_class(UserExecutorContext(**vars(context), cluster=cluster, _failures=self._failures))

    async def run(self, job: Job) -> Outcome:
        return await self._executor.run(job)

    async def close(self, force: bool) -> ShutdownReport:
        warnings = await self._executor.close(force)
        return ShutdownReport(tuple(map(str, warnings)), tuple(self._failures))


class _Delegate:
    """Presents the built-in executor as a `UserExecutor`.

    Its failures go straight to the adapter, so the user's code cannot turn them into a pass by dropping them.
    """

    def __init__(self, executor: Executor, failures: list[str]) -> None:
        self._executor = executor
        self._failures = failures

    async def run(self, job: Job) -> Outcome:
        return await self._executor.run(job)

    async def close(self, force: bool) -> list[str]:
        report = await self._executor.close(force)
        self._failures.extend(report.failures)
        return list(report.warnings)
