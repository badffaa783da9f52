"""Finds trials of the base's commit that are already stored."""

from collections.abc import Collection, Sequence
from typing import Any

from trialkit.config.durations import parse_duration
from trialkit.records.runs import EvalInfo, Run
from trialkit.records.trials import GradedTrial, Job, trial_id
from trialkit.runs.project import Project
from trialkit.store.database import Store
from trialkit.tracing.clock import now

_SAME_SETTINGS = ("models", "matrix", "matrices", "cache", "capture", "sandbox", "retries", "base_setup", "executor")
_SAME_EVAL = ("name", "digest", "values", "timeout", "sandbox")


class Reusable:
    def __init__(
        self,
        project: Project,
        store: Store,
        commit: str,
        settings: dict[str, Any],
        evals: Sequence[EvalInfo],
        own_grades: Collection[str],
    ) -> None:
        """`settings` and `evals` are as base would run now. The trials of `own_grades` are reused with their grades."""
        self._store = store
        self._oldest = now() - parse_duration(project.settings.baseline_max_age)
        settings = store.secrets.masked(settings)
        runs = [
            run
            for run in store.runs.since(self._oldest)
            if is_baseline(run, commit) and run.project == project.name and project.settings.cache != "refresh"
            if all(run.settings.get(name) == settings.get(name) for name in _SAME_SETTINGS)
        ]
        self._sources = {info.name: self._having(runs, info, info.name in own_grades) for info in evals}

    def _having(self, runs: Sequence[Run], wanted: EvalInfo, graded: bool) -> list[tuple[str, dict[str, str]]]:
        """Each run that has the eval as it would run now, with the digests of its cases."""
        same = (*_SAME_EVAL, "scorers", "grading") if graded else _SAME_EVAL
        found = [
            (run.id, info.dataset)
            for run in runs
            for info in run.evals
            if all(getattr(info, name) == getattr(wanted, name) for name in same)
        ]
        digests = {dataset: dict(self._store.cases.digests(dataset)) for dataset in {dataset for _, dataset in found}}
        return [(id, digests[dataset]) for id, dataset in found]

    def find(self, job: Job) -> GradedTrial | None:
        for run, digests in self._sources[job.eval]:
            if digests.get(job.case.id) == job.case.digest:
                result = self._store.trials.get(trial_id(run, job.eval, job.case.id, job.variant, job.repeat))
                # By the trial's own age, which reusing it does not renew.
                if result and result.status not in ("errored", "cancelled") and result.trial.started > self._oldest:
                    return result
        return None


def is_baseline(run: Run, commit: str) -> bool:
    clean = run.git is not None and run.git.commit == commit and not run.git.dirty
    return clean and run.state == "finished" and not (run.stopped or run.stopped_early or run.rescored)
