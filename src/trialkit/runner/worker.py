"""A worker: an event loop that runs the jobs that it is sent, on a thread or in a process of its own."""

import asyncio
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from typing import cast

from msgspec.structs import replace

from trialkit.evals.resolved import ResolvedEval
from trialkit.masking.secrets import secrets_in_variable
from trialkit.records.trials import Job, pack_result, unpack_trial
from trialkit.runner.activity import describe_activity
from trialkit.runner.executor import WorkerSetup
from trialkit.runner.host_proxy import HostProxy
from trialkit.runner.messages import (
    ActivityChanged,
    Broken,
    CleanupStatus,
    FromWorker,
    Heartbeat,
    HostReply,
    JobDone,
    RunJob,
    StepStarted,
    Stopped,
    ToWorker,
)
from trialkit.runner.runtime import Runtime
from trialkit.runner.trial import run_trial
from trialkit.system.environment import copy_environment
from trialkit.tracing.environment import watch_environment
from trialkit.tracing.host import Host
from trialkit.tracing.state import Step

_HEARTBEAT_INTERVAL_SECONDS = 0.25
_TASK_CANCELLATION_SECONDS = 0.25


class Worker:
    """Runs jobs until it is told to stop. Both `send` and `deliver` may be called from any thread."""

    def __init__(
        self,
        setup: WorkerSetup,
        evals: Mapping[str, ResolvedEval],
        send: Callable[[FromWorker], None],
        in_own_process: bool,
    ) -> None:
        self._setup = setup
        self._evals = evals
        self._send = send
        self._in_own_process = in_own_process
        self._host = HostProxy(send, uses_json=in_own_process)
        self._ready = threading.Event()
        """Set once `_runtime` and `_stop_requested` exist. They can be created only on the worker's loop."""
        self._killed = False
        self._api_key_variables = {alias.key_env for alias in setup.settings.models.values()}

        # A process may die in its next step, so it must report the step first, and reporters want every step too.
        # Otherwise the link polls for steps, which saves a message for each of the many that end quickly.
        self._reports_every_step = in_own_process or bool(setup.settings.reporters)
        self._unreported_steps: dict[str, tuple[str, float]] = {}
        """The name and the timeout of each trial's latest step, by trial id."""
        self._activities: dict[Step, str] = {}
        """What each running step was doing at the last heartbeat."""

    def serve(self) -> None:
        """Run the worker's event loop on this thread, until the worker is told to stop."""
        loop = asyncio.new_event_loop()
        asyncio.set_event_loop(loop)
        main = loop.create_task(self._serve())
        with watch_environment(self._report_secrets):
            while not main.done():
                with suppress(SystemExit, KeyboardInterrupt):  # A trial's own task may raise these through the loop.
                    loop.run_until_complete(main)
        loop.close()
        self._send(Stopped(main.result()))

    def deliver(self, message: ToWorker) -> None:
        """Handle a message from the pool. This blocks until `serve` has started."""
        if not self._ready.is_set():  # Unlike `wait`, this takes no lock.
            self._ready.wait()
        if isinstance(message, RunJob):
            is_async = self._evals[message.job.eval].eval.call.is_async
            self._runtime.scheduler.start(self._run_job(message.job), on_loop=is_async)
        elif isinstance(message, HostReply):
            self._host.deliver(message)
        else:
            with suppress(RuntimeError):  # The loop has closed.
                self._runtime.loop.call_soon_threadsafe(self._stop_requested.set)

    def kill(self) -> None:
        """A thread cannot really be killed. After this it begins no more steps, and stops if its loop still runs."""
        self._killed = True
        if self._ready.is_set():
            self._runtime.scheduler.killed = True

    def pop_unreported_steps(self) -> Iterator[StepStarted]:
        """Yield the latest step of each unfinished trial that has begun one since the last call."""
        while True:
            try:
                trial_id, (name, timeout) = self._unreported_steps.popitem()
            except KeyError:
                return
            yield StepStarted(trial_id, name, timeout)

    async def _serve(self) -> list[str]:
        """Send heartbeats until it is time to stop. Returns what failed outside any trial."""
        self._runtime = Runtime(self._setup, self._evals, cast(Host, self._host), self._on_step)
        self._stop_requested = asyncio.Event()
        # This is sent before any job can begin. A worker that dies before its first message counts as unusable.
        self._send(Heartbeat())
        if self._in_own_process:
            self._report_secrets_set_on_import()
        self._ready.set()

        while not (self._stop_requested.is_set() or self._killed):
            try:
                await asyncio.wait_for(self._stop_requested.wait(), _HEARTBEAT_INTERVAL_SECONDS)
            except TimeoutError:
                # A trial that is stuck between steps has no timeout. Without heartbeats, the pool kills us.
                if not self._runtime.scheduler.has_stuck_trial():
                    self._send(Heartbeat())
                    self._report_activities()

        self._send(CleanupStatus(in_progress=True))
        failures = await self._runtime.close()
        self._send(CleanupStatus(in_progress=False))
        await _cancel_other_tasks()
        await asyncio.get_running_loop().shutdown_asyncgens()
        return failures

    async def _run_job(self, job: Job) -> None:
        try:
            if job.previous:
                job = replace(job, previous=unpack_trial(job.previous))
            outcome = await run_trial(self._runtime, job)
            if outcome.result.trial.spans:
                outcome = replace(outcome, result=pack_result(outcome.result))
            self._unreported_steps.pop(job.id, None)
            self._send(JobDone(outcome, self._runtime.has_abandoned_thread))
        except GeneratorExit:  # The scheduler is closing this coroutine.
            raise
        except BaseException:  # The user's errors are all in the outcome, so this is a bug in trialkit.
            self._send(Broken(f"trialkit failed while running a trial:\n{traceback.format_exc()}"))

    def _on_step(self, trial_id: str, name: str, timeout: float) -> None:
        if self._reports_every_step:
            self._send(StepStarted(trial_id, name, timeout))
        else:
            self._unreported_steps[trial_id] = name, timeout

    def _report_activities(self) -> None:
        """Sampling at each heartbeat costs a trial nothing, however many quick tools it calls."""
        # A step that is not reported yet waits for the next heartbeat, or its name would replace its activity.
        steps = self._runtime.scheduler.running_steps()
        steps = [step for step in steps if step.trial_state.job.id not in self._unreported_steps]
        activities = {step: describe_activity(step) for step in steps}
        for step, activity in activities.items():
            if activity != self._activities.get(step, step.name):
                self._send(ActivityChanged(step.trial_state.job.id, activity))
        self._activities = activities

    def _report_secrets_set_on_import(self) -> None:
        """Importing the evals in this process may have set variables that the coordinator does not have."""
        for name, value in copy_environment().items():
            if self._setup.env.get(name) != value:
                self._report_secrets(name, value)

    def _report_secrets(self, name: str, value: str) -> None:
        """Tell the store to mask whatever is secret in an environment variable."""
        found = secrets_in_variable(name, value, name in self._api_key_variables)
        # Bytes that are not valid text become surrogates, which cannot be sent as JSON.
        secrets = [secret for secret in found if secret.isascii() or secret.isprintable()]
        if secrets:
            self._host.send_call("add_secrets", secrets)


async def _cancel_other_tasks() -> None:
    """Cancel the tasks that trials have left running, and give them a moment to clean up."""
    tasks = asyncio.all_tasks() - {asyncio.current_task()}
    for task in tasks:
        task.cancel()
    if tasks:
        await asyncio.wait(tasks, timeout=_TASK_CANCELLATION_SECONDS)
