"""A worker: an event loop that runs the jobs that it is sent, on a thread or in a process of its own."""

import asyncio
import os
import threading
import traceback
from collections.abc import Awaitable, Callable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import suppress
from functools import cache
from itertools import count
from typing import Any, cast, get_type_hints

import msgspec

from trialkit.evals.resolved import ResolvedEval
from trialkit.masking.secrets import secrets_in_variable
from trialkit.records.trials import Job
from trialkit.runner.executor import WorkerSetup
from trialkit.runner.messages import (
    Answer,
    Ask,
    Beat,
    Broken,
    Cleaning,
    Done,
    FromWorker,
    Start,
    Stepped,
    Stopped,
    ToWorker,
)
from trialkit.runner.runtime import Runtime
from trialkit.runner.trial import run_trial
from trialkit.tracing.environment import watching_environment
from trialkit.tracing.host import Host

BEAT = 0.25


@cache
def host_types(method: str) -> tuple[Any, Any]:
    """The types of a host method's arguments, as a tuple, and of its result."""
    hints = get_type_hints(getattr(Host, method))
    returned = hints.pop("return")
    return list(hints.values()), returned


class HostProxy:
    """Answers come by way of whichever thread delivers messages, so a trial that blocks the loop still gets them."""

    def __init__(self, send: Callable[[FromWorker], None], encoded: bool) -> None:
        self._send = send
        self._encoded = encoded
        self._ids = count()
        self._waiting: dict[int, Future[Answer]] = {}

    def __getattr__(self, method: str) -> Callable[..., Awaitable[Any]]:
        async def ask(*arguments: Any) -> Any:
            answer = await asyncio.wrap_future(self.start(method, *arguments))
            if answer.error:
                raise RuntimeError(answer.error)
            return msgspec.convert(answer.value, host_types(method)[1]) if self._encoded else answer.value

        return ask

    def start(self, method: str, *arguments: Any) -> Future[Answer]:
        """Send a call without waiting for it. The host gets it before any message that is sent later."""
        id = next(self._ids)
        waiting = self._waiting[id] = Future()
        waiting.set_running_or_notify_cancel()
        self._send(Ask(id, method, arguments))
        return waiting

    def deliver(self, answer: Answer) -> None:
        self._waiting.pop(answer.id).set_result(answer)


class Worker:
    """`send` and `deliver` may be called from any thread. `encoded` says that messages travel as JSON."""

    def __init__(
        self, setup: WorkerSetup, evals: Mapping[str, ResolvedEval], send: Callable[[FromWorker], None], encoded: bool
    ):
        self._setup = setup
        self._evals = evals
        self._send = send
        self._host = HostProxy(send, encoded)
        self._ready = threading.Event()
        self._tells_every_step = encoded or bool(setup.settings.reporters)  # A process may die in its next step.
        self._untold: dict[str, tuple[str, float]] = {}
        self._killed = False
        self._in_own_process = encoded
        self._key_variables = {alias.key_env for alias in setup.settings.models.values()}

    def deliver(self, message: ToWorker) -> None:
        if not self._ready.is_set():
            self._ready.wait()
        if isinstance(message, Start):
            self._runtime.steps.start(self._run(message.job), self._evals[message.job.eval].eval.call.is_async)
        elif isinstance(message, Answer):
            self._host.deliver(message)
        else:
            with suppress(RuntimeError):  # The loop has closed.
                self._runtime.loop.call_soon_threadsafe(self._stop.set)

    def kill(self) -> None:
        """As far as a thread can be: it begins nothing more, and stops if its loop still turns."""
        self._killed = True
        if self._ready.is_set():
            self._runtime.steps.given_up = True

    def serve(self) -> None:
        """Run until told to stop."""
        loop = asyncio.new_event_loop()
        asyncio.set_event_loop(loop)
        main = loop.create_task(self._serve())
        with watching_environment(self._conceal):
            while not main.done():
                with suppress(SystemExit, KeyboardInterrupt):  # A trial's own task may raise these through the loop.
                    loop.run_until_complete(main)
        loop.close()
        self._send(Stopped(main.result()))

    def _conceal(self, name: str, value: str) -> None:
        """Have the store mask whatever is secret in an environment variable."""
        secrets = secrets_in_variable(name, value, name in self._key_variables)
        if secrets := [secret for secret in secrets if secret.isascii() or secret.isprintable()]:
            self._host.start("conceal", secrets)

    async def _serve(self) -> list[str]:
        self._runtime = Runtime(self._setup, self._evals, cast(Host, self._host), self._stepped)
        self._stop = asyncio.Event()
        self._send(Beat())
        if self._in_own_process:  # Importing the evals here may have set variables that the coordinator lacks.
            for name, value in os.environ.copy().items():
                if self._setup.env.get(name) != value:
                    self._conceal(name, value)
        self._ready.set()
        while not (self._stop.is_set() or self._killed):
            if not self._runtime.steps.stuck():
                self._send(Beat())
            with suppress(TimeoutError):
                await asyncio.wait_for(self._stop.wait(), BEAT)
        self._send(Cleaning(True))
        faults = await self._runtime.close()
        self._send(Cleaning(False))
        if stray := [task for task in asyncio.all_tasks() if task is not asyncio.current_task() and task.cancel()]:
            await asyncio.wait(stray, timeout=BEAT)
        await asyncio.get_running_loop().shutdown_asyncgens()
        return faults

    def _stepped(self, trial: str, name: str, limit: float) -> None:
        if self._tells_every_step:
            self._send(Stepped(trial, name, limit))
        else:
            self._untold[trial] = name, limit

    def untold_steps(self) -> Iterator[Stepped]:
        """Those begun since the last call, by trials that are still in them. Most steps are too quick to matter."""
        with suppress(KeyError):
            while True:
                trial, step = self._untold.popitem()
                yield Stepped(trial, *step)

    async def _run(self, job: Job) -> None:
        try:
            outcome = await run_trial(self._runtime, job)
            self._untold.pop(job.id, None)
            self._send(Done(outcome, self._runtime.abandoned))
        except GeneratorExit:
            raise
        except BaseException:
            self._send(Broken(f"trialkit failed while running a trial:\n{traceback.format_exc()}"))
