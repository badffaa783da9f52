"""Decides how a trial ended, from what its code returned or raised.

The distinction that matters is between "failed", where the app gave a wrong answer, and "errored", where the trial
says nothing about the app's quality: the code crashed, or a provider was down.
"""

from types import AsyncGeneratorType, GeneratorType

from msgspec.structs import replace

from trialkit.config.output_options import schema_checks
from trialkit.errors import CUT_REPLY, ErrorSource, Halted, OutsideError, Skip, Unmet, WrongAnswer
from trialkit.evals.grading import checks_from_returned_scores
from trialkit.evals.tracebacks import build_failure
from trialkit.records.failures import Failure
from trialkit.records.trials import Trial
from trialkit.runner.step_calls import StepResult, TimedOut
from trialkit.runner.trial_scope import TrialScope
from trialkit.tracing.failed_calls import find_unrecovered_failure
from trialkit.tracing.queries import Spans
from trialkit.tracing.state import Step, TrialState
from trialkit.values.jsonable import to_jsonable

_ASSERT_FAILED = "assert failed"
_TIMED_OUT = "timed out: "


def end_with_result(trial: Trial, result: StepResult, step: Step, scope: TrialScope) -> Trial:
    """End a trial with the result of the eval's function."""
    state = scope.state
    eval = scope.resolved.eval
    if state.forced_error:
        return replace(trial, ended="errored", error=state.forced_error)
    if eval.allow_failed_calls and not _is_crash(result.error, scope):
        step.external_failure = None  # The outage is part of the test, so it does not excuse a wrong answer.
    external_failure = step.external_failure

    if result.error:
        trial = end_with_error(trial, result.error, "system", scope)
        # An app that goes wrong after an outage is not to blame, so the outage is reported as the cause.
        is_already_external = trial.error is not None and trial.error.is_external
        if external_failure and trial.ended != "skipped" and not is_already_external:
            return replace(trial, ended="errored", error=external_failure)
        return trial

    if external_failure and external_failure.type == CUT_REPLY:
        return replace(trial, ended="errored", error=external_failure)
    if isinstance(result.value, Skip):
        return replace(trial, ended="skipped", reason=to_jsonable(str(result.value)))
    if isinstance(result.value, (GeneratorType, AsyncGeneratorType)):
        advice = "it returned a generator, whose code has not run. Read it to its end, and return what it gave"
        return replace(trial, ended="errored", error=Failure("system", "TypeError", advice, eval.call.where))

    checks = trial.checks
    if not any(scorer.required for scorer in eval.scorers):  # With a scorer, a returned score is an output to grade.
        checks += tuple(checks_from_returned_scores(result.value, eval.call.where))
    if eval.outputs or state.settings.outputs:
        checks += tuple(schema_checks(state.outputs, eval.outputs, state.settings.outputs))
    return replace(trial, ended="returned", output=to_jsonable(result.value), checks=checks, error=external_failure)


def _is_crash(error: BaseException | None, scope: TrialScope) -> bool:
    """Whether an exception is a crash, as opposed to one that reports a wrong answer, such as a failed assert."""
    if error is None:
        return False
    return not isinstance(error, (AssertionError, WrongAnswer, Unmet, *scope.resolved.eval.failures))


def end_with_error(trial: Trial, error: BaseException, source: ErrorSource, scope: TrialScope) -> Trial:
    """End a trial with an exception. `source` is "system" for the eval's function, or "fixture"."""
    error = _unwrap_exception_group(error)
    if isinstance(error, Skip):
        return replace(trial, ended="skipped", reason=to_jsonable(str(error)))
    if isinstance(error, Unmet):  # `tk.require` has already recorded its check.
        return replace(trial, ended="failed")
    if isinstance(error, Halted) and not scope.state.halt_reason:
        scope.state.halt_reason = str(error)
    if source == "system" and isinstance(error, TimedOut):
        return replace(trial, ended="failed", reason=f"{_TIMED_OUT}{error}")

    # An external error keeps its own source, even if the app or an SDK has wrapped it.
    if isinstance(error, OutsideError):
        source = error.source
    elif isinstance(error.__cause__, OutsideError):
        source = error.__cause__.source
    failure = build_failure(error, source)
    if failure.source != "system" or _is_crash(error, scope):
        return replace(trial, ended="errored", error=failure)

    reason = _ASSERT_FAILED if isinstance(error, AssertionError) else failure.type
    if failure.where:
        reason += f" at {failure.where}"
    return replace(trial, ended="failed", reason=f"{reason}: {failure.message}")


def was_cut_short(trial: Trial) -> bool:
    """Whether the eval's function crashed or timed out. An outage or a failed assert is neither."""
    if trial.ended == "errored":
        return trial.error is not None and trial.error.source == "system"
    return trial.ended == "failed" and trial.reason.startswith(_TIMED_OUT)


def _unwrap_exception_group(error: BaseException) -> BaseException:
    """Reduce a group of exceptions of one type to the first, so that an assert in a task group is a failure."""
    while isinstance(error, BaseExceptionGroup):
        types = {type(inner) for inner in error.exceptions}
        if len(types) > 1:
            break
        error = error.exceptions[0]
    return error


def find_failed_call(trial: Trial, state: TrialState) -> Failure | None:
    """Find a failed model call in the function's last attempt. Calls by scorers and shared fixtures are left out."""
    all_spans = state.spans.copy().values()
    if all(span.error is None and span.duration is not None for span in all_spans):
        return None
    spans = Spans(all_spans)
    scorer_span_ids = {span.id for span in spans.where(kind="scorer").descendants()}
    own_spans = []
    for span in spans:
        if span.attempt != state.attempt or span.purpose == "setup" or span.id in scorer_span_ids:
            continue
        # An unfinished call counts as failed only if the function returned an output, which may be a fallback for the
        # missing reply. Otherwise the call is taken for background work.
        if span.duration is None and trial.output is None:
            continue
        own_spans.append(span)
    return find_unrecovered_failure(own_spans)


def end_with_failed_call(trial: Trial, failure: Failure, scope: TrialScope) -> Trial:
    """Mark a trial as errored because the app ignored a failed model call. Returns the same trial if it is exempt.

    What an app produces without the model's answer, such as an apology, says nothing about the model or the prompt.
    """
    eval = scope.resolved.eval
    if eval.allow_failed_calls or eval.handles_failed_calls:
        return trial
    # Only a trial that returned, or failed an assert or a `tk.require` (which sets no reason), becomes an error.
    # A timeout, or an exception that the eval lists in `failures`, stays a failure.
    failed_an_assert = trial.ended == "failed" and (not trial.reason or trial.reason.startswith(_ASSERT_FAILED))
    if trial.ended != "returned" and not failed_an_assert:
        return trial
    advice = "The app carried on without an answer. If that is what this eval tests, set allow_failed_calls=True"
    message = f"{failure.message.rstrip('.')}. {advice}"
    return replace(trial, ended="errored", error=replace(failure, message=message))
