"""Executes base's trials: it reuses a stored trial or runs base's code, then has head's scorers grade it."""

from types import SimpleNamespace
from typing import Any

from msgspec.structs import replace

from trialkit.analysis.manual_grades import without_overrides
from trialkit.records.trials import GradedTrial, Job, Trial
from trialkit.regression.baselines import Baseline
from trialkit.runner.coordinator import identify_revision
from trialkit.runner.executor import Executor, ExecutorContext, Outcome, ShutdownReport
from trialkit.runner.executor_factory import create_executor
from trialkit.runner.host import LocalHost
from trialkit.runner.links import ProcessLink
from trialkit.runner.pool import Pool
from trialkit.runs.rescore import copy_for_regrading
from trialkit.runs.session import RunSession
from trialkit.runs.unmasking import Unmasker


class BaseExecutor:
    """An `Executor` for base's jobs. Base's functions run in a pool of worker processes in its worktree."""

    def __init__(self, baseline: Baseline, head: RunSession, host: LocalHost, head_executor: Executor) -> None:
        self._baseline = baseline
        self._store = head.store
        self._control = head.control
        self._host = host
        self._head_executor = head_executor
        self._head_revision = identify_revision(head.run)
        self._base_revision = identify_revision(replace(head.run, git=baseline.git, sources={}))
        self._unmasker = Unmasker(head.store.masker, head.plans, head.project.config.root, head.run.sources)
        self._pool = _make_pool(baseline, head, host)
        self.reused_trials = 0
        self.base_judge_calls = 0
        """The model calls made by base's own scorers, which belong to no stored trial."""

    async def run(self, job: Job) -> Outcome:
        is_self_graded = job.eval in self._baseline.self_graded_evals
        needs_only_grading = job.previous is not None and not job.rerun
        if needs_only_grading and not is_self_graded:
            return await self._head_executor.run(replace(job, revision=self._head_revision))

        reusable = self._find_reusable(job, is_self_graded)
        if reusable is not None:
            job, outcome = self._reuse(*reusable, keep_grades=is_self_graded)
        elif self._pool is not None:
            outcome = await self._run_base_code(self._pool, replace(job, score=is_self_graded))
        else:
            # Base is a stored run that lacks this trial, and there is no code to run.
            return Outcome(GradedTrial(job.previous or job.new_trial()))

        if is_self_graded or outcome.halted or outcome.result.trial.ended != "returned":
            return outcome
        return await self._grade_with_head_scorers(job, outcome)

    def _find_reusable(self, job: Job, is_self_graded: bool) -> tuple[Job, GradedTrial] | None:
        """Return the job and a stored trial that can stand in for it, both with their secrets restored."""
        can_run_code = self._pool is not None
        if job.purpose != "system" or (job.previous and can_run_code):
            return None
        stored = self._baseline.find_stored_trial(job)
        if stored is None:
            return None
        restored_job, trial = self._unmasker.restore(job, stored.trial)
        if can_run_code:  # Prefer a new trial to a stored one that may not be valid.
            if not is_self_graded and not self._unmasker.can_score(restored_job):
                return None
            if _replayed_a_cached_function(trial):
                return None
        return restored_job, replace(stored, trial=trial)

    def _reuse(self, job: Job, stored: GradedTrial, keep_grades: bool) -> tuple[Job, Outcome]:
        """Copy a stored trial into this run. The returned job carries its manual grades to the scorers."""
        self.reused_trials += 1
        # Head has no manual overrides yet, so base's would look like a change.
        stored = without_overrides(stored)
        trial = copy_for_regrading(stored.trial, job.id)
        grades = stored.grades if keep_grades else ()
        return replace(job, manual=stored.manual_grades), Outcome(GradedTrial(trial, grades))

    async def _run_base_code(self, pool: Executor, job: Job) -> Outcome:
        outcome = await pool.run(job)
        problem = self._baseline.describe_head_files_loaded()
        if problem:
            return replace(outcome, halted=problem)
        if _failed_to_start(outcome):
            return replace(outcome, halted=f"base cannot run: {outcome.halted}")
        return outcome

    async def _grade_with_head_scorers(self, job: Job, outcome: Outcome) -> Outcome:
        # Scorers read attachments from the store.
        trial = self._store.trials.save_attachments(outcome.result, outcome.blobs).trial
        graded = await self._head_executor.run(replace(job, previous=trial, rerun=False, revision=self._head_revision))
        graded_trial = graded.result.trial
        if graded_trial.ended == "cancelled" and not graded_trial.spans:
            # Grading was cancelled before it began. Keep the trial's spans, because what it spent still counts.
            return replace(graded, result=GradedTrial(replace(trial, ended="cancelled")))
        return graded

    async def grade_with_base_scorers(self, job: Job, result: GradedTrial) -> GradedTrial | None:
        """Grade either side's trial with base's scorers, without storing it. Returns None if they cannot grade it."""
        if self._pool is None or job.eval in self._baseline.live_state_evals or result.trial.ended != "returned":
            return None
        job, trial = self._unmasker.restore(replace(job, revision=self._base_revision), result.trial)
        trial = copy_for_regrading(trial, job.id)
        try:
            graded = await self._pool.run(replace(job, previous=trial, rerun=False, manual=result.manual_grades))
        finally:
            self._host.forget(job.id)
        if graded.halted and not _failed_to_start(graded):
            self._control.halt(graded.halted, graded.refused)
        self.base_judge_calls += sum(1 for span in graded.result.trial.spans if span.call and not span.call.cached)
        return graded.result

    async def close(self, force: bool) -> ShutdownReport:
        if self._pool is None:
            return ShutdownReport()
        report = await self._pool.close(force)
        # What fails in base's code is no reason to fail head, so it is only a warning.
        problems = (*report.warnings, *report.failures)
        return ShutdownReport(warnings=tuple(f"at base, {problem}" for problem in problems))


def _make_pool(baseline: Baseline, head: RunSession, host: LocalHost) -> Executor | None:
    """Return an executor for base's functions, or None if base has no code to run."""
    if baseline.worker_setup is None:
        return None
    # Base's evals cannot be imported in this process, and these attributes are all that a pool reads of them.
    evals: dict[str, Any] = {}
    for plan in baseline.plans:
        name = plan.info.name
        evals[name] = SimpleNamespace(
            timeout=plan.info.timeout, runs_alone=name in baseline.isolated_evals, concurrency=plan.resolved.concurrency
        )
    context = ExecutorContext(baseline.worker_setup, evals, host, lambda _trial, _step: None, head.control.stopping)
    if head.cluster:
        return create_executor(context, head.cluster)
    return Pool(context, ProcessLink)


def _replayed_a_cached_function(trial: Trial) -> bool:
    """Such a `tk.cached` result may have been recorded by another commit's code."""
    return any(span.kind == "cached" and span.attributes.get("cached") for span in trial.spans)


def _failed_to_start(outcome: Outcome) -> bool:
    return bool(outcome.halted) and not outcome.result.trial.started
