"""Runs an eval's scorers on a trial's stored output."""

from collections.abc import Callable, Mapping
from functools import partial

from msgspec.structs import replace

from trialkit.errors import CUT_REPLY, UNREAD_CALL, Halted, OutsideError, Skip, Unmet
from trialkit.evals.definition import Scorer
from trialkit.evals.grading import BadScore, convert_to_grades
from trialkit.evals.tracebacks import build_failure
from trialkit.masking.reversible import MASKED_SECRET, explain_masked_parameter
from trialkit.records.cases import Variant
from trialkit.records.failures import Failure
from trialkit.records.scores import Grade, Score
from trialkit.records.spans import Span
from trialkit.records.transcripts import Transcript
from trialkit.records.trials import GradedTrial, Trial
from trialkit.runner.fixtures import FixtureFailed
from trialkit.runner.step_calls import StepResult
from trialkit.runner.trial_scope import TrialScope
from trialkit.tracing.failed_calls import find_unrecovered_failure
from trialkit.tracing.state import CURRENT_PURPOSE, PARENT_SPAN, Step, TrialState
from trialkit.values.jsonable import to_jsonable

_PERMANENT_ERRORS = {"CacheMiss", MASKED_SECRET, UNREAD_CALL, BadScore.__name__, "NoVerdict", "UnusedScore"}
"""The types of error that a retry would not fix. A judge that gave no verdict has already been asked twice."""


async def score_trial(scope: TrialScope, trial: Trial) -> GradedTrial:
    """Run each scorer in order, once for each of its variants in the grading matrix."""
    resolved = scope.resolved
    state = scope.state
    grades: list[Grade] = []
    retried_errors: list[Failure] = []
    scope.view.duration = trial.duration
    if resolved.sandbox and resolved.scorer_calls:
        await scope.begin_scoring()

    for scorer, grading in resolved.scorer_calls:
        scope.view.scores = _visible_scores(grades, grading) if grades else {}
        for retries_left in reversed(range(state.settings.retries + 1)):
            new_grades = await _run_scorer(scope, scorer, grading, trial, grades)
            error = new_grades[0].error  # A scorer that errors gives exactly one grade.
            if error is None or error.type in _PERMANENT_ERRORS:
                break
            if retries_left == 0 or state.halt_reason:
                break
            retried_errors.append(error)
        grades += new_grades

    # A manual score has no value until a person gives one.
    for manual_score in resolved.eval.manual_scores:
        grades.append(Grade(manual_score.name, required=manual_score.required, source="manual"))
    grades += state.job.manual
    if retried_errors:
        trial = replace(trial, retried_errors=(*trial.retried_errors, *retried_errors))
    return GradedTrial(trial, tuple(grades))


async def score_partial_transcript(scope: TrialScope, trial: Trial) -> GradedTrial:
    """Run the scorers that read the transcript, on what there was of it when the function crashed or timed out."""
    calls = [(scorer, grading) for scorer, grading in scope.resolved.scorer_calls if _grades_partial_transcript(scorer)]
    if not calls or scope.state.forced_error:
        return GradedTrial(trial)
    transcript = scope.view.transcript
    if not transcript.messages:
        return GradedTrial(trial)

    scope.view.duration = trial.duration
    if scope.resolved.sandbox:
        await scope.begin_scoring()
    with_transcript = replace(trial, output=to_jsonable(transcript))
    grades: list[Grade] = []
    for scorer, grading in calls:
        scope.view.scores = _visible_scores(grades, grading)
        grades += await _run_scorer(scope, scorer, grading, with_transcript, grades)
    return GradedTrial(trial, tuple(replace(grade, partial=True) for grade in grades))


def _grades_partial_transcript(scorer: Scorer) -> bool:
    """Unless it says otherwise, a scorer does if it takes a transcript as `output`, or `trial` and no output."""
    if scorer.partial is not None:
        return scorer.partial
    parameters = scorer.call.parameters
    if "output" in parameters:
        return parameters["output"].annotation is Transcript
    return "trial" in parameters


def _visible_scores(grades: list[Grade], grading: Variant) -> dict[str, float]:
    """Return `trial.scores` for a scorer: each earlier score, by its full name (its measure).

    Scores from the scorer's own variant of the grading matrix also appear under their plain names.
    """
    by_name = {}
    by_measure = {}
    for grade in grades:
        if grade.value is None:
            continue
        by_measure[grade.measure] = grade.value
        is_same_variant = grade.grading.items() <= grading.items()  # The earlier scorer may use fewer axes.
        if is_same_variant:
            by_name[grade.name] = grade.value
    return by_name | by_measure


async def _run_scorer(
    scope: TrialScope, scorer: Scorer, grading: Variant, trial: Trial, earlier_grades: list[Grade]
) -> list[Grade]:
    """Run one scorer once. Returns its grades, or a single grade with an error."""
    state = scope.state
    digest = scope.resolved.scorer_digests[scorer.name]
    template = Grade(scorer.name, required=scorer.required, scorer=digest, grading=grading)
    reason_not_to_run = _find_reason_not_to_run(scope, scorer)
    if reason_not_to_run:
        return [replace(template, error=reason_not_to_run)]

    measure = template.measure
    step = Step(state, f"scorer {measure}", scoring=True)
    span_count_before = len(state.spans)
    try:
        arguments = await scope.resolve_arguments(scorer.call, trial.output, grading)
    except FixtureFailed as failed:
        result = StepResult(error=failed.error)
    except GeneratorExit:  # The scheduler is closing this coroutine.
        raise
    except ValueError as error:  # An argument does not fit the scorer's annotation.
        result = StepResult(error=BadScore(str(error)))
    except BaseException as error:  # An annotation's validator is the user's code too, and may raise anything.
        result = StepResult(error=error)
    else:
        function = partial(scorer.call.function, **arguments)
        result, called_model = await _call_in_span(scope, step, function, scorer, measure)
        if called_model:
            template = replace(template, source="judge")

    if state.forced_error:
        forced_error = state.forced_error
        state.forced_error = None  # It belongs to this scorer, and the next may still succeed.
        return [replace(template, error=forced_error)]
    if step.external_failure and step.external_failure.type == CUT_REPLY:
        return [replace(template, error=replace(step.external_failure, source="scorer"))]
    try:
        grades = convert_to_grades(_returned_value(result, step), template, scorer.pass_at)
        _check_names_are_free(grades, earlier_grades, scorer)
    except BaseException as error:
        if isinstance(error, Halted) and not state.halt_reason:
            state.halt_reason = str(error)
        return [replace(template, error=_scorer_failure(error, step, scorer))]

    if len(state.spans) > span_count_before:
        failure = _find_ignored_failure(grades, _spans_after(state, span_count_before), scorer)
        if failure:
            return [replace(template, error=failure)]
    return grades


def _find_reason_not_to_run(scope: TrialScope, scorer: Scorer) -> Failure | None:
    """Return the reason why a scorer must not be run at all, if there is one."""
    unused_score = scope.resolved.unused_score_by_scorer[scorer.name]
    if unused_score:
        return replace(unused_score, source="scorer")
    if _has_lost_agents_sandbox(scope.state) and _needs_sandbox(scope, scorer):
        message = "an agent worked in the sandbox, and its state is not stored. Run the eval again"
        return Failure("scorer", BadScore.__name__, message, scorer.call.where)
    # The scorer, or one of its fixtures, would get a mask where the live run had a secret.
    for name in scope.state.job.masked:
        functions = scope.resolved.with_fixtures([scorer.call])
        if any(name in function.parameters for function in functions):
            return Failure("scorer", MASKED_SECRET, explain_masked_parameter(name), scorer.call.where)
    return None


def _needs_sandbox(scope: TrialScope, scorer: Scorer) -> bool:
    return any("sandbox" in function.parameters for function in scope.resolved.with_fixtures([scorer.call]))


def _has_lost_agents_sandbox(state: TrialState) -> bool:
    """Whether this is a stored trial in which an agent program used the sandbox. A new sandbox would lack its work."""
    stored = state.job.previous
    if stored is None or state.job.rerun:
        return False
    return any(span.kind == "conversation" and span.attributes.get("runtime") == "sandbox" for span in stored.spans)


async def _call_in_span(
    scope: TrialScope, step: Step, function: Callable[[], object], scorer: Scorer, span_name: str
) -> tuple[StepResult, bool]:
    """Call a scorer inside a span of its own. Returns its result, and whether it called a model."""
    state = scope.state
    span_count_before = len(state.spans)
    span_id = next(state.span_ids)
    start = state.now()
    state.spans[span_id] = Span(span_id, span_name, "scorer", purpose="judge", attempt=state.attempt, start=start)
    context = scope.create_context(step)
    context.run(CURRENT_PURPOSE.set, "judge")
    context.run(PARENT_SPAN.set, span_id)

    timeout = scorer.timeout
    if timeout is None or state.settings.pdb:  # Under `--pdb` the eval has no timeout.
        timeout = scope.resolved.timeout
    result = await scope.run_step(step, context, function, scorer.call.is_async, timeout)
    step.closed = True

    if len(state.spans) == span_count_before + 1:  # Nothing happened inside the span, so it is not worth storing.
        del state.spans[span_id]
        return result, False
    state.spans[span_id] = replace(state.spans[span_id], duration=state.now() - start)
    called_model = any(span.call for span in _spans_after(state, span_count_before))
    return result, called_model


def _spans_after(state: TrialState, count: int) -> list[Span]:
    return list(state.spans.values())[count:]


def _returned_value(result: StepResult, step: Step) -> object:
    """Return the scorer's verdict, or raise its error. A failed assert or check is a failing score, not an error."""
    if step.skips and _ignored_its_skip(result):
        raise BadScore("tk.skip does not end a scorer, and this one went on past it. Write: return tk.skip(why)")
    for check in step.checks:
        if not check.passed:
            parts = [part for part in (check.name, check.reason) if part]
            return Score(False, ": ".join(parts))
    if not result.error:
        return result.value
    if isinstance(result.error, AssertionError):
        return Score(False, build_failure(result.error, "scorer").message)
    if isinstance(result.error, Skip | Unmet):
        return result.error
    raise result.error


def _ignored_its_skip(result: StepResult) -> bool:
    """Whether a scorer that called `tk.skip` went on without returning or raising the skip."""
    if isinstance(result.error, Halted | Unmet | Skip):
        return False
    if isinstance(result.value, Mapping):
        return not any(isinstance(value, Skip) for value in result.value.values())
    return not isinstance(result.value, Skip)


def _check_names_are_free(grades: list[Grade], earlier_grades: list[Grade], scorer: Scorer) -> None:
    taken = ["pass_rate"]
    for earlier in earlier_grades:
        taken.append(earlier.measure)
    for grade in grades:
        if grade.measure in taken:
            raise BadScore(f'"{scorer.name}" gave a score "{grade.name}", and that name is taken')


def _scorer_failure(error: BaseException, step: Step, scorer: Scorer) -> Failure:
    failure = build_failure(error, "scorer")
    if step.external_failure and not isinstance(error, OutsideError):
        failure = replace(failure, message=f"{failure.message} (after {step.external_failure})")
    return replace(failure, where=failure.where or scorer.call.where)


def _find_ignored_failure(grades: list[Grade], spans: list[Span], scorer: Scorer) -> Failure | None:
    """A scorer that catches its judge's failure may skip, but any score that it gives would be made up."""
    if all(grade.value is None for grade in grades):
        return None
    failed_call = find_unrecovered_failure(spans)
    if failed_call is None:
        return None
    message = f"{failed_call.message.rstrip('.')}. The scorer gave a score anyway: let it raise, or tk.skip"
    return Failure("scorer", failed_call.type, message, scorer.call.where)
