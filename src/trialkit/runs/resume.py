"""Resumes a run that did not finish, unless something that its results depend on has changed."""

from collections.abc import Sequence
from typing import Any

from msgspec.structs import asdict, replace

from trialkit.config.eval_loaders import is_alias
from trialkit.errors import UsageError, quote_names
from trialkit.evals.definition import Eval
from trialkit.masking.secrets import MASK
from trialkit.models.cache.key_headers import headers_in_key
from trialkit.project.git import file_digest, files_changed_since
from trialkit.records.review_merging import mark_outdated
from trialkit.records.runs import EvalInfo, Run, Selection
from trialkit.records.trial_summaries import TrialSummary
from trialkit.records.trials import SCORED_FIELDS, Job, Trial
from trialkit.runner.coordinator import Jobs
from trialkit.runs.collection import collect, find_eval_by_name
from trialkit.runs.event_log import repair_event_log
from trialkit.runs.events import Listener
from trialkit.runs.failed_cases import recall_failed_cases
from trialkit.runs.planning import EvalPlan, plan_evals
from trialkit.runs.project import Project
from trialkit.runs.session import RunSession, all_jobs, open_store, recorded_settings
from trialkit.store.changes import get_latest_heartbeat
from trialkit.store.database import Store
from trialkit.tracing.clock import now
from trialkit.values.record import Record

_FIELDS_THAT_MUST_MATCH = {
    "digest": "its function",
    "cases_digest": "its cases",
    "dataset": "its cases",
    "variants": "its variants",
    "values": "its axes' values",
    "repeats": "its repeats",
    "timeout": "its timeout",
    "grading": "its grading",
    "holdout": "its holdout",
    "version": "its version",
    "sandbox": "its sandbox",
}
"""Fields of `EvalInfo`, each with what the error message calls it."""


class ResumeOptions(Record):
    """How to resume a run."""

    retry_errors: bool
    """Whether trials that errored run again, besides those that never finished."""


def resume(
    project: Project, run: Run, given_evals: Sequence[Eval], retry_errors: bool, listeners: Sequence[Listener]
) -> Run:
    """Run the trials that are left, and return the run as it ended."""
    run, plans = reopen_run(project, run, given_evals)
    # What is left and what is spent are read under the run's lock. Until then, another resume may change them.
    with open_store(project) as store, store.runs.claim(run.id):
        repair_event_log(store, run.id)
        session = RunSession(project, store, run, plans)
        session.run_jobs(_remaining_jobs(session, retry_errors), listeners, trials_left(store, run, retry_errors))
        return session.run


def reopen_run(project: Project, run: Run, given_evals: Sequence[Eval]) -> tuple[Run, list[EvalPlan]]:
    """Return the run, marked as running again, and its plans. Raise UsageError if it cannot be resumed."""
    _check_resumable(run)
    # Files are checked before they are imported, so that the error names an edit rather than its effects.
    changed_files = _find_changed_files(project, run)
    if changed_files:
        raise _changed_error(run, [quote_names(changed_files)])

    evals = reload_evals(project, run, given_evals)
    with open_store(project) as store:
        seconds_so_far = _measure_time_run(store, run)
        plans = _plan_again(project, store, run, evals)
        changes = [*_describe_changed_evals(store, run, plans), *_describe_changed_models(project, store, run)]
        if changes:
            raise _changed_error(run, changes)
        if run.base:  # For any other run, `resume` does this, under the lock that it holds until the run ends.
            for run_id in (run.id, run.base.run):
                with store.runs.claim(run_id):
                    repair_event_log(store, run_id)

    reopened = replace(
        run,
        evals=[plan.info for plan in plans],
        settings=recorded_settings(project),
        labels=run.labels | project.settings.labels,
        state="running",
        stopped="",
        resumed=now(),
        seconds_before_resume=seconds_so_far,
    )
    return reopened, plans


def _measure_time_run(store: Store, run: Run) -> float:
    """Return how many seconds a run has run for. One that was killed counts up to its last heartbeat."""
    if run.duration is not None:
        return run.duration
    last_heartbeat = get_latest_heartbeat(store.db, run.id)
    return replace(run, finished=last_heartbeat).duration or run.seconds_before_resume


def reload_evals(project: Project, run: Run, given_evals: Sequence[Eval]) -> list[Eval]:
    """Load the current version of each of a run's evals, in order. Those in `given_evals` are not loaded."""
    given_names = {eval.name for eval in given_evals}
    stored_files = [info.file for info in run.evals if info.name not in given_names]
    if stored_files:
        collection = collect(project, _paths_to_search(project, stored_files))
    else:
        collection = collect(project, [], given_evals)
    candidates = [*collection.evals, *given_evals]
    return [find_eval_by_name(candidates, info.name) for info in run.evals]


def trials_left(store: Store, run: Run, retry_errors: bool) -> dict[str, int]:
    """Count the trials that a resume will run, for each eval that has any."""
    counts = {info.name: info.trials for info in run.evals}
    for key, summary in store.trials.iter_summaries(run.id):
        if _is_done(summary, retry_errors):
            counts[run.evals[key.eval].name] -= 1
    return {name: count for name, count in counts.items() if count > 0}


def remaining_job(store: Store, plan: EvalPlan, job: Job, retry_errors: bool) -> Job | None:
    """Return what is left of a job: all of it, only its scoring, or None."""
    summary = store.trials.get_summary(job.id)
    if summary is None:
        return job
    if _is_done(summary, retry_errors):
        return None
    stored = store.trials.get(job.id)
    if stored is None:
        return None
    if _can_score_stored_trial(plan, stored.trial):
        return replace(job, previous=stored.trial, rerun=False, manual=stored.manual_grades)
    return replace(job, previous=stored.trial, rerun=True, manual=mark_outdated(stored.manual_grades))


def _remaining_jobs(session: RunSession, retry_errors: bool) -> Jobs:
    for key, job in all_jobs(session.run.id, session.plans):
        # Skipping a long stretch of finished trials blocks the coordinator's loop, so Ctrl+C is checked here.
        if session.control.stopping():
            return
        remaining = remaining_job(session.store, session.plans[key.eval], job, retry_errors)
        if remaining is not None:
            yield key, remaining


def _is_done(summary: TrialSummary, retry_errors: bool) -> bool:
    if summary.status == "errored":
        return not retry_errors
    return summary.status != "cancelled"


def _can_score_stored_trial(plan: EvalPlan, trial: Trial) -> bool:
    """Whether the scorers can run on a stored trial, without calling the eval's function again."""
    if trial.ended != "returned" or trial.error:
        return False
    if plan.resolved.find_live_state_use():
        return False
    # A scorer must not see a mask where the function gave a secret.
    return not any(MASK in str(getattr(trial, name)) for name in SCORED_FIELDS)


def _paths_to_search(project: Project, stored_files: list[str]) -> list[str]:
    """Return the files that a run's evals were in or, if one of them has moved, no paths, to search the project."""
    paths = []
    for file in stored_files:
        path = project.config.root / file
        if is_alias(file):
            paths.append(file)
        elif path.is_file():
            paths.append(str(path))
        else:
            return []
    return paths


def _check_resumable(run: Run) -> None:
    if run.state == "running":
        raise UsageError(f"run {run.id} is still running in another process")
    if run.rescored:
        raise UsageError(f"run {run.id} is a rescore. Start it again: trialkit rescore {run.rescored}")
    if run.base_of:
        raise UsageError(
            f"run {run.id} is the baseline of another run. Resume that one: trialkit run --resume {run.base_of}"
        )
    masked_flags = _find_masked_flags(run)
    if masked_flags:
        raise UsageError(
            f"run {run.id} cannot be resumed: its flag {quote_names(masked_flags)} held a secret, which is not stored. "
            "Start a new run, and have the eval read the secret from a variable."
        )


def _find_masked_flags(run: Run) -> list[str]:
    """Return the flags that were stored with a mask. The rest of the run would get the mask itself as their value."""
    flags = asdict(run.selection)
    for name in run.settings.get("given", []):
        flags[name] = run.settings.get(name)
    return [name for name, value in flags.items() if name != "labels" and MASK in str(value)]


def _find_changed_files(project: Project, run: Run) -> list[str]:
    root = project.config.root
    files = {file for file, stored_digest in run.sources.items() if file_digest(root / file) != stored_digest}
    if run.git:
        files.update(files_changed_since(root, run.git))
    return sorted(files)


def _plan_again(project: Project, store: Store, run: Run, evals: list[Eval]) -> list[EvalPlan]:
    selection = replace(run.selection, keyword=None, suite=[])  # `evals` are already those that these selected.
    failed_by_eval = None
    if selection.failed:
        # The run that `--failed` named may be gone, so this run's own record says what was selected.
        failed_by_eval = recall_failed_cases(store, run)
        selection = Selection(set=selection.set, matrix=selection.matrix, texts=selection.texts)
    return plan_evals(project, evals, selection, lambda _: None, failed_by_eval)


def _describe_changed_evals(store: Store, run: Run, plans: list[EvalPlan]) -> list[str]:
    current_infos = {plan.info.name: store.secrets.masked(plan.info) for plan in plans}
    changes = []
    for stored in run.evals:
        parts = _find_changed_parts(stored, current_infos.get(stored.name))
        if parts:
            changes.append(f'eval "{stored.name}" ({", ".join(sorted(parts))})')
    return changes


def _find_changed_parts(stored: EvalInfo, current: EvalInfo | None) -> set[str]:
    if current is None:  # Planning drops an eval that has no selected case.
        return {"its cases"}
    return {part for name, part in _FIELDS_THAT_MUST_MATCH.items() if getattr(stored, name) != getattr(current, name)}


def _describe_changed_models(project: Project, store: Store, run: Run) -> list[str]:
    current_aliases = store.secrets.masked(recorded_settings(project).get("models", {}))
    changes = []
    for name, stored_alias in run.settings.get("models", {}).items():
        if _is_another_model(stored_alias, current_aliases.get(name, {})):
            changes.append(f'the model "{name}"')
    return changes


def _is_another_model(stored: dict[str, Any], current: dict[str, Any]) -> bool:
    if any(stored.get(key) != current.get(key) for key in ("model", "options")):
        return True
    # A header may choose the model, so it must not change. A new one is fine: the run may have needed it.
    current_headers = _routing_headers(current)
    return any(current_headers.get(name) != value for name, value in _routing_headers(stored).items())


def _routing_headers(alias: dict[str, Any]) -> dict[str, str]:
    headers = {name.lower(): value for name, value in alias.get("headers", {}).items()}
    return headers_in_key(headers, "")


def _changed_error(run: Run, changes: list[str]) -> UsageError:
    return UsageError(
        f"run {run.id} cannot be resumed, as it would mix results from before and after a change to "
        f"{' and '.join(changes)}. Undo the change, or start a new run."
    )
