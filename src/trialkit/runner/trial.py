"""Runs one trial: sets up fixtures, calls the eval's function, scores the output and cleans up."""

from contextlib import ExitStack
from contextvars import Context
from functools import partial

from msgspec.structs import replace

from trialkit.config.output_options import apply_output_options
from trialkit.errors import IncompleteReply
from trialkit.evals.parameters import UserFunction
from trialkit.records.failures import Failure
from trialkit.records.trials import GradedTrial, Job, Trial
from trialkit.runner.executor import Outcome
from trialkit.runner.fixtures import FixtureFailed
from trialkit.runner.runtime import Runtime
from trialkit.runner.scoring import score_partial_transcript, score_trial
from trialkit.runner.step_calls import StepCall
from trialkit.runner.trial_endings import (
    end_with_error,
    end_with_failed_call,
    end_with_result,
    find_failed_call,
    was_cut_short,
)
from trialkit.runner.trial_scope import TrialScope
from trialkit.tracing.isolation import isolated
from trialkit.tracing.manual_calls import count_manual_calls
from trialkit.tracing.state import Step, TrialState, unpriced_calls
from trialkit.values.jsonable import to_jsonable


async def run_trial(runtime: Runtime, job: Job) -> Outcome:
    """Run a job. This coroutine is driven by the `StepScheduler`, so it may await only `StepCall`s."""
    state = TrialState(job, runtime.setup.settings, runtime.host, runtime.loop, job.previous)
    state.folder = runtime.setup.folder
    scope = TrialScope(runtime, state)
    state.output_options = scope.resolved.eval.outputs
    started = state.now()

    if job.previous and job.verify:
        trial = await _verify_again(scope, job.previous)
    elif job.previous and not job.rerun:
        trial = job.previous  # A stored trial is only being scored.
    else:
        trial = await _call_with_retries(scope)
    if state.spans:
        await _account_for_reported_calls(state)
        failed_call = find_failed_call(trial, state)
        if failed_call:
            trial = end_with_failed_call(trial, failed_call, scope)

    if job.score and trial.ended == "returned":
        graded = await score_trial(scope, trial)
    elif job.score and was_cut_short(trial) and not state.halt_reason:
        graded = await score_partial_transcript(scope, trial)
    else:
        graded = GradedTrial(trial)
    trial = graded.trial
    grades = graded.grades

    cleanup_error, fixture_checks = await scope.clean_up(graded)
    if state.spans:  # Scorers and teardowns may have reported more calls.
        await _account_for_reported_calls(state)
    shared_failure = scope.find_shared_failure(started)
    if shared_failure:
        trial = end_with_failed_call(trial, shared_failure, scope)
        is_newly_errored = trial is not graded.trial
        if is_newly_errored:
            grades = ()  # They graded an output that was produced without the model's answer.
    if fixture_checks:
        # A stored trial already has the checks that its fixtures made the first time.
        new_checks = [check for check in fixture_checks if check not in trial.checks]
        trial = replace(trial, checks=(*trial.checks, *new_checks))
    # A teardown's error must not hide the trial's own error or failure.
    if cleanup_error and trial.ended not in ("errored", "failed"):
        trial = end_with_error(trial, cleanup_error, "fixture", scope)

    trial = _add_trace(trial, scope)
    if state.halt_reason:
        cancelled = GradedTrial(replace(trial, ended="cancelled"))
        return Outcome(cancelled, state.blobs, state.halt_reason, state.halt_is_usage_error)
    return Outcome(GradedTrial(trial, grades), state.blobs)


async def _verify_again(scope: TrialScope, previous: Trial) -> Trial:
    """The trial gets a new output. It keeps its trace and its times, because the agent does not run again."""
    trial = await _call_function(scope)
    if trial.ended == previous.ended == "returned" and previous.error:
        trial = replace(trial, error=previous.error)  # An outage that cut the work short still excuses a failure.
    return replace(trial, started=previous.started, duration=previous.duration, retried_errors=previous.retried_errors)


async def _call_with_retries(scope: TrialScope) -> Trial:
    state = scope.state
    errors: list[Failure] = []
    # A resumed trial keeps the errors of its earlier attempts.
    previous = state.job.previous
    if previous is not None:
        errors.extend(previous.retried_errors)
        if previous.error is not None:
            errors.append(previous.error)
        state.start_next_attempt()

    trial = await _call_function(scope)
    retries_left = state.settings.retries
    while trial.error and retries_left > 0 and _should_retry(trial, state):
        retries_left -= 1
        errors.append(trial.error)
        await scope.clean_up()
        state.start_next_attempt()
        trial = await _call_function(scope)

    if errors:
        return replace(trial, retried_errors=tuple(errors))
    return trial


def _should_retry(trial: Trial, state: TrialState) -> bool:
    """Only external errors, such as a provider's outage, are retried. Retrying the app's own would hide its bugs."""
    if state.halt_reason or state.forced_error:
        return False
    if trial.ended != "errored" or trial.error is None:
        return False
    # Asking again until a reply fits its limit would favour short answers.
    return trial.error.is_external and trial.error.type != IncompleteReply.__name__


async def _call_function(scope: TrialScope) -> Trial:
    """Make one attempt: set up what the eval's function needs, and call it."""
    resolved = scope.resolved
    eval = resolved.eval
    state = scope.state
    trial = state.job.new_trial(state.now())
    if eval.skip:
        return replace(trial, ended="skipped", reason=to_jsonable(eval.skip))
    if resolved.unused_score:
        return replace(trial, ended="errored", error=resolved.unused_score)

    isolation = None
    try:
        arguments = await scope.resolve_arguments(eval.call)
        if resolved.runs_alone:
            isolation = await _apply_clock_and_mocks(scope)
    except FixtureFailed as failed:
        return end_with_error(trial, failed.error, "fixture", scope)
    except GeneratorExit:  # The scheduler is closing this coroutine.
        raise
    except BaseException as error:  # An annotation's validator is the user's code too, and may raise anything.
        return end_with_error(trial, error, "fixture", scope)

    step = Step(state, "function")
    function = partial(eval.call.function, **arguments)
    try:
        result = await scope.run_step(step, scope.create_context(step), function, eval.call.is_async, resolved.timeout)
    finally:
        step.closed = True
        if isolation:
            isolation.close()
    trial = replace(trial, duration=result.elapsed, checks=tuple(step.checks))
    return end_with_result(trial, result, step, scope)


async def _apply_clock_and_mocks(scope: TrialScope) -> ExitStack:
    """Apply the eval's `clock=` and `mocks=`. Closing the returned stack undoes them."""
    eval = scope.resolved.eval
    if isinstance(eval.clock, UserFunction):
        arguments = await scope.resolve_arguments(eval.clock)
        frozen_time = eval.clock.function(**arguments)
    else:
        frozen_time = eval.clock
    stack = ExitStack()
    stack.enter_context(isolated(frozen_time, eval.mocks))
    return stack


async def _account_for_reported_calls(state: TrialState) -> None:
    """Count, price and charge the model calls that were reported with `tk.span` or through OpenTelemetry."""
    count_manual_calls(state)
    if state not in unpriced_calls:
        return
    from trialkit.instrument.otel.costs import charge_reported_calls

    result = await StepCall(partial(charge_reported_calls, state), None, Context())
    if result.error:
        raise result.error


def _add_trace(trial: Trial, scope: TrialScope) -> Trial:
    """Copy what the trial has recorded into its stored form."""
    state = scope.state
    has_trace = state.spans or state.logs
    has_values = state.metrics or state.outputs or state.attachments
    if not (has_trace or has_values or state.attempt):
        return trial
    return replace(
        trial,
        attempt=state.attempt,
        metrics=dict(state.metrics),
        outputs=apply_output_options(state.outputs, scope.resolved.eval.outputs, state.settings.outputs),
        attachments=dict(state.attachments),
        spans=tuple(state.spans.values()),
        logs=tuple(state.logs),
    )
