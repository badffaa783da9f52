"""The pool's side of one worker: sends it jobs, answers its calls to the host, and notices when it dies or hangs."""

import asyncio
from collections.abc import Callable
from time import monotonic
from typing import Any

import msgspec
from msgspec.structs import replace

from trialkit.records.trials import Job, pack_trial, unpack_result
from trialkit.runner.executor import ExecutorContext, Outcome, ShutdownReport
from trialkit.runner.host_proxy import host_method_types
from trialkit.runner.links import LinkFactory
from trialkit.runner.messages import (
    ActivityChanged,
    Broken,
    CleanupStatus,
    FromWorker,
    HostCall,
    HostReply,
    JobDone,
    RunJob,
    StepStarted,
    Stop,
    Stopped,
)

GRACE_SECONDS = 1.5
"""A worker counts as hung once it has been silent for this much longer than it is allowed to be."""
SHUTDOWN_TIMEOUT_SECONDS = 10.0
"""How long a worker may take to stop, apart from the teardown of its shared fixtures."""


class WorkerLost(Exception):
    """A job's worker died or hung."""

    def __init__(self, cause_of_death: str | None, step: StepStarted | None, job_is_to_blame: bool) -> None:
        self.cause_of_death = cause_of_death
        """None if the worker hung."""
        self.step = step
        """The step that the job was in."""
        self.job_is_to_blame = job_is_to_blame
        """True if no other job could have caused it."""


class NodeLost(Exception):
    """A job's machine was lost, which is no trial's fault."""


class WorkerUnusable(Exception):
    """The worker cannot run any trial, and a replacement would do no better."""


class SupervisedWorker:
    """One worker, as its pool sees it. All of its methods run on the coordinator's event loop."""

    def __init__(self, context: ExecutorContext, connect: LinkFactory) -> None:
        self._context = context
        self._loop = asyncio.get_running_loop()
        self.jobs: dict[str, asyncio.Future[Outcome]] = {}
        """The jobs in progress, by trial id."""
        self.exclusive = False
        """Whether its current job must be its only job."""
        self.retired = False
        """Whether it has stopped taking jobs."""
        self.stopped: asyncio.Future[ShutdownReport] = self._loop.create_future()

        self._current_steps: dict[str, StepStarted] = {}
        self._host_calls: set[asyncio.Task[None]] = set()
        self._last_message_at: float | None = None
        self._latest_job_timeout = 0.0
        self._failed_last_check = False
        self._stopping = False
        self._cleaning_up = False
        self.link = connect(context, self._receive)

    def submit(self, job: Job) -> asyncio.Future[Outcome]:
        """Send the worker a job. The future may raise `WorkerLost`, `NodeLost` or `WorkerUnusable`."""
        future: asyncio.Future[Outcome] = asyncio.Future(loop=self._loop)
        self.jobs[job.id] = future
        self._latest_job_timeout = self._context.evals[job.eval].timeout
        if job.previous:
            job = replace(job, previous=pack_trial(job.previous))
        self.link.send(RunJob(job))
        return future

    def stop(self) -> None:
        """Ask the worker to clean up and exit."""
        self.retired = True
        self._stopping = True
        self.link.send(Stop())

    def kill(self, make_error: Callable[[str], BaseException], report: ShutdownReport | None = None) -> None:
        """End the worker at once. Each unfinished job raises `make_error(trial_id)`. It is safe to call this again."""
        self.retired = True
        self.link.kill()
        for trial_id, future in self.jobs.items():
            if not future.done():
                future.set_exception(make_error(trial_id))
        self.jobs.clear()
        for task in self._host_calls:
            task.cancel()
        if not self.stopped.done():
            self.stopped.set_result(report or ShutdownReport())

    def check_health(self) -> None:
        """Kill the worker if it has died or hangs.

        A worker enforces its steps' timeouts itself. This catches what it cannot: a crash, or a blocked event loop.
        """
        cause_of_death = self.link.cause_of_death()
        if self.link.is_unreachable:
            if cause_of_death:
                self.kill(lambda _trial_id: NodeLost(cause_of_death))
            return

        # It must fail two checks in a row, so that any messages that are on their way are read first.
        failed_previous_check = self._failed_last_check
        self._failed_last_check = bool(cause_of_death) or self._has_been_silent_too_long()
        if failed_previous_check and self._failed_last_check:
            self._handle_loss(cause_of_death)

    def _has_been_silent_too_long(self) -> bool:
        allowed = self._allowed_silence()
        if not allowed or self._last_message_at is None:  # Importing the evals may take any time.
            return False
        return monotonic() - self._last_message_at > allowed + GRACE_SECONDS

    def _allowed_silence(self) -> float:
        """Return the seconds for which the worker may be silent, or 0 if there is no limit."""
        if self._current_steps:
            timeouts = [step.timeout for step in self._current_steps.values() if step.timeout]
            return min(timeouts, default=0)
        if self.jobs:  # No step has begun, but a task that an earlier trial left behind can block the loop.
            return self._latest_job_timeout
        if self._stopping and not self._cleaning_up:
            return SHUTDOWN_TIMEOUT_SECONDS
        return 0

    def _handle_loss(self, cause_of_death: str | None) -> None:
        if self._last_message_at is None:
            reason = f"a worker died before it could run a trial: {cause_of_death}"
            self.kill(lambda _trial_id: WorkerUnusable(reason))
            return

        hung_outside_any_step = not cause_of_death and not self._current_steps
        job_is_to_blame = len(self.jobs) == 1 and not hung_outside_any_step
        report = None
        if hung_outside_any_step:
            warning = "a task or an exit handler of the app's did not end, so its worker was killed"
            report = ShutdownReport(warnings=(warning,))

        def make_error(trial_id: str) -> WorkerLost:
            return WorkerLost(cause_of_death, self._current_steps.get(trial_id), job_is_to_blame)

        self.kill(make_error, report)

    def _receive(self, message: FromWorker) -> None:
        if self.stopped.done():
            return
        self._last_message_at = monotonic()  # This is all that a heartbeat is for.
        match message:
            case JobDone():
                self._finish_job(message)
            case StepStarted() if message.trial_id in self.jobs:
                self._current_steps[message.trial_id] = message
                self._context.on_step(message.trial_id, message.name)
            case ActivityChanged() if message.trial_id in self.jobs:
                self._context.on_step(message.trial_id, message.description)
            case CleanupStatus(in_progress):
                self._cleaning_up = in_progress
            case HostCall():
                task = asyncio.create_task(self._answer_host_call(message))
                self._host_calls.add(task)
                task.add_done_callback(self._host_calls.discard)
            case Stopped(failures):
                self.kill(
                    lambda _trial_id: WorkerLost("its event loop was stopped", step=None, job_is_to_blame=False),
                    ShutdownReport(failures=tuple(failures)),
                )
            case Broken(reason):
                self.kill(lambda _trial_id: WorkerUnusable(reason))

    def _finish_job(self, message: JobDone) -> None:
        outcome = message.outcome
        if outcome.result.trial.packed_spans:
            outcome = replace(outcome, result=unpack_result(outcome.result))
        trial_id = outcome.result.trial.id
        self._current_steps.pop(trial_id, None)
        # The only way to end an abandoned thread is to replace its process.
        if message.has_abandoned_thread and self.link.is_process:
            self.retired = True
        future = self.jobs.pop(trial_id)
        if not future.done():
            future.set_result(outcome)

    async def _answer_host_call(self, call: HostCall) -> None:
        arguments: Any = call.arguments
        if self.link.is_process:  # They arrived as plain JSON.
            argument_types, _ = host_method_types(call.method)
            arguments = map(msgspec.convert, arguments, argument_types)
        try:
            method = getattr(self._context.host, call.method)
            reply = HostReply(call.id, await method(*arguments))
        except Exception as error:
            reply = HostReply(call.id, error=f"{type(error).__name__}: {error}")
        self.link.send(reply)
