"""Carries out a planned run: stores it, has its jobs executed, and stores its summary."""

import os
import sys
from collections.abc import AsyncIterator, Callable, Iterator, Sequence
from contextlib import asynccontextmanager, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

import msgspec
from msgspec.structs import replace

from trialkit.analysis.stale_runs import record_project_root
from trialkit.analysis.summary import aggregates_key, summarise
from trialkit.errors import UsageError, quote_names
from trialkit.project.edits import edited_during_run
from trialkit.project.git import read_git_state
from trialkit.project.plugins import load_callable
from trialkit.records.cases import Case
from trialkit.records.run_summaries import RunSummary
from trialkit.records.runs import Run, Selection
from trialkit.records.trials import GradedTrial, Job, trial_id
from trialkit.runner.control import StopControl
from trialkit.runner.coordinator import Coordinator, Jobs
from trialkit.runner.executor import Executor, ExecutorContext, WorkerSetup
from trialkit.runner.executor_factory import UserExecutorClass, create_executor
from trialkit.runner.host import LocalHost
from trialkit.runs.collection import digest_sources
from trialkit.runs.events import Events, Listener
from trialkit.runs.planning import EvalPlan
from trialkit.runs.project import Project, collect_secrets
from trialkit.store.database import Store
from trialkit.store.trials import TrialKey
from trialkit.system.environment import copy_environment_for_workers
from trialkit.tracing.clock import now
from trialkit.version import VERSION

if TYPE_CHECKING:
    from trialkit.runner.ray.connection import ClusterConnection
    from trialkit.runs.reporters import Reporter

_SECONDS_TO_KEEP_TEMPORARY_RUNS = 24 * 3600


def open_store(project: Project) -> Store:
    """Open the store for writing. Call this after loading the evals, which may put secrets in the environment."""
    return Store(project.config.store, create=True, secrets=collect_secrets(project))


def mask_secrets_of(plans: Sequence[EvalPlan], store: Store) -> None:
    """Have the store mask the keys that are written in the evals' own files."""
    for plan in plans:
        for secret in plan.resolved.eval.secrets:
            store.secrets.add(secret)


def new_id() -> str:
    return os.urandom(4).hex()


def recorded_settings(project: Project) -> dict[str, Any]:
    """Return the settings that a run stores: those that differ from the defaults, except for `outputs` and secrets."""
    settings: dict[str, Any] = msgspec.to_builtins(
        replace(project.settings, env={}, outputs={}, share_to=None, share_headers={})
    )
    return settings


def new_run(project: Project, plans: Sequence[EvalPlan], selection: Selection, id: str = "", **fields: Any) -> Run:
    """Build the record of a run that is about to start. `fields` are further fields of `Run`."""
    root = project.config.root
    settings = project.settings
    return Run(
        id=id or new_id(),
        started=now(),
        evals=[plan.info for plan in plans],
        project=project.name,
        folder=project.name if project.config.parent else "",
        labels=settings.labels,
        temporary=settings.temporary,
        git=read_git_state(root),
        settings=recorded_settings(project),
        selection=selection,
        sources=digest_sources(root, [plan.resolved.eval for plan in plans]),
        version=VERSION,
        **fields,
    )


def all_jobs(run_id: str, plans: Sequence[EvalPlan]) -> Jobs:
    """Yield a job for each trial. Variants alternate, so that a slowdown or an interruption affects all alike."""
    for eval_index, plan in enumerate(plans):
        info = plan.info
        for case_index, case in enumerate(plan.cases):
            for repeat in range(info.repeats):
                for variant_index, variant in enumerate(info.variants):
                    key = TrialKey(eval_index, variant_index, case_index)
                    job_id = trial_id(run_id, info.name, case.id, variant, repeat)
                    yield key, Job(job_id, info.name, case, variant, repeat)


class RunSession:
    """One run in progress.

    Most callers need only `run_jobs`. `--base` drives two sessions together, so it uses the parts: `recording`,
    `open_executor` and `coordinator`.
    """

    def __init__(
        self, project: Project, store: Store, run: Run, plans: Sequence[EvalPlan], control: StopControl | None = None
    ) -> None:
        self.project = project
        self.store = store
        self.run = run
        self.plans = plans
        self.control = control or StopControl(lambda: self.events.emit("interrupting"))
        self.before_summary: Callable[[], None] = lambda: None
        """A hook that is called once the run has ended, to store anything else that the summary needs."""
        self.warnings = list(run.warnings)
        self._errors_outside_trials = list(run.errors_outside_trials)
        self.summary: RunSummary | None = None
        mask_secrets_of(plans, store)
        settings = project.settings
        self.concurrency = 1 if settings.pdb else max(settings.concurrency, settings.workers)
        self.cluster: ClusterConnection | None = None
        if settings.cluster:
            self._check_can_use_workers("--ray")
        elif settings.workers:
            self._check_can_use_workers("--workers")
        self._executor_class: UserExecutorClass | None = None
        if settings.executor:
            self._executor_class = load_callable(settings.executor, project.config.root, "executor")

    def run_jobs(self, jobs: Jobs, listeners: Sequence[Listener], trials_left: dict[str, int] | None = None) -> None:
        """Run the jobs, and end the run. A resumed run passes the number of `trials_left` in each eval."""

        async def work() -> None:
            async with self.open_executor() as (host, executor):
                await self.coordinator(host, executor).run(jobs, self.concurrency)

        with self.recording(listeners, trials_left):
            self.control.run(work)

    @contextmanager
    def recording(self, listeners: Sequence[Listener], trials_left: dict[str, int] | None = None) -> Iterator[None]:
        """Store the run and hold its lock during the block, and then store its summary.

        If the block raises, the lock is released with no summary, so the run reads as interrupted.
        """
        store = self.store
        run = self.run
        if trials_left is None:
            trials_left = {info.name: info.trials for info in run.evals}
        reporters = self._start_reporters()
        with self._connect_to_cluster(), store.runs.claim(run.id):
            self._check_budget_is_free()
            store.runs.delete_temporary(before=now() - _SECONDS_TO_KEEP_TEMPORARY_RUNS)
            for plan in self.plans:
                store.cases.save(plan.info.dataset, plan.cases)
            store.runs.save(run)
            record_project_root(store, run, self.project.config.root)
            self.events = Events(store, run, [*listeners, *reporters], trials_left)
            yield
            self.events.ended(self._finish())
            self._close_reporters(reporters)
        if self.control.halt_is_usage_error and not run.base_of:
            raise UsageError(f"{self.control.halt_reason}\nThen carry on with: trialkit run --resume {run.id}")

    def _check_budget_is_free(self) -> None:
        """A run reads what the others have spent only when it starts, so two that share a budget must not overlap.

        Call this while holding the run's lock. Of two runs that start together, at least one then sees the other.
        """
        if self.project.settings.budget is None:
            return
        for other_id in self.run.shares_budget_with:
            if self.store.runs.is_claimed(other_id):
                raise UsageError(
                    f"run {self.run.id} shares its budget with run {other_id}, which is still running. "
                    "Wait for that to end, and then resume this one."
                )

    def _check_can_use_workers(self, flag: str) -> None:
        if self.project.settings.pdb:
            raise UsageError(f"--pdb debugs in this process, so it cannot be used with {flag}")
        for plan in self.plans:
            if not is_importable(plan):
                raise UsageError(f"{plan.resolved.eval.call} is not in a file that workers can import. Move it to one.")

    @contextmanager
    def _connect_to_cluster(self) -> Iterator[None]:
        """With `--ray`, connect before anything is stored, so that a bad address leaves no run behind."""
        if not self.project.settings.cluster or self.run.base_of:
            yield
            return
        from trialkit.runner.ray.connection import connect_to_cluster

        evals = [plan.resolved for plan in self.plans]
        with connect_to_cluster(self.setup(), self.project.config.root, evals) as cluster:
            self.cluster = cluster
            self.concurrency = max(self.concurrency, cluster.workers)
            yield

    def _start_reporters(self) -> list["Reporter"]:
        entries = self.project.settings.reporters
        if not entries or self.run.base_of:  # With `--base`, only head's run is reported.
            return []
        from trialkit.runs.reporters import Reporter

        return [Reporter(entry, self.project.config.root) for entry in entries]

    def _close_reporters(self, reporters: Sequence["Reporter"]) -> None:
        """Reporters receive the summary, so their own problems can only be added to it afterwards."""
        assert self.summary
        warnings = []
        for reporter in reporters:
            warnings += reporter.close(wait=self.control.interrupts < 2)  # A second Ctrl+C stops the waiting.
        if warnings:
            self.warnings += warnings
            self._mark_ended()
            all_warnings = list(dict.fromkeys([*self.summary.warnings, *self.warnings]))
            self._save_summary(replace(self.summary, warnings=all_warnings))

    def setup(self) -> WorkerSetup:
        """Return what a worker needs in order to load the evals and run their trials."""
        return WorkerSetup(
            run=self.run.id,
            files={plan.info.name: str(plan.resolved.eval.file) for plan in self.plans},
            settings=self.project.settings,
            selection=self.run.selection,
            folder=str(self.store.runs.folder(self.run.id)),
            store=str(self.store.root),
            cwd=os.getcwd(),  # noqa: PTH109
            path=[str(entry) for entry in sys.path],
            env=copy_environment_for_workers(),
        )

    def _create_host(self) -> LocalHost:
        settings = self.project.settings
        if settings.budget is None:
            return LocalHost(settings, self.store)
        from trialkit.models.limits.spending import SpendingLog
        from trialkit.runs.budget import spending_so_far, uncounted_calls_warning

        shared_budget = self.project.parent_budget or settings.budget
        spent = spending_so_far(self.store, self.run, allowance_for_others=shared_budget - settings.budget)
        if spent.unknown_calls:
            warning = uncounted_calls_warning(spent.unknown_calls)
            if warning not in self.warnings:
                self.warnings.append(warning)
        return LocalHost(settings, self.store, spent, SpendingLog(self.store.runs.folder(self.run.id)))

    @asynccontextmanager
    async def open_executor(self) -> AsyncIterator[tuple[LocalHost, Executor]]:
        """Create the host and the executor, and close both after the block."""
        host = self._create_host()
        evals = {plan.info.name: plan.resolved for plan in self.plans}
        context = ExecutorContext(self.setup(), evals, host, self.events.stepped, self.control.stopping)
        executor = create_executor(context, self.cluster, self._executor_class)
        try:
            async with self.closing(executor):
                yield host, executor
        finally:
            await host.close()
            self.warnings.extend(host.list_warnings())

    @asynccontextmanager
    async def closing(self, executor: Executor) -> AsyncIterator[None]:
        """Close an executor after the block, by force if the block raised, and keep the problems that it reports."""
        force = True
        try:
            yield
            force = False
        finally:
            report = await executor.close(force)
            # Several workers may report the same problem.
            self.warnings.extend(dict.fromkeys(report.warnings))
            self._errors_outside_trials.extend(dict.fromkeys(report.failures))

    def coordinator(self, host: LocalHost, executor: Executor) -> Coordinator:
        return Coordinator(self.run, self.store, executor, host, self.control, self.events)

    def _finish(self) -> RunSummary:
        """Compute the aggregates and the summary, and store the run as ended."""
        if not self.control.interrupts:
            self._store_aggregates()
        self._mark_dirty_if_edited()
        self._mark_ended()
        self.before_summary()
        return self._save_summary(summarise(self.store, self.run))

    def _mark_ended(self) -> None:
        self.run = replace(
            self.run,
            state="interrupted" if self.control.interrupts else "finished",
            finished=now(),
            stopped=self.control.halt_reason,
            warnings=self.warnings,
            errors_outside_trials=self._errors_outside_trials,
        )

    def _save_summary(self, summary: RunSummary) -> RunSummary:
        masked_summary: RunSummary = self.store.secrets.masked(summary)
        self.summary = masked_summary
        self.store.runs.save(self.run, masked_summary)
        return masked_summary

    def _mark_dirty_if_edited(self) -> None:
        """A run during which files changed is not a result of its commit, and must not be its baseline."""
        run = self.run
        # A rescore and the base of a `--base` run did not run the working tree's app.
        if run.git is None or run.git.dirty or run.rescored or run.base_of:
            return
        own_folders = [self.store.root]
        cache_dir = self.project.settings.cache_dir
        if cache_dir:
            own_folders.append(Path(cache_dir))
        files = edited_during_run(self.project.config.root, run.git, run.started, own_folders)
        if files:
            self.run = replace(run, git=replace(run.git, dirty=True))
            self.warnings.append(
                f"{quote_names(files, 5)} changed during the run, so the run is marked dirty and is no baseline. "
                "If the evals write such files themselves, have git ignore them."
            )

    def _store_aggregates(self) -> None:
        """Aggregates need the user's code, which reading a run never loads, so their results are stored."""
        if not any(plan.info.aggregates for plan in self.plans):
            return
        from trialkit.runs.aggregates import compute_aggregates
        from trialkit.runs.unmasking import Unmasker

        unmasker = Unmasker(self.store.masker, self.plans, self.project.config.root, self.run.sources)
        for eval_index, plan in enumerate(self.plans):
            info = plan.info
            if not info.aggregates:
                continue
            planned_trials = info.cases * info.repeats
            for variant_index, variant in enumerate(info.variants):
                masked_parameters: set[str] = set()
                stored = self._read_trials(eval_index, variant_index)
                trials = unmasker.restore_all(info.name, stored, masked_parameters)
                results = compute_aggregates(plan.resolved, variant, trials, planned_trials, masked_parameters)
                self.store.runs.save_derived(self.run.id, aggregates_key(eval_index, variant_index), results)

    def _read_trials(self, eval_index: int, variant_index: int) -> Iterator[tuple[Case, GradedTrial]]:
        """Yield each stored trial of one variant, with its case."""
        summaries_by_case = self.store.trials.by_case(self.run, eval_index, variant_index)
        for case, (_, summaries) in zip(self.plans[eval_index].cases, summaries_by_case, strict=True):
            for summary in summaries:
                result = self.store.trials.get(summary.id)
                if result:
                    yield case, result


def is_importable(plan: EvalPlan) -> bool:
    """Whether another process can load the eval. It cannot from a notebook, or from the script that is running."""
    eval = plan.resolved.eval
    is_in_script = bool(eval.namespaces) and eval.namespaces[0].get("__name__") == "__main__"
    return eval.file is not None and not is_in_script
