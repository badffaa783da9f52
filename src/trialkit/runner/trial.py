"""The life of one trial: set up, call, score, clean up."""

from contextlib import ExitStack
from contextvars import Context
from functools import partial
from types import AsyncGeneratorType, GeneratorType
from typing import TYPE_CHECKING

from msgspec.structs import replace

from trialkit.config.output_options import apply_output_options, schema_checks
from trialkit.errors import CUT_REPLY, ErrorSource, Halted, OutsideError, Skip, Unmet, WrongAnswer
from trialkit.evals.grading import checks_from_returned_scores
from trialkit.evals.parameters import UserFunction
from trialkit.evals.tracebacks import failure_of
from trialkit.records.failures import Failure
from trialkit.records.trials import GradedTrial, Job, Trial
from trialkit.runner.executor import Outcome
from trialkit.runner.fixtures import FixtureFailed
from trialkit.runner.scoring import score
from trialkit.runner.step_calls import StepCall, StepResult, TimedOut
from trialkit.runner.trial_scope import TrialScope
from trialkit.tracing.failed_calls import unrecovered_failure
from trialkit.tracing.isolation import isolated
from trialkit.tracing.manual_calls import count_manual_calls
from trialkit.tracing.queries import Spans
from trialkit.tracing.state import Step, TrialState, unsettled
from trialkit.values.jsonable import to_jsonable

if TYPE_CHECKING:
    from trialkit.runner.runtime import Runtime

_ASSERT_FAILED = "assert failed"


async def run_trial(runtime: "Runtime", job: Job) -> Outcome:
    running = TrialState(job, runtime.setup.settings, runtime.host, runtime.loop, job.previous)
    running.folder = runtime.setup.folder
    scene = TrialScope(runtime, running)
    running.output_options = scene.resolved.eval.outputs
    started = running.now()
    trial = job.previous if job.previous and not job.rerun else await _call_with_retries(scene)
    if running.spans:
        await _settle(running)
        trial = _errored_by_failed_call(trial, _failed_call(trial, running), scene)
    result = await score(scene, trial) if job.score and trial.ended == "returned" else GradedTrial(trial)
    error, checks = await scene.clean_up(result)
    if running.spans:
        await _settle(running)
    if failure := scene.shared_failure(started):
        errored = _errored_by_failed_call(result.trial, failure, scene)
        result = result if errored is result.trial else GradedTrial(errored)
    trial = result.trial
    if checks:  # A stored trial has its fixtures' already.
        trial = replace(trial, checks=(*trial.checks, *(check for check in checks if check not in trial.checks)))
    if error and trial.ended not in ("errored", "failed"):
        trial = _ended_by(error, trial, scene, "fixture")
    if running.halted:
        cancelled = GradedTrial(_with_trace(replace(trial, ended="cancelled"), scene))
        return Outcome(cancelled, running.blobs, running.halted, running.refused)
    return Outcome(GradedTrial(_with_trace(trial, scene), result.grades), running.blobs)


async def _settle(running: TrialState) -> None:
    """Count, price and charge the model calls that were reported by hand or through OpenTelemetry."""
    count_manual_calls(running)
    if running not in unsettled:
        return
    from trialkit.instrument.otel.costs import charge_reported_calls

    if error := (await StepCall(partial(charge_reported_calls, running), None, Context())).error:
        raise error


def _failed_call(trial: Trial, running: TrialState) -> Failure | None:
    """Look at the function's last attempt, without the calls of scorers and of work that trials share."""
    spans = Spans(running.spans.copy().values())
    of_scorers = {span.id for span in spans.where(kind="scorer").descendants()}
    own = [
        span
        for span in spans
        if span.attempt == running.attempt and span.purpose != "setup" and span.id not in of_scorers
    ]
    if trial.output is None:  # With no output to stand in for its reply, a call still in flight is background work.
        own = [span for span in own if span.duration is not None]
    return unrecovered_failure(own)


def _errored_by_failed_call(trial: Trial, failure: Failure | None, scene: TrialScope) -> Trial:
    """What the app gave without the model's answer, such as an apology, says nothing about the model or the prompt."""
    eval = scene.resolved.eval
    if failure is None or eval.allow_failed_calls or eval.handles_failed_calls:
        return trial
    # A timeout, or an exception that the eval lists in `failures`, stays a failure.
    failed_an_assert = trial.ended == "failed" and (not trial.reason or trial.reason.startswith(_ASSERT_FAILED))
    if trial.ended != "returned" and not failed_an_assert:
        return trial
    advice = "The app carried on without an answer. If that is what this eval tests, set allow_failed_calls=True"
    return replace(trial, ended="errored", error=replace(failure, message=f"{failure.message.rstrip('.')}. {advice}"))


async def _call_with_retries(scene: TrialScope) -> Trial:
    running, earlier = scene.running, scene.running.job.previous
    tries: list[Failure] = []
    if earlier:
        tries += [*earlier.retried_errors, *filter(None, [earlier.error])]
        running.start_next_attempt()
    for retries_left in range(running.settings.retries, -1, -1):
        trial = await _call(scene)
        if (
            not (retries_left and trial.ended == "errored" and trial.error and trial.error.is_external)
            or running.halted
            or running.spoilt
        ):
            break
        tries.append(trial.error)
        await scene.clean_up()
        running.start_next_attempt()
    return replace(trial, retried_errors=tuple(tries)) if tries else trial


async def _call(scene: TrialScope) -> Trial:
    eval, running = scene.resolved.eval, scene.running
    trial = running.job.new_trial(running.now())
    if eval.skip:
        return replace(trial, ended="skipped", reason=to_jsonable(eval.skip))
    if scene.resolved.unused_score:
        return replace(trial, ended="errored", error=scene.resolved.unused_score)
    try:
        function = partial(eval.call.function, **await scene.arguments(eval.call))
        isolation = await _isolate(scene) if scene.resolved.runs_alone else None
    except GeneratorExit:
        raise
    except BaseException as error:  # An annotation's validator is the user's code too.
        return _ended_by(error.error if isinstance(error, FixtureFailed) else error, trial, scene, "fixture")
    step = Step(running, "function")
    try:
        ended = await scene.step(step, function, eval.call.is_async, scene.resolved.timeout)
    finally:
        step.closed = True
        if isolation:
            isolation.close()
    return _concluded(replace(trial, duration=ended.elapsed, checks=tuple(step.checks)), ended, step, scene)


async def _isolate(scene: TrialScope) -> ExitStack:
    clock, stack = scene.resolved.eval.clock, ExitStack()
    moment = clock.function(**await scene.arguments(clock)) if isinstance(clock, UserFunction) else clock
    stack.enter_context(isolated(moment, scene.resolved.eval.mocks))
    return stack


def _concluded(trial: Trial, ended: StepResult, step: Step, scene: TrialScope) -> Trial:
    running, eval = scene.running, scene.resolved.eval
    if running.spoilt:
        return replace(trial, ended="errored", error=running.spoilt)
    if eval.allow_failed_calls and not _raised_unexpectedly(ended, scene):
        step.fault = None  # The outage is part of the test, so it does not excuse a wrong answer.
    if ended.error:
        trial = _ended_by(ended.error, trial, scene, "system")
        blamed = step.fault and trial.ended != "skipped" and not (trial.error and trial.error.is_external)
        return replace(trial, ended="errored", error=step.fault) if blamed else trial
    if step.fault and step.fault.type == CUT_REPLY:
        return replace(trial, ended="errored", error=step.fault)
    if isinstance(ended.value, Skip):
        return replace(trial, ended="skipped", reason=to_jsonable(str(ended.value)))
    if isinstance(ended.value, (GeneratorType, AsyncGeneratorType)):
        advice = "it returned a generator, whose code has not run. Read it to its end, and return what it gave"
        return replace(trial, ended="errored", error=Failure("system", "TypeError", advice, eval.call.where))
    checks = trial.checks
    if not any(scorer.required for scorer in eval.scorers):  # With a scorer, a returned score is an output to grade.
        checks += tuple(checks_from_returned_scores(ended.value, eval.call.where))
    if eval.outputs or running.settings.outputs:
        checks += tuple(schema_checks(running.outputs, eval.outputs, running.settings.outputs))
    return replace(trial, ended="returned", output=to_jsonable(ended.value), checks=checks, error=step.fault)


def _raised_unexpectedly(ended: StepResult, scene: TrialScope) -> bool:
    if ended.error is None or isinstance(ended.error, AssertionError | WrongAnswer | Unmet):
        return False
    return not isinstance(ended.error, scene.resolved.eval.failures)


def _ended_by(error: BaseException, trial: Trial, scene: TrialScope, source: ErrorSource) -> Trial:
    while isinstance(error, BaseExceptionGroup) and len({type(each) for each in error.exceptions}) == 1:
        error = error.exceptions[0]
    if isinstance(error, Skip):
        return replace(trial, ended="skipped", reason=to_jsonable(str(error)))
    if isinstance(error, Unmet):
        return replace(trial, ended="failed")
    if isinstance(error, Halted):
        scene.running.halted = scene.running.halted or str(error)
    cause = error if isinstance(error, OutsideError) else error.__cause__
    failure = failure_of(error, cause.source if isinstance(cause, OutsideError) else source)
    if source == "system" and isinstance(error, TimedOut):
        return replace(trial, ended="failed", reason=f"timed out: {error}")
    wrong: tuple[type[BaseException], ...] = (AssertionError, WrongAnswer, *scene.resolved.eval.failures)
    if failure.source == "system" and isinstance(error, wrong):
        what = _ASSERT_FAILED if isinstance(error, AssertionError) else failure.type
        return replace(
            trial, ended="failed", reason=f"{what}{failure.where and ' at '}{failure.where}: {failure.message}"
        )
    return replace(trial, ended="errored", error=failure)


def _with_trace(trial: Trial, scene: TrialScope) -> Trial:
    running = scene.running
    if not (
        running.attempt or running.spans or running.logs or running.metrics or running.outputs or running.attachments
    ):
        return trial
    return replace(
        trial,
        attempt=running.attempt,
        metrics=dict(running.metrics),
        outputs=apply_output_options(running.outputs, scene.resolved.eval.outputs, running.settings.outputs),
        attachments=dict(running.attachments),
        spans=tuple(running.spans.values()),
        logs=tuple(running.logs),
    )
