"""Finds stored trials of base's commit, so that they need not run again."""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from trialkit.config.durations import parse_duration
from trialkit.records.runs import EvalInfo, Run
from trialkit.records.trials import GradedTrial, Job, trial_id
from trialkit.runs.project import Project
from trialkit.store.database import Store
from trialkit.tracing.clock import now

# A stored trial is reused only if its run and its eval had the same values for these as base has now.
_SETTINGS_TO_MATCH = (
    "models",
    "matrix",
    "matrices",
    "cache",
    "capture",
    "sandbox",
    "retries",
    "base_setup",
    "executor",
)
_EVAL_FIELDS_TO_MATCH = ("name", "digest", "values", "timeout", "sandbox")
_GRADING_FIELDS = ("scorers", "grading")


class _Source(NamedTuple):
    """A run that has trials of one eval, with the digests of that eval's cases by id."""

    run_id: str
    case_digests: dict[str, str]


class ReusableTrials:
    """The recent trials that were made by base's commit, under the conditions in which it would run now."""

    def __init__(
        self,
        project: Project,
        store: Store,
        commit: str,
        settings: dict[str, Any],
        evals: Sequence[EvalInfo],
        self_graded_evals: Collection[str],
    ) -> None:
        """`settings` and `evals` are base's. The trials of `self_graded_evals` are reused with their grades."""
        self._store = store
        self._cutoff_time = now() - parse_duration(project.settings.baseline_max_age)
        runs = []
        if project.settings.cache != "refresh":
            runs = self._find_runs(project.name, commit, store.secrets.masked(settings))
        self._sources = {info.name: self._find_sources(runs, info, info.name in self_graded_evals) for info in evals}

    def _find_runs(self, project_name: str, commit: str, settings: dict[str, Any]) -> list[Run]:
        runs = []
        for run in self._store.runs.since(self._cutoff_time):
            if run.project != project_name or not is_baseline(run, commit):
                continue
            # The app may have read such a file, say a local prompt, and base's worktree does not have it.
            if run.git and run.git.ignored_files:
                continue
            if all(run.settings.get(name) == settings.get(name) for name in _SETTINGS_TO_MATCH):
                runs.append(run)
        return runs

    def _find_sources(self, runs: Sequence[Run], wanted: EvalInfo, with_grades: bool) -> list[_Source]:
        fields = list(_EVAL_FIELDS_TO_MATCH)
        if with_grades:
            fields.extend(_GRADING_FIELDS)
        sources = []
        digests_by_dataset: dict[str, dict[str, str]] = {}
        for run in runs:
            for info in run.evals:
                if any(getattr(info, name) != getattr(wanted, name) for name in fields):
                    continue
                if info.dataset not in digests_by_dataset:
                    digests_by_dataset[info.dataset] = dict(self._store.cases.digests(info.dataset))
                sources.append(_Source(run.id, digests_by_dataset[info.dataset]))
        return sources

    def find(self, job: Job) -> GradedTrial | None:
        """Return a stored trial that can stand in for the job, if there is one."""
        for source in self._sources[job.eval]:
            if source.case_digests.get(job.case.id) != job.case.digest:
                continue
            result = self._store.trials.get(trial_id(source.run_id, job.eval, job.case.id, job.variant, job.repeat))
            if result is None or result.status in ("errored", "cancelled"):
                continue
            # A recent run may hold a copy of an old trial, so the trial's own age counts.
            if result.trial.started > self._cutoff_time:
                return result
        return None


def is_baseline(run: Run, commit: str) -> bool:
    """Whether the run is a complete result of the commit, with no uncommitted changes."""
    if run.git is None or run.git.commit != commit or run.git.dirty:
        return False
    return run.state == "finished" and not (run.stopped or run.stopped_early or run.rescored)
