"""Grades a run's stored outputs with today's scorers, as a new run."""

from collections.abc import Callable, Sequence
from contextlib import suppress

from msgspec.structs import replace

from trialkit.disk.backed_dict import DiskBackedDict
from trialkit.errors import UsageError
from trialkit.evals.binding import BindingChecker
from trialkit.evals.definition import Eval
from trialkit.evals.resolved import ResolvedEval
from trialkit.masking.secrets import MASK
from trialkit.records.runs import EvalInfo, Run
from trialkit.records.spans import Span
from trialkit.records.trials import Trial
from trialkit.runner.coordinator import Jobs
from trialkit.runs.case_spool import CaseSpool
from trialkit.runs.events import Listener
from trialkit.runs.planning import EvalPlan, describe_eval, read_eval_cases
from trialkit.runs.project import Project
from trialkit.runs.resume import evals_of
from trialkit.runs.session import RunSession, all_jobs, new_run, open_store
from trialkit.runs.unmasking import Unmasker
from trialkit.store.database import Store
from trialkit.values.jsonable import digest
from trialkit.values.text import pluralize

_AS_IT_RAN = ("dataset", "case_files", "repeats", "uneven", "digest", "timeout", "sandbox", "conditions")


def rescore(
    project: Project, source: Run, given: Sequence[Eval], sets: dict[str, object], listeners: Sequence[Listener]
) -> Run:
    evals, selection = evals_of(project, source, given), replace(source.selection, set=source.selection.set | sets)
    resolved = [ResolvedEval(each, project.settings, selection) for each in evals]
    if unknown := next((name for name in sets if all(name not in each.grading.axes for each in resolved)), None):
        raise UsageError(f"--set {unknown}: a rescore runs no function, so it can set only grading axes")
    with open_store(project) as store:
        warnings: list[str] = []
        plans = [_plan(project, store, *pair, warnings.append) for pair in zip(resolved, source.evals, strict=True)]
        run = new_run(project, plans, selection, rescored=source.id, warnings=warnings)
        # The outputs are still those of the code that the first run ran.
        run = replace(run, git=source.git, sources=source.sources, labels=source.labels | run.labels)
        # New scores do not make up for a file that did not load, or for a failure that no trial counts.
        run = replace(run, broken=source.broken, faults=source.faults)
        session = RunSession(project, store, run, plans)
        unmasker = Unmasker(store.masker, plans, project.config.root, run.sources)
        session.run_jobs(_jobs(store, source, run, plans, unmasker), listeners)
        return session.run


def _plan(
    project: Project, store: Store, resolved: ResolvedEval, then: EvalInfo, warn: Callable[[str], None]
) -> EvalPlan:
    if live := resolved.find_live_state_use():
        raise UsageError(
            f'{live[0]} inspects "{live[1]}" as the function left it, and that is not stored. Run the eval again or, '
            "to be able to rescore, return or tk.record what the scorer needs."
        )
    cases, checker = CaseSpool(store.cases.iter_cases(then.dataset)), BindingChecker(resolved, running=False)
    for case in cases:
        checker.check(case)
    with suppress(UsageError):  # The cases' file may be gone, and is not needed.
        today = DiskBackedDict()
        for case in read_eval_cases(resolved.eval, lambda _: None):
            today.add(case.id, case.digest)
        if edited := sum(today.get(case.id) != case.digest for case in cases):
            warn(f"{then.name}: {pluralize(edited, 'case')} changed since the run, and the scorers saw the old content")
    info = describe_eval(project, resolved, cases, then.variants, then.cases_digest)
    return EvalPlan(resolved, replace(info, **{name: getattr(then, name) for name in _AS_IT_RAN}), cases)


def _jobs(store: Store, source: Run, run: Run, plans: Sequence[EvalPlan], unmasker: Unmasker) -> Jobs:
    for place, job in all_jobs(run.id, plans):
        stored = store.trials.get_at(source.id, place, job.repeat)
        if stored and stored.status != "cancelled":
            # Cases or variants that differ only in a secret look alike once masked, and would share an id.
            id = digest([run.id, stored.trial.id]) if MASK in f"{job.case.id}{job.variant}" else job.id
            restored, trial = unmasker.restore(job, stored.trial)
            yield place, replace(restored, id=id, previous=copy_for_regrading(trial, id), manual=stored.manual_grades)


def copy_for_regrading(trial: Trial, id: str) -> Trial:
    """A stored trial for another run to grade: without its scorers' traces, and with calls that cost it nothing."""
    scorers: set[int | None] = set()
    spans: list[Span] = []
    for span in trial.spans:
        if span.kind == "scorer" or span.parent in scorers:
            scorers.add(span.id)
        else:
            spans.append(replace(span, call=replace(span.call, cached=True)) if span.call else span)
    tries = tuple(failure for failure in trial.retried_errors if failure.source != "scorer")
    return replace(trial, id=id, spans=tuple(spans), retried_errors=tries)
