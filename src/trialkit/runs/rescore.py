"""Grades a run's stored outputs with the current scorers, and stores the result as a new run."""

from collections.abc import Sequence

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
from trialkit.runs.resume import reload_evals
from trialkit.runs.session import RunSession, all_jobs, new_run, open_store
from trialkit.runs.unmasking import Unmasker
from trialkit.store.added_scores import list_added_scores, save_added_score
from trialkit.store.database import Store
from trialkit.values.jsonable import digest
from trialkit.values.text import pluralize

_FIELDS_FROM_SOURCE_RUN = (
    "dataset",
    "case_files",
    "repeats",
    "uneven_trial_count",
    "digest",
    "timeout",
    "sandbox",
    "conditions",
)
"""The fields of `EvalInfo` that describe how the outputs were produced, which a rescore does not change."""


def rescore(
    project: Project,
    source: Run,
    given_evals: Sequence[Eval],
    set_options: dict[str, object],
    listeners: Sequence[Listener],
) -> Run:
    """Rescore the run `source`, and return the new run. `set_options` are the values of `--set`."""
    selection = replace(source.selection, set=source.selection.set | set_options)
    evals = [ResolvedEval(eval, project.settings, selection) for eval in reload_evals(project, source, given_evals)]
    for name in set_options:
        if not any(name in resolved.grading.axes for resolved in evals):
            raise UsageError(f"--set {name}: a rescore runs no function, so it can set only grading axes")

    with open_store(project) as store:
        plans = []
        warnings = []
        for resolved, stored_info in zip(evals, source.evals, strict=True):
            plan = _plan_rescore(project, store, resolved, stored_info)
            plans.append(plan)
            changed_count = _count_changed_cases(plan)
            if changed_count:
                cases = pluralize(changed_count, "case")
                warnings.append(f"{plan.info.name}: {cases} changed since the run, and the scorers saw the old content")

        run = new_run(project, plans, selection, rescored=source.id, warnings=warnings)
        # The outputs are still those of the code that the first run ran.
        run = replace(run, git=source.git, sources=source.sources, labels=source.labels | run.labels)
        # New scores do not make up for a file that did not load, or for a failure that no trial counts.
        run = replace(run, load_errors=source.load_errors, errors_outside_trials=source.errors_outside_trials)
        session = RunSession(project, store, run, plans)
        unmasker = Unmasker(store.masker, plans, project.config.root, run.sources)
        session.run_jobs(_make_scoring_jobs(store, source, run, plans, unmasker), listeners)
        for scorer in list_added_scores(store, source.id):
            save_added_score(store, run.id, scorer)
        return session.run


def copy_for_regrading(trial: Trial, new_id: str) -> Trial:
    """Copy a stored trial for another run to grade.

    The old scorers' spans and errors are dropped. Model calls are marked as cached: the new run did not pay for them.
    """
    scorer_span_ids: set[int | None] = set()
    spans: list[Span] = []
    for span in trial.spans:
        if span.kind == "scorer" or span.parent in scorer_span_ids:
            scorer_span_ids.add(span.id)
        elif span.call:
            spans.append(replace(span, call=replace(span.call, cached=True)))
        else:
            spans.append(span)
    retried_errors = tuple(error for error in trial.retried_errors if error.source != "scorer")
    return replace(trial, id=new_id, spans=tuple(spans), retried_errors=retried_errors)


def _plan_rescore(project: Project, store: Store, resolved: ResolvedEval, stored_info: EvalInfo) -> EvalPlan:
    """Plan the current scorers over the cases and variants that the source run stored."""
    live_state_use = resolved.find_live_state_use()
    if live_state_use:
        scorer, parameter = live_state_use
        raise UsageError(
            f'{scorer} inspects "{parameter}" as the function left it, and that is not stored. Run the eval again or, '
            "to be able to rescore, return or tk.record what the scorer needs."
        )
    cases = CaseSpool(store.cases.iter_cases(stored_info.dataset))
    checker = BindingChecker(resolved, check_eval_function=False)
    for case in cases:
        checker.check(case)
    info = describe_eval(project, resolved, cases, stored_info.variants, stored_info.cases_digest)
    unchanged_fields = {name: getattr(stored_info, name) for name in _FIELDS_FROM_SOURCE_RUN}
    return EvalPlan(resolved, replace(info, **unchanged_fields), cases)


def _count_changed_cases(plan: EvalPlan) -> int:
    """Count the stored cases that have since been edited or removed."""
    current_digests = DiskBackedDict()
    try:
        for case in read_eval_cases(plan.resolved.eval, lambda _: None):
            current_digests.add(case.id, case.digest)
    except UsageError:  # The dataset may be gone, and a rescore does not need it.
        return 0
    return sum(current_digests.get(case.id) != case.digest for case in plan.cases)


def _make_scoring_jobs(store: Store, source: Run, run: Run, plans: Sequence[EvalPlan], unmasker: Unmasker) -> Jobs:
    for key, job in all_jobs(run.id, plans):
        stored = store.trials.get_at(source.id, key, job.repeat)
        if stored is None or stored.status == "cancelled":
            continue
        trial_id = job.id
        if MASK in job.case.id or MASK in str(job.variant):
            # Cases or variants that differ only in a secret look alike once masked, and would share an id.
            trial_id = digest([run.id, stored.trial.id])
        restored_job, trial = unmasker.restore(job, stored.trial)
        previous = copy_for_regrading(trial, trial_id)
        yield key, replace(restored_job, id=trial_id, previous=previous, manual=stored.manual_grades)
