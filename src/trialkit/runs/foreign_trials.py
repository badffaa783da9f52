"""Prepares `rescore --with EVAL`, in which an eval's scorers grade trials that something else produced."""

from typing import NamedTuple

from msgspec.structs import replace

from trialkit.errors import UsageError, quote_names
from trialkit.evals.binding import BindingChecker
from trialkit.evals.definition import Eval
from trialkit.evals.field_mapping import FieldMapper
from trialkit.evals.resolved import ResolvedEval
from trialkit.records.runs import EvalInfo, Run
from trialkit.records.trials import Job
from trialkit.runs.case_spool import CaseSpool
from trialkit.store.database import Store
from trialkit.values.text import pluralize

_MISSING_FIELD_ADVICE = (
    "Give the parameter a field with --map NAME=FIELD. If the run has nothing for it, such as an expected answer, "
    "give it a default of None and have the scorer return tk.skip(why)."
)


class GradingEval(NamedTuple):
    """The eval whose scorers grade a run, in place of the run's own."""

    eval: Eval | str
    """The eval, or its name."""
    field_map: dict[str, str]
    """The name of a field of the run, for each of the eval's parameters that the user named."""


def check_can_grade(resolved: ResolvedEval, source: Run) -> None:
    """Raise UsageError unless the eval has scorers, and the run has what they need apart from fields."""
    eval = resolved.eval
    if len(source.evals) != 1:
        names = quote_names(info.name for info in source.evals)
        raise UsageError(f"--with grades a run of one eval, and run {source.id} has {names}")
    if not eval.scorers and not eval.manual_scores:
        raise UsageError(f"{eval.call} has no scorers, and a rescore does not run its function. Add one with .score.")

    for call in resolved.scoring_functions:
        for name in call.parameters.keys() & resolved.matrix.axes.keys():
            labels = [variant[name] for variant in resolved.variants if name in variant]
            if any(name not in variant or variant[name] not in labels for variant in source.evals[0].variants):
                raise UsageError(f'{call} asks for the axis "{name}", and run {source.id} lacks its values')


def map_cases(
    store: Store, resolved: ResolvedEval, stored_info: EvalInfo, field_map: dict[str, str]
) -> tuple[CaseSpool, list[str]]:
    """Return the stored cases with the fields that the scorers ask for, and warnings about them."""
    mapper = FieldMapper(resolved, field_map)
    stored_cases = store.cases.iter_cases(stored_info.dataset)
    cases = CaseSpool(replace(case, fields=mapper.apply(case.fields)) for case in stored_cases)
    mapper.check_given_map_was_used()

    warnings = _check_bindings(resolved, cases)
    for name, field in mapper.used_map.items():
        is_used = any(name in call.parameters for call in resolved.scoring_functions)
        if is_used and name not in field_map:
            warnings.append(f'the scorers got the field "{field}" as "{name}". To choose another, use --map.')
    return cases, warnings


def _check_bindings(resolved: ResolvedEval, cases: CaseSpool) -> list[str]:
    """Raise UsageError if no case fits the scorers, and return a warning if only some do.

    Traces differ in what they record. A few odd ones become errored trials, and do not keep the rest from being graded.
    """
    checker = BindingChecker(resolved, check_eval_function=False)
    misfit_count = 0
    first_problem = ""
    for case in cases:
        try:
            checker.check(case)
        except UsageError as error:
            misfit_count += 1
            first_problem = first_problem or str(error)
    if misfit_count == len(cases):
        raise UsageError(f"{first_problem}\n{_MISSING_FIELD_ADVICE}")
    if misfit_count:
        return [f"{pluralize(misfit_count, 'case')} cannot be graded. The first: {first_problem}"]
    return []


def adopt_job(job: Job, info: EvalInfo) -> Job:
    """Return a scoring job whose stored trial belongs to the eval that now grades it.

    Grades that people gave, such as users' feedback, answered other questions than this eval's scorers do. They stay
    beside the new scores, but neither decide a status nor override a score.
    """
    assert job.previous is not None
    score_names = {scorer.name for scorer in info.scorers}
    manual = tuple(replace(grade, required=False) for grade in job.manual if grade.name not in score_names)
    return replace(job, previous=replace(job.previous, eval=info.name), manual=manual)
