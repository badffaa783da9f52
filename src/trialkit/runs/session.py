"""One run, from its first record in the store to its summary."""

import os
import sys
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from trialkit.analysis.summary import aggregates_key, summarise
from trialkit.errors import UsageError, quote_names
from trialkit.project.edits import edited_during_run
from trialkit.project.git import git_state
from trialkit.project.plugins import load_named
from trialkit.records.run_summaries import RunSummary
from trialkit.records.runs import Run, Selection
from trialkit.records.trials import Job, trial_id
from trialkit.runner.control import StopControl
from trialkit.runner.coordinator import Coordinator, Jobs
from trialkit.runner.executor import Executor, ExecutorContext, WorkerSetup
from trialkit.runner.executor_factory import UserExecutorClass, create_executor
from trialkit.runner.host import LocalHost
from trialkit.runs.collection import sources
from trialkit.runs.events import Events, Listener
from trialkit.runs.planning import EvalPlan
from trialkit.runs.project import Project, secrets_of
from trialkit.store.database import Store
from trialkit.store.trials import TrialKey
from trialkit.tracing.clock import now
from trialkit.version import VERSION

if TYPE_CHECKING:
    from trialkit.runner.ray.connection import ClusterConnection

_TEMPORARY_FOR = 24 * 3600


def open_store(project: Project) -> Store:
    """For writing. Call it after the evals are imported, which may put keys in the environment."""
    return Store(project.config.store, create=True, secrets=secrets_of(project))


def new_id() -> str:
    return os.urandom(4).hex()


def recorded_settings(project: Project) -> dict[str, Any]:
    """Those that differ from the defaults, less the variables, which may be secret."""
    settings: dict[str, Any] = msgspec.to_builtins(replace(project.settings, env={}, outputs={}))
    return settings


def new_run(project: Project, plans: Sequence[EvalPlan], selection: Selection, id: str = "", **fields: Any) -> Run:
    root, settings = project.config.root, project.settings
    return Run(
        id=id or new_id(),
        started=now(),
        evals=[each.info for each in plans],
        project=project.name,
        labels=settings.labels,
        temporary=settings.temporary,
        git=git_state(root),
        settings=recorded_settings(project),
        selection=selection,
        sources=sources(root, [each.resolved.eval for each in plans]),
        version=VERSION,
        **fields,
    )


def all_jobs(run: str, plans: Sequence[EvalPlan]) -> Jobs:
    """Variants alternate, so that a provider's slow minute or a stop falls on all of them alike."""
    for index, (_, info, cases) in enumerate(plans):
        for position, case in enumerate(cases):
            for repeat in range(info.repeats):
                for at, variant in enumerate(info.variants):
                    id = trial_id(run, info.name, case.id, variant, repeat)
                    yield TrialKey(index, at, position), Job(id, info.name, case, variant, repeat)


class RunSession:
    def __init__(
        self, project: Project, store: Store, run: Run, plans: Sequence[EvalPlan], control: StopControl | None = None
    ) -> None:
        self.project = project
        self.store = store
        self.run = run
        self.plans = plans
        self.control = control or StopControl(lambda: self.events.emit("interrupting"))
        self.before_summary: Callable[[], None] = lambda: None
        """Stores what the summary needs besides trials and aggregates, once the run has ended."""
        self.warnings = list(run.warnings)
        self._faults = list(run.faults)
        self.summary: RunSummary | None = None
        settings = project.settings
        self.concurrency = 1 if settings.pdb else max(settings.concurrency, settings.workers)
        self.cluster: ClusterConnection | None = None
        elsewhere = "--ray" if settings.cluster else "--workers" if settings.workers else ""
        if elsewhere and settings.pdb:
            raise UsageError(f"--pdb debugs in this process, so it cannot be used with {elsewhere}")
        if elsewhere and (fileless := next((p for p in plans if not is_importable(p)), None)):
            raise UsageError(f"{fileless.resolved.eval.call} is not in a file that workers can import. Move it to one.")
        self._executor_class: UserExecutorClass | None = None
        if settings.executor:
            self._executor_class = load_named(settings.executor, project.config.root, "executor")

    def run_jobs(self, jobs: Jobs, listeners: Sequence[Listener], left: dict[str, int] | None = None) -> None:
        """Run the jobs, and end the run. For a resumed one, `left` is the number of trials left in each eval."""

        async def work() -> None:
            async with self.open_executor() as (host, executor):
                await self.coordinator(host, executor).run(jobs, self.concurrency)

        with self.recording(listeners, left):
            self.control.run(work)

    @contextmanager
    def recording(self, listeners: Sequence[Listener], left: dict[str, int] | None = None) -> Iterator[None]:
        """Record the run, and end it afterwards. If the block raises, the run reads as interrupted."""
        store, run = self.store, self.run
        reporters = self._reporters()
        with self._joined(), store.runs.claim(run.id):
            store.runs.delete_temporary(before=now() - _TEMPORARY_FOR)
            for planned in self.plans:
                store.cases.save(planned.info.dataset, planned.cases)
            store.runs.save(run)
            left = {info.name: info.trials for info in run.evals} if left is None else left
            self.events = Events(store, run, [*listeners, *reporters], left)
            yield
            self.events.ended(self._end())
            if warnings := [warning for each in reporters for warning in each.close(self.control.interrupts < 2)]:
                self.warnings += warnings
                self._end()
        if self.control.refused and not run.base_of:
            raise UsageError(f"{self.control.halted}\nThen carry on with: trialkit run --resume {run.id}")

    @contextmanager
    def _joined(self) -> Iterator[None]:
        """Connect to the cluster, before anything is recorded."""
        if not self.project.settings.cluster or self.run.base_of:
            yield
            return
        from trialkit.runner.ray.connection import connect_to_cluster

        with connect_to_cluster(
            self.setup(), self.project.config.root, [each.resolved for each in self.plans]
        ) as self.cluster:
            self.concurrency = max(self.concurrency, self.cluster.workers)
            yield

    def _reporters(self) -> list[Any]:
        if self.run.base_of or not (entries := self.project.settings.reporters):
            return []
        from trialkit.runs.reporters import Reporter

        return [Reporter(entry, self.project.config.root) for entry in entries]

    def setup(self) -> WorkerSetup:
        return WorkerSetup(
            run=self.run.id,
            files={each.info.name: str(each.resolved.eval.file) for each in self.plans},
            settings=self.project.settings,
            selection=self.run.selection,
            folder=str(self.store.runs.folder(self.run.id)),
            store=str(self.store.root),
            cwd=os.getcwd(),  # noqa: PTH109
            path=[str(entry) for entry in sys.path],
            env={name: value for name, value in os.environ.items() if (name + value).isprintable() or value.isascii()},
        )

    def _host(self) -> LocalHost:
        settings = self.project.settings
        if settings.budget is None:
            return LocalHost(settings, self.store)
        from trialkit.models.limits.spending import SpendingLog
        from trialkit.runs.budget import spending_so_far, uncounted_calls_warning

        spent = spending_so_far(self.store, self.run)
        if spent.unknown_calls:
            warning = uncounted_calls_warning(spent.unknown_calls)
            if warning not in self.warnings:
                self.warnings.append(warning)
        return LocalHost(settings, self.store, spent, SpendingLog(self.store.runs.folder(self.run.id)))

    @asynccontextmanager
    async def open_executor(self) -> AsyncIterator[tuple[LocalHost, Executor]]:
        host = self._host()
        evals = {each.info.name: each.resolved for each in self.plans}
        context = ExecutorContext(self.setup(), evals, host, self.events.stepped, self.control.stopping)
        executor = create_executor(context, self.cluster, self._executor_class)
        try:
            async with self.closing(executor):
                yield host, executor
        finally:
            await host.close()

    @asynccontextmanager
    async def closing(self, executor: Executor) -> AsyncIterator[None]:
        force = True
        try:
            yield
            force = False
        finally:
            report = await executor.close(force)
            # Several workers may report the same problem.
            self.warnings.extend(dict.fromkeys(report.warnings))
            self._faults.extend(dict.fromkeys(report.failures))

    def coordinator(self, host: LocalHost, executor: Executor) -> Coordinator:
        return Coordinator(self.run, self.store, executor, host, self.control, self.events)

    def _end(self) -> RunSummary:
        store, control = self.store, self.control
        if self.summary is None and not control.interrupts:
            self._aggregate()
        if self.summary is None:
            self._mark_dirty_if_edited()
        state = "interrupted" if control.interrupts else "finished"
        ending = {"stopped": control.halted, "warnings": self.warnings, "faults": self._faults}
        self.run = run = replace(self.run, state=state, finished=now(), **ending)
        if self.summary is None:
            self.before_summary()
            summary = summarise(store, run)
        else:  # The summary has warnings of its own, such as those about model calls.
            warnings = list(dict.fromkeys([*self.summary.warnings, *self.warnings]))
            summary = replace(self.summary, warnings=warnings)
        self.summary = summary = store.secrets.masked(summary)
        store.runs.save(run, summary)
        return summary

    def _mark_dirty_if_edited(self) -> None:
        """A run whose files changed while it was going is not a result of its commit, and must not be its baseline."""
        run = self.run
        # A rescore and a base's side did not run the working tree's app.
        if run.git is None or run.git.dirty or run.rescored or run.base_of:
            return
        own_folders = [self.store.root]
        if cache_dir := self.project.settings.cache_dir:
            own_folders.append(Path(cache_dir))
        if files := edited_during_run(self.project.config.root, run.git, run.started, own_folders):
            self.run = replace(run, git=replace(run.git, dirty=True))
            self.warnings.append(
                f"{quote_names(files, 5)} changed during the run, so the run is marked dirty and is no baseline. "
                "If the evals write such files themselves, have git ignore them."
            )

    def _aggregate(self) -> None:
        if not any(each.info.aggregates for each in self.plans):
            return
        from trialkit.runs.aggregates import aggregate
        from trialkit.runs.unmasking import Unmasker

        store = self.store
        unmasker = Unmasker(store.masker, self.plans, self.project.config.root, self.run.sources)
        for index, (resolved, info, cases) in enumerate(self.plans):
            for at, variant in enumerate(info.variants if info.aggregates else ()):
                stored = zip(cases, store.trials.by_case(self.run, index, at), strict=True)
                results = ((case, r) for case, (_, briefs) in stored for b in briefs if (r := store.trials.get(b.id)))
                masked: set[str] = set()
                restored = unmasker.restore_all(info.name, results, masked)
                made = aggregate(resolved, variant, restored, info.cases * info.repeats, masked)
                store.runs.save_derived(self.run.id, aggregates_key(index, at), made)


def is_importable(planned: EvalPlan) -> bool:
    eval = planned.resolved.eval
    is_in_script = bool(eval.namespaces) and eval.namespaces[0].get("__name__") == "__main__"
    return eval.file is not None and not is_in_script
