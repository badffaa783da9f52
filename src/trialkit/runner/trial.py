"""The life of one trial: set up, call, score, clean up."""

from contextlib import ExitStack
from functools import partial
from types import AsyncGeneratorType, GeneratorType
from typing import TYPE_CHECKING

from msgspec.structs import replace

from trialkit.core.columns import schema_checks, styled
from trialkit.core.errors import Halted, OutsideError, Skip, Source, Unmet, WrongAnswer
from trialkit.core.failures import Failure
from trialkit.core.trials import Job, Result, Trial
from trialkit.core.values import plain
from trialkit.evals.parameters import Bound
from trialkit.evals.tracebacks import failure_of
from trialkit.runner.executor import Outcome
from trialkit.runner.fixtures import FixtureFailed
from trialkit.runner.instruments import price_joined_calls
from trialkit.runner.scene import Scene
from trialkit.runner.scoring import score
from trialkit.runner.steps import Ended, TimedOut
from trialkit.tracing.isolation import isolated
from trialkit.tracing.running import Running, Step

if TYPE_CHECKING:
    from trialkit.runner.runtime import Runtime


async def run_trial(runtime: "Runtime", job: Job) -> Outcome:
    running = Running(job, runtime.setup.settings, runtime.host, runtime.loop, job.earlier)
    running.folder = runtime.setup.folder
    scene = Scene(runtime, running)
    trial = job.earlier if job.earlier and not job.again else await _call_with_retries(scene)
    await price_joined_calls(running)
    result = await score(scene, trial) if job.score and trial.ended == "returned" else Result(trial)
    await price_joined_calls(running)
    error, checks = await scene.clean_up(passed=result.status == "passed")
    checks = [check for check in checks if check not in trial.checks]  # A stored trial has its fixtures' already.
    trial = replace(result.trial, checks=(*result.trial.checks, *checks)) if checks else result.trial
    if error and trial.ended not in ("errored", "failed"):
        trial = _ended_by(error, trial, scene, "fixture")
    if running.halted:
        cancelled = Result(_with_trace(replace(trial, ended="cancelled"), scene))
        return Outcome(cancelled, running.blobs, running.halted, running.refused)
    return Outcome(Result(_with_trace(trial, scene), result.grades), running.blobs)


async def _call_with_retries(scene: Scene) -> Trial:
    running, earlier = scene.running, scene.running.job.earlier
    tries: list[Failure] = []
    if earlier:
        tries += [*earlier.tries, *filter(None, [earlier.error])]
        running.try_again()
    for retries_left in range(running.settings.retries, -1, -1):
        trial = await _call(scene)
        if (
            not (retries_left and trial.ended == "errored" and trial.error and trial.error.outside)
            or running.halted
            or running.spoilt
        ):
            break
        tries.append(trial.error)
        await scene.clean_up(passed=True)
        running.try_again()
    return replace(trial, tries=tuple(tries)) if tries else trial


async def _call(scene: Scene) -> Trial:
    wired, eval, running = scene.wired, scene.wired.eval, scene.running
    trial = replace(running.job.blank(), started=running.now())
    if eval.skip:
        return replace(trial, ended="skipped", reason=plain(eval.skip))
    with ExitStack() as isolation:
        try:
            function = partial(eval.call.function, **await scene.arguments(eval.call))
            if eval.runs_alone:
                clock = eval.clock
                moment = clock.function(**await scene.arguments(clock)) if isinstance(clock, Bound) else clock
                isolation.enter_context(isolated(moment, eval.mocks))
        except Exception as error:
            return _ended_by(error.error if isinstance(error, FixtureFailed) else error, trial, scene, "fixture")
        step = Step(running, "function")
        ended = await scene.step(step, function, eval.call.is_async, wired.timeout)
        step.closed = True
    return _concluded(replace(trial, duration=ended.elapsed, checks=tuple(step.checks)), ended, step, scene)


def _concluded(trial: Trial, ended: Ended, step: Step, scene: Scene) -> Trial:
    running = scene.running
    if running.spoilt:
        return replace(trial, ended="errored", error=running.spoilt)
    if ended.error:
        trial = _ended_by(ended.error, trial, scene, "system")
        blamed = step.fault and trial.ended != "skipped" and not (trial.error and trial.error.outside)
        return replace(trial, ended="errored", error=step.fault) if blamed else trial
    if isinstance(ended.value, Skip):
        return replace(trial, ended="skipped", reason=plain(str(ended.value)))
    if isinstance(ended.value, GeneratorType | AsyncGeneratorType):
        advice = "it returned a generator, whose code has not run. Read it to its end, and return what it gave"
        return replace(
            trial, ended="errored", error=Failure("system", "TypeError", advice, scene.wired.eval.call.where)
        )
    checks = (*trial.checks, *schema_checks(running.outputs, scene.wired.eval.outputs, running.settings.outputs))
    return replace(trial, ended="returned", output=plain(ended.value), checks=checks, error=step.fault)


def _ended_by(error: BaseException, trial: Trial, scene: Scene, source: Source) -> Trial:
    while isinstance(error, BaseExceptionGroup) and len({type(each) for each in error.exceptions}) == 1:
        error = error.exceptions[0]
    if isinstance(error, Skip):
        return replace(trial, ended="skipped", reason=plain(str(error)))
    if isinstance(error, Unmet):
        return replace(trial, ended="failed")
    if isinstance(error, Halted):
        scene.running.halted = scene.running.halted or str(error)
    cause = error if isinstance(error, OutsideError) else error.__cause__
    failure = failure_of(error, cause.source if isinstance(cause, OutsideError) else source)
    if source == "system" and isinstance(error, TimedOut):
        return replace(trial, ended="failed", reason=f"timed out: {error}")
    wrong: tuple[type[BaseException], ...] = (AssertionError, WrongAnswer, *scene.wired.eval.failures)
    if failure.source == "system" and isinstance(error, wrong):
        what = "assert failed" if isinstance(error, AssertionError) else failure.type
        return replace(
            trial, ended="failed", reason=f"{what}{failure.where and ' at '}{failure.where}: {failure.message}"
        )
    return replace(trial, ended="errored", error=failure)


def _with_trace(trial: Trial, scene: Scene) -> Trial:
    running = scene.running
    return replace(
        trial,
        attempt=running.attempt,
        metrics=dict(running.metrics),
        outputs=styled(running.outputs, scene.wired.eval.outputs, running.settings.outputs),
        attachments=dict(running.attachments),
        spans=tuple(running.spans.values()),
        logs=tuple(running.logs),
    )
