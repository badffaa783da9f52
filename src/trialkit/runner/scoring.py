"""Runs an eval's scorers on a trial's stored output."""

from collections.abc import Mapping
from functools import partial

from msgspec.structs import replace

from trialkit.errors import CUT_REPLY, UNREAD_CALL, Halted, OutsideError, Skip, Unmet
from trialkit.evals.definition import Scorer
from trialkit.evals.grading import BadScore, grades_from
from trialkit.evals.tracebacks import failure_of
from trialkit.masking.reversible import MASKED_SECRET, why_masked
from trialkit.records.cases import Variant
from trialkit.records.failures import Failure
from trialkit.records.scores import Grade, Score
from trialkit.records.spans import Span
from trialkit.records.trials import GradedTrial, Trial
from trialkit.runner.fixtures import FixtureFailed
from trialkit.runner.step_calls import StepResult
from trialkit.runner.trial_scope import TrialScope
from trialkit.tracing.failed_calls import unrecovered_failure
from trialkit.tracing.state import CURRENT_PURPOSE, PARENT_SPAN, Step

_FINAL = {"CacheMiss", MASKED_SECRET, UNREAD_CALL, BadScore.__name__, "NoVerdict", "UnusedScore"}
"""Errors that another try would not mend. A judge has already been asked twice."""


async def score(scene: TrialScope, trial: Trial) -> GradedTrial:
    grades: list[Grade] = []
    tries: list[Failure] = []
    scene.view.duration = trial.duration
    if scene.resolved.sandbox and scene.resolved.gradings:
        await scene.begin_scoring()
    for scorer, cell in scene.resolved.gradings:
        scene.view.scores = _visible(grades, cell) if grades else {}
        for retries_left in range(scene.running.settings.retries, -1, -1):
            given = await _run(scene, scorer, cell, trial, grades)
            error = given[0].error
            if not (retries_left and error and error.type not in _FINAL) or scene.running.halted:
                break
            tries.append(error)
        grades += given
    for due in scene.resolved.eval.manual_scores:
        grades.append(Grade(due.name, required=due.required, source="manual"))
    grades += scene.running.job.manual
    return GradedTrial(
        replace(trial, retried_errors=(*trial.retried_errors, *tries)) if tries else trial, tuple(grades)
    )


def _visible(grades: list[Grade], cell: Variant) -> dict[str, float]:
    """Earlier scores by measure and, those of the scorer's own grading cell, by their plain names too."""
    valued = [(grade, grade.value) for grade in grades if grade.value is not None]
    in_cell = {grade.name: value for grade, value in valued if grade.grading.items() <= cell.items()}
    return in_cell | {grade.measure: value for grade, value in valued}


async def _run(scene: TrialScope, scorer: Scorer, cell: Variant, trial: Trial, earlier: list[Grade]) -> list[Grade]:
    blank = Grade(
        scorer.name, required=scorer.required, scorer=scene.resolved.scorer_digests[scorer.name], grading=cell
    )
    if unused := scene.resolved.unused_score_by_scorer[scorer.name]:
        return [replace(blank, error=replace(unused, source="scorer"))]
    step = Step(scene.running, f"scorer {(measure := blank.measure)}", scoring=True)
    spans_before = len(scene.running.spans)
    if scene.running.job.masked and (masked := _masked_argument(scene, scorer)):
        return [replace(blank, error=Failure("scorer", MASKED_SECRET, why_masked(masked), scorer.call.where))]
    try:
        function = partial(scorer.call.function, **await scene.arguments(scorer.call, trial.output, cell))
    except FixtureFailed as failed:
        ended = StepResult(error=failed.error)
    except GeneratorExit:
        raise
    except BaseException as error:  # An annotation's validator is the user's code too.
        ended = StepResult(error=BadScore(str(error)) if isinstance(error, ValueError) else error)
    else:
        ended, called_model = await _traced(scene, step, function, scorer, measure)
        blank = replace(blank, source="judge") if called_model else blank
    if spoilt := scene.running.spoilt:
        scene.running.spoilt = None
        return [replace(blank, error=spoilt)]
    if step.fault and step.fault.type == CUT_REPLY:
        return [replace(blank, error=replace(step.fault, source="scorer"))]
    try:
        grades = grades_from(_returned(ended, step), blank, scorer.pass_at)
        for grade in grades:
            if grade.measure == "pass_rate" or (earlier and any(grade.measure == each.measure for each in earlier)):
                raise BadScore(f'"{scorer.name}" gave a score "{grade.name}", and that name is taken')
    except BaseException as error:
        if isinstance(error, Halted):
            scene.running.halted = scene.running.halted or str(error)
        failure = failure_of(error, "scorer")
        if step.fault and not isinstance(error, OutsideError):
            failure = replace(failure, message=f"{failure.message} (after {step.fault})")
        return [replace(blank, error=replace(failure, where=failure.where or scorer.call.where))]
    # A scorer that catches its judge's failure may skip, but a score would be made up.
    if len(scene.running.spans) > spans_before and any(grade.value is not None for grade in grades):
        own_spans = list(scene.running.spans.values())[spans_before:]
        if failed_call := unrecovered_failure(own_spans):
            message = f"{failed_call.message.rstrip('.')}. The scorer gave a score anyway: let it raise, or tk.skip"
            return [replace(blank, error=Failure("scorer", failed_call.type, message, scorer.call.where))]
    return grades


def _masked_argument(scene: TrialScope, scorer: Scorer) -> str | None:
    """A parameter of the scorer, or of its fixtures, that would get a mask where the live run had a secret."""
    asked = {name for call in scene.resolved.with_fixtures([scorer.call]) for name in call.parameters}
    return next((name for name in scene.running.job.masked if name in asked), None)


def _returned(ended: StepResult, step: Step) -> object:
    """A scorer's failed assert or check is a failing score, not an error."""
    if step.skips and not isinstance(ended.error, Halted | Unmet):
        given = ended.value.values() if isinstance(ended.value, Mapping) else [ended.error or ended.value]
        if not any(isinstance(each, Skip) for each in given):
            raise BadScore("tk.skip does not end a scorer, and this one went on past it. Write: return tk.skip(why)")
    for check in step.checks:
        if not check.passed:
            return Score(False, ": ".join(filter(None, [check.name, check.reason])))
    if isinstance(ended.error, AssertionError):
        return Score(False, failure_of(ended.error, "scorer").message)
    if ended.error and not isinstance(ended.error, Skip | Unmet):
        raise ended.error
    return ended.error or ended.value


async def _traced(
    scene: TrialScope, step: Step, function: partial[object], scorer: Scorer, name: str
) -> tuple[StepResult, bool]:
    """Call a scorer under a span of its own, which is kept only if something happened inside it."""
    running, context = scene.running, scene.context_for(step)
    id, start, before = next(running.span_ids), running.now(), len(running.spans)
    running.spans[id] = Span(id, name, "scorer", purpose="judge", attempt=running.attempt, start=start)
    context.run(CURRENT_PURPOSE.set, "judge")
    context.run(PARENT_SPAN.set, id)
    limit = scene.resolved.timeout if scorer.timeout is None or running.settings.pdb else scorer.timeout
    ended = await scene.step(step, function, scorer.call.is_async, limit, context)
    step.closed = True
    if len(running.spans) == before + 1:
        del running.spans[id]
        return ended, False
    running.spans[id] = replace(running.spans[id], duration=running.now() - start)
    return ended, any(span.call for span in list(running.spans.values())[before:])
