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
from trialkit.records.trials import Job, Trial
from trialkit.runner.coordinator import Jobs
from trialkit.runs.case_spool import CaseSpool
from trialkit.runs.collection import collect
from trialkit.runs.events import Listener
from trialkit.runs.foreign_trials import GradingEval, adopt_job, check_can_grade, map_cases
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
    "version",
)
"""The fields of `EvalInfo` that describe how the outputs were produced, which a rescore does not change."""


def rescore(
    project: Project,
    source: Run,
    given_evals: Sequence[Eval],
    set_options: dict[str, object],
    listeners: Sequence[Listener],
    grading_eval: GradingEval | None = None,
    verify: bool = False,
) -> Run:
    """Rescore the run `source`, and return the new run. `set_options` are the values of `--set`.

    With `verify`, a benchmark's current tests first run on the workspaces that the run kept.
    """
    if verify and grading_eval is not None:
        raise UsageError("--verify runs a benchmark's own tests, so it cannot be used with --with")
    selection = replace(source.selection, set=source.selection.set | set_options)
    loaded_evals = _load_evals(project, source, given_evals, grading_eval)
    evals = [ResolvedEval(eval, project.settings, selection) for eval in loaded_evals]
    for name in set_options:
        if not any(name in resolved.grading.axes for resolved in evals):
            raise UsageError(f"--set {name}: a rescore runs no function, so it can set only grading axes")

    with open_store(project) as store:
        plans = []
        warnings = []
        for resolved, stored_info in zip(evals, source.evals, strict=True):
            _check_scorers_need_no_live_state(resolved)
            if grading_eval is not None:
                check_can_grade(resolved, source)
                cases, case_warnings = map_cases(store, resolved, stored_info, grading_eval.field_map)
                # The cases have gained fields, so they are a new dataset.
                stored_info = replace(stored_info, dataset=cases.key)
            elif verify:
                cases = _load_current_cases(store, resolved, stored_info, source)
                case_warnings = []
                stored_info = replace(stored_info, dataset=cases.key)
            else:
                cases, case_warnings = _load_own_cases(store, resolved, stored_info, source)
            plans.append(_plan_rescore(project, resolved, stored_info, cases))
            warnings += case_warnings

        run = new_run(project, plans, selection, rescored=source.id, warnings=warnings)
        # The outputs are still those of the code that the first run ran.
        run = replace(run, git=source.git, sources=source.sources, labels=source.labels | run.labels)
        # New scores do not make up for a file that did not load, or for a failure that no trial counts.
        run = replace(run, load_errors=source.load_errors, errors_outside_trials=source.errors_outside_trials)
        if grading_eval is not None or source.rescored:
            run = replace(run, imported=source.imported)
        session = RunSession(project, store, run, plans)
        unmasker = Unmasker(store.masker, plans, project.config.root, run.sources)
        jobs = _make_scoring_jobs(store, source, run, plans, unmasker)
        if grading_eval is not None:
            jobs = ((key, adopt_job(job, plans[key.eval].info)) for key, job in jobs)
        if verify:
            jobs = ((key, replace(job, verify=_reached_its_tests(job))) for key, job in jobs)
        session.run_jobs(jobs, listeners)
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


def _load_evals(
    project: Project, source: Run, given_evals: Sequence[Eval], grading_eval: GradingEval | None
) -> list[Eval]:
    """Return the eval that grades each of the run's evals."""
    if grading_eval is not None:
        eval = grading_eval.eval
        if isinstance(eval, str):
            eval = collect(project, []).named(eval)
        return [eval] * len(source.evals)
    try:
        return reload_evals(project, source, given_evals)
    except UsageError as error:
        if not source.imported:
            raise
        raise UsageError(f"{error}\nTo grade an imported run with any eval's scorers, add --with EVAL.") from None


def _check_scorers_need_no_live_state(resolved: ResolvedEval) -> None:
    live_state_use = resolved.find_live_state_use()
    if live_state_use:
        scorer, parameter = live_state_use
        raise UsageError(
            f'{scorer} inspects "{parameter}" as the function left it, and that is not stored. Run the eval again or, '
            "to be able to rescore, return or tk.record what the scorer needs."
        )


def _load_own_cases(
    store: Store, resolved: ResolvedEval, stored_info: EvalInfo, source: Run
) -> tuple[CaseSpool, list[str]]:
    """Return the cases that the source run stored for an eval, and warnings about them."""
    cases = CaseSpool(store.cases.iter_cases(stored_info.dataset))
    checker = BindingChecker(resolved, check_eval_function=False)
    for case in cases:
        checker.check(case)
    if resolved.eval.explain_stale_outputs:
        return cases, resolved.eval.explain_stale_outputs(cases)
    changed_count = 0
    if not source.imported:  # Imported cases did not come from the eval's dataset.
        changed_count = _count_changed_cases(resolved, cases)
    if changed_count == 0:
        return cases, []
    changed = pluralize(changed_count, "case")
    return cases, [f"{resolved.eval.name}: {changed} changed since the run, and the scorers saw the old content"]


def _load_current_cases(store: Store, resolved: ResolvedEval, stored_info: EvalInfo, source: Run) -> CaseSpool:
    """Return today's version of each task that the source run stored, since today's tests will give the rewards."""
    if resolved.eval.explain_stale_outputs is None:
        raise UsageError(f"--verify runs the tests of a benchmark, and run {source.id} is not one: leave it out")
    current_cases = {case.id: case for case in read_eval_cases(resolved.eval, lambda _: None)}
    return CaseSpool(current_cases[case.id] for case in store.cases.iter_cases(stored_info.dataset))


def _reached_its_tests(job: Job) -> bool:
    """A trial that a provider or the agent's own crash ended has no finished work, and keeps its error."""
    assert job.previous
    if job.previous.ended == "errored" and job.previous.error:
        return job.previous.error.source in ("task", "sandbox")
    return True


def _plan_rescore(project: Project, resolved: ResolvedEval, stored_info: EvalInfo, cases: CaseSpool) -> EvalPlan:
    """Plan the current scorers over the cases and variants that the source run stored."""
    info = describe_eval(project, resolved, cases, stored_info.variants, stored_info.cases_digest)
    unchanged_fields = {name: getattr(stored_info, name) for name in _FIELDS_FROM_SOURCE_RUN}
    return EvalPlan(resolved, replace(info, **unchanged_fields), cases)


def _count_changed_cases(resolved: ResolvedEval, cases: CaseSpool) -> int:
    """Count the stored cases that have since been edited or removed."""
    current_digests = DiskBackedDict()
    try:
        for case in read_eval_cases(resolved.eval, lambda _: None):
            current_digests.add(case.id, case.digest)
    except UsageError:  # The dataset may be gone, and a rescore does not need it.
        return 0
    return sum(current_digests.get(case.id) != case.digest for case in cases)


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
