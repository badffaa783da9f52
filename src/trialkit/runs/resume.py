"""Carries on with a run that did not finish."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import takewhile
from typing import Any

from msgspec.structs import asdict, replace

from trialkit.disk.backed_dict import DiskBackedDict
from trialkit.errors import UsageError, quote_names
from trialkit.evals.definition import Eval
from trialkit.masking.secrets import MASK
from trialkit.models.cache.key_headers import headers_in_key
from trialkit.project.git import changed_since, file_digest
from trialkit.records.runs import EvalInfo, Run, Selection
from trialkit.records.trial_summaries import TrialSummary
from trialkit.records.trials import SCORED_FIELDS, Job, Trial
from trialkit.runs.collection import collect
from trialkit.runs.event_log import mend_log
from trialkit.runs.events import Listener
from trialkit.runs.failed_cases import FailedCases
from trialkit.runs.planning import EvalPlan, plan_evals
from trialkit.runs.project import Project
from trialkit.runs.session import RunSession, all_jobs, open_store, recorded_settings
from trialkit.store.database import Store

_MUST_MATCH = {
    "digest": "its function",
    "cases_digest": "its cases",
    "dataset": "its cases",
    "variants": "its variants",
    "values": "its axes' values",
    "repeats": "its repeats",
    "timeout": "its timeout",
    "grading": "its grading",
    "sandbox": "its sandbox",
}


def evals_of(project: Project, run: Run, given: Sequence[Eval]) -> list[Eval]:
    """Today's evals that bear the names of a run's, in the run's order."""
    wanted = [info for info in run.evals if info.name not in {each.name for each in given}]
    files = [project.config.root / info.file for info in wanted]
    moved = not all(file.is_file() for file in files)
    found = collect(project, [] if moved else [str(file) for file in files], () if wanted else given)
    both = found._replace(evals=[*found.evals, *given])
    return [both.named(info.name) for info in run.evals]


def resume(project: Project, run: Run, given: Sequence[Eval], retry_errors: bool, listeners: Sequence[Listener]) -> Run:
    run, plans = reopen_run(project, run, given)
    # What is left and what is spent are read under the claim: until then, another resume may change them.
    with open_store(project) as store, store.runs.claim(run.id):
        mend_log(store, run.id)
        session = RunSession(project, store, run, plans)
        # Passing over a long stretch of finished trials holds the coordinator's loop, so Ctrl+C is heeded here.
        planned = takewhile(lambda _: not session.control.stopping(), all_jobs(run.id, plans))
        jobs = (
            (place, due)
            for place, job in planned
            if (due := remaining_job(store, plans[place.eval], job, retry_errors))
        )
        session.run_jobs(jobs, listeners, trials_left(store, run, retry_errors))
        return session.run


def reopen_run(project: Project, run: Run, given: Sequence[Eval]) -> tuple[Run, list[EvalPlan]]:
    """The run as it goes on, with its plans. Refuses if anything that its results rest on has changed."""
    if run.state == "running":
        raise UsageError(f"run {run.id} is still going in another process")
    if run.rescored:
        raise UsageError(f"run {run.id} is a rescore. Start it again: trialkit rescore {run.rescored}")
    if run.base_of:
        raise UsageError(
            f"run {run.id} is the base's side of another. Resume that: trialkit run --resume {run.base_of}"
        )
    if masked := _masked_flags(run):
        raise UsageError(
            f"run {run.id} cannot be resumed: its flag {quote_names(masked)} held a secret, which is not stored. "
            "Start a new run, and have the eval read the secret from a variable."
        )
    _refuse(run, _changed_files(project, run))
    evals = evals_of(project, run, given)
    with open_store(project) as store:
        plans = _replan(project, store, run, evals)
        for side in (run.id, run.base.run) if run.base else ():  # `resume` mends a lone run's, and keeps its claim.
            with store.runs.claim(side):
                mend_log(store, side)
    infos, labels = [each.info for each in plans], run.labels | project.settings.labels
    return replace(
        run, evals=infos, settings=recorded_settings(project), labels=labels, state="running", stopped=""
    ), plans


def trials_left(store: Store, run: Run, retry_errors: bool) -> dict[str, int]:
    left = Counter({info.name: info.trials for info in run.evals})
    for place, brief in store.trials.iter_summaries(run.id):
        left[run.evals[place.eval].name] -= _is_done(brief, retry_errors)
    return dict(+left)


def remaining_job(store: Store, planned: EvalPlan, job: Job, retry_errors: bool) -> Job | None:
    """What is left to do of a job, if anything."""
    brief = store.trials.get_summary(job.id)
    if brief is None:
        return job
    if _is_done(brief, retry_errors) or not (earlier := store.trials.get(job.id)):
        return None
    only_scorer = earlier.trial.ended == "returned" and not earlier.trial.error
    # A scorer must not see a mask where the function gave a secret.
    again = not only_scorer or planned.resolved.find_live_state_use() is not None or _has_masked_field(earlier.trial)
    return replace(job, previous=earlier.trial, rerun=again, manual=() if again else earlier.manual_grades)


def _has_masked_field(trial: Trial) -> bool:
    return any(MASK in str(getattr(trial, name)) for name in SCORED_FIELDS)


def _is_done(brief: TrialSummary, retry_errors: bool) -> bool:
    return brief.status != "cancelled" and not (retry_errors and brief.status == "errored")


def _replan(project: Project, store: Store, run: Run, evals: list[Eval]) -> list[EvalPlan]:
    selection, only = replace(run.selection, keyword=None), None
    if selection.failed:
        only = {info.name: FailedCases(_ids_in(store, info.dataset), info.variants) for info in run.evals}
        selection = Selection(set=selection.set, matrix=selection.matrix)
    plans = plan_evals(project, evals, selection, lambda _: None, only)
    today = {each.info.name: store.secrets.masked(each.info) for each in plans}
    changes = [change for info in run.evals for change in _differences(info, today.get(info.name))]
    models = store.secrets.masked(recorded_settings(project).get("models", {}))
    changes += [
        f'the model "{name}"'
        for name, alias in run.settings.get("models", {}).items()
        if _is_another_model(alias, models.get(name, {}))
    ]
    _refuse(run, changes)
    return plans


def _is_another_model(then: dict[str, Any], now: dict[str, Any]) -> bool:
    """A header may choose the model. One that was missing may be added, as that can be why the run stopped."""
    if any(then.get(key) != now.get(key) for key in ("model", "options")):
        return True
    return not _routing_of(then).items() <= _routing_of(now).items()


def _routing_of(alias: dict[str, Any]) -> dict[str, str]:
    return headers_in_key({name.lower(): value for name, value in alias.get("headers", {}).items()}, "")


def _ids_in(store: Store, dataset: str) -> DiskBackedDict:
    ids = DiskBackedDict()
    for id, _ in store.cases.digests(dataset):
        ids.add(id)
    return ids


def _differences(then: EvalInfo, now: EvalInfo | None) -> Iterator[str]:
    changed = {what for name, what in _MUST_MATCH.items() if now and getattr(then, name) != getattr(now, name)}
    if now is None or changed:
        yield f'eval "{then.name}" ({", ".join(sorted(changed)) or "its cases"})'


def _masked_flags(run: Run) -> list[str]:
    """The rest of the run would get the mask itself for a value."""
    flags = asdict(run.selection) | {name: run.settings.get(name) for name in run.settings.get("given", [])}
    return [name for name, value in flags.items() if name != "labels" and MASK in str(value)]


def _changed_files(project: Project, run: Run) -> list[str]:
    root = project.config.root
    files = {file for file, before in run.sources.items() if file_digest(root / file) != before}
    files.update(changed_since(root, run.git) if run.git else ())
    return [quote_names(sorted(files))] if files else []


def _refuse(run: Run, changes: list[str]) -> None:
    if changes:
        raise UsageError(
            f"run {run.id} cannot be resumed, as it would mix results from before and after a change to "
            f"{' and '.join(changes)}. Undo the change, or start a new run."
        )
