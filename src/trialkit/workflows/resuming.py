"""Carries on with a run that did not finish."""

from collections import Counter
from collections.abc import Iterator, Sequence

from msgspec.structs import replace

from trialkit.core.errors import UsageError, listing
from trialkit.core.runs import EvalInfo, Run, Selection
from trialkit.evals.definition import Eval
from trialkit.project.git import changed_since, file_digest
from trialkit.runner.coordinator import Jobs
from trialkit.store.database import Store
from trialkit.workflows.collection import collect
from trialkit.workflows.events import Listener
from trialkit.workflows.planning import Only, Planned, plan
from trialkit.workflows.project import Project
from trialkit.workflows.session import Session, all_jobs, open_store, recorded_settings

_MUST_MATCH = {
    "digest": "its function",
    "cases_digest": "its cases",
    "dataset": "its cases",
    "variants": "its variants",
}
_MUST_MATCH |= {
    "values": "its axes' values",
    "repeats": "its repeats",
    "timeout": "its timeout",
    "grading": "its grading",
}
_MUST_MATCH |= {"sandbox": "its sandbox"}


def evals_of(project: Project, run: Run, given: Sequence[Eval]) -> list[Eval]:
    """Today's evals that bear the names of a run's, in the run's order."""
    wanted = [info for info in run.evals if info.name not in {each.name for each in given}]
    files = [project.config.root / info.file for info in wanted]
    moved = not all(file.is_file() for file in files)
    found = collect(project, [] if moved else [str(file) for file in files], () if wanted else given)
    both = found._replace(evals=[*found.evals, *given])
    return [both.named(info.name) for info in run.evals]


def resume(project: Project, run: Run, given: Sequence[Eval], retry_errors: bool, listeners: Sequence[Listener]) -> Run:
    if run.state == "running":
        raise UsageError(f"run {run.id} is still going in another process")
    if run.rescored:
        raise UsageError(f"run {run.id} is a rescore. Start it again: trialkit rescore {run.rescored}")
    _refuse(run, _changed_files(project, run))
    evals = evals_of(project, run, given)
    with open_store(project) as store:
        plans = _replan(project, store, run, evals)
        again = {"cancelled", "errored"} if retry_errors else {"cancelled"}
        left, spent = Counter({info.name: info.trials for info in run.evals}), 0.0
        for place, brief in store.trials.briefs(run.id):
            left[run.evals[place.eval].name] -= brief.status not in again
            spent += sum(spend.cost.usd or 0 for spend in brief.spend.values())
        run = replace(
            run,
            evals=[each.info for each in plans],
            settings=recorded_settings(project),
            labels=run.labels | project.settings.labels,
            state="running",
            stopped="",
        )
        session = Session(project, store, run, plans)
        session.conduct(_jobs(store, run, plans, again), listeners, dict(+left), spent)
        return session.run


def _replan(project: Project, store: Store, run: Run, evals: list[Eval]) -> list[Planned]:
    selection, only = replace(run.selection, keyword=None), None
    if selection.failed:
        only = {i.name: Only({id for id, _ in store.cases.digests(i.dataset)}, i.variants) for i in run.evals}
        selection = Selection(set=selection.set, matrix=selection.matrix)
    plans = plan(project, evals, selection, lambda _: None, only)
    today = {each.info.name: store.secrets.masked(each.info) for each in plans}
    changes = [change for info in run.evals for change in _differences(info, today.get(info.name))]
    models = store.secrets.masked(recorded_settings(project).get("models", {}))
    changes += [
        f'the model "{name}"'
        for name, alias in run.settings.get("models", {}).items()
        if any(alias.get(key) != models.get(name, {}).get(key) for key in ("model", "options"))
    ]
    _refuse(run, changes)
    return plans


def _differences(then: EvalInfo, now: EvalInfo | None) -> Iterator[str]:
    changed = {what for name, what in _MUST_MATCH.items() if now and getattr(then, name) != getattr(now, name)}
    if now is None or changed:
        yield f'eval "{then.name}" ({", ".join(sorted(changed)) or "its cases"})'


def _changed_files(project: Project, run: Run) -> list[str]:
    root = project.config.root
    files = {file for file, before in run.sources.items() if file_digest(root / file) != before}
    files.update(changed_since(root, run.git) if run.git else ())
    return [listing(sorted(files))] if files else []


def _refuse(run: Run, changes: list[str]) -> None:
    if changes:
        raise UsageError(
            f"run {run.id} cannot be resumed, as it would mix results from before and after a change to "
            f"{' and '.join(changes)}. Undo the change, or start a new run."
        )


def _jobs(store: Store, run: Run, plans: Sequence[Planned], again: set[str]) -> Jobs:
    for place, job in all_jobs(run.id, plans):
        brief = store.trials.brief(job.id)
        if brief is None:
            yield place, job
        elif brief.status in again and (earlier := store.trials.get(job.id)):
            only_scorer = earlier.trial.ended == "returned" and not earlier.trial.error
            rerun = not only_scorer or plans[place.eval].wired.live_state() is not None
            yield place, replace(job, earlier=earlier.trial, again=rerun)
