"""The executor of the base's side: base's code makes a trial, or a stored one is taken, and head's scorers grade it."""

from types import SimpleNamespace
from typing import Any

from msgspec.structs import replace

from trialkit.analysis.manual_grades import without_overrides
from trialkit.records.trials import GradedTrial, Job, Trial
from trialkit.regression.baselines import Baseline
from trialkit.runner.coordinator import revision_of
from trialkit.runner.executor import Executor, ExecutorContext, Outcome, ShutdownReport
from trialkit.runner.executor_factory import create_executor
from trialkit.runner.host import LocalHost
from trialkit.runner.links import ProcessLink
from trialkit.runner.pool import Pool
from trialkit.runs.rescore import copy_for_regrading
from trialkit.runs.session import RunSession
from trialkit.runs.unmasking import Unmasker


class Regrading:
    def __init__(self, baseline: Baseline, session: RunSession, host: LocalHost, head: Executor) -> None:
        """`session` and `head` are the session and the executor of head's side."""
        self._baseline = baseline
        self._store = session.store
        self._head = head
        self._host = host
        self._control = session.control
        self._head_revision = revision_of(session.run)
        self._base_revision = revision_of(replace(session.run, git=baseline.git, sources={}))
        self._unmasker = Unmasker(self._store.masker, session.plans, session.project.config.root, session.run.sources)
        self._pool: Executor | None = None
        self.reused = 0
        self.base_judge_calls = 0
        """The model calls made by base's own scorers, which belong to no stored trial."""
        if setup := baseline.setup:
            # Base's evals cannot be imported here, and this is all that a pool asks of them.
            evals: dict[str, Any] = {
                info.name: SimpleNamespace(timeout=info.timeout, runs_alone=info.name in baseline.alone)
                for _, info, _ in baseline.plans
            }
            context = ExecutorContext(setup, evals, host, lambda _trial, _step: None, session.control.stopping)
            self._pool = create_executor(context, session.cluster) if session.cluster else Pool(context, ProcessLink)

    async def run(self, job: Job) -> Outcome:
        own_grades = job.eval in self._baseline.own_grades
        if job.previous and not job.rerun and not own_grades:
            return await self._head.run(replace(job, revision=self._head_revision))
        if reusable := self._reusable(job, own_grades):
            job, stored = reusable
            self.reused += 1
            stored = without_overrides(stored)  # Head has none yet, so they would pass for a change.
            made = Outcome(GradedTrial(copy_for_regrading(stored.trial, job.id), stored.grades if own_grades else ()))
            job = replace(job, manual=tuple(g for g in stored.grades if g.source == "manual" and g.value is not None))
        elif self._pool:
            made = await self._pool.run(replace(job, score=own_grades))
            made = replace(made, halted=f"base cannot run: {made.halted}") if _is_unusable(made) else made
            made = replace(made, halted=leak) if (leak := self._baseline.leak()) else made
        else:
            return Outcome(GradedTrial(job.previous or job.new_trial()))
        if own_grades or made.halted or made.result.trial.ended != "returned":
            return made
        # Scorers read attachments from the store.
        trial = self._store.trials.save_attachments(made.result, made.blobs).trial
        graded = await self._head.run(replace(job, previous=trial, rerun=False, revision=self._head_revision))
        if graded.result.trial.ended == "cancelled" and not graded.result.trial.spans:  # What it spent still counts.
            return replace(graded, result=GradedTrial(replace(trial, ended="cancelled")))
        return graded

    def _reusable(self, job: Job, own_grades: bool) -> tuple[Job, GradedTrial] | None:
        """A stored trial that will do for a job, and the job that scores it. Both have their secrets restored."""
        if job.purpose != "system" or (job.previous and self._pool):
            return None
        stored = self._baseline.stored(job)
        if stored is None:
            return None
        restored, trial = self._unmasker.restore(job, stored.trial)
        if self._pool:  # Base's code can run, so a doubtful trial need not be used.
            if not (own_grades or self._unmasker.can_score(restored)):
                return None
            if _replayed_an_operation(trial):
                return None
        return restored, replace(stored, trial=trial)

    async def grade_with_base_scorers(self, job: Job, result: GradedTrial) -> GradedTrial | None:
        """Grade either side's trial with base's scorers, without storing it. None if they cannot grade it."""
        if self._pool is None or job.eval in self._baseline.live_scorers or result.trial.ended != "returned":
            return None
        job, trial = self._unmasker.restore(replace(job, revision=self._base_revision), result.trial)
        trial = copy_for_regrading(trial, job.id)
        try:
            graded = await self._pool.run(replace(job, previous=trial, rerun=False, manual=result.manual_grades))
        finally:
            self._host.forget(job.id)
        if graded.halted and not _is_unusable(graded):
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


def _replayed_an_operation(trial: Trial) -> bool:
    """Such a `tk.cached` result may have been recorded by another commit's code."""
    return any(span.kind == "cached" and span.attributes.get("cached") for span in trial.spans)


def _is_unusable(outcome: Outcome) -> bool:
    return bool(outcome.halted) and not outcome.result.trial.started
