"""One worker, as its pool sees it."""

import asyncio
from collections.abc import Callable
from time import monotonic
from typing import Any

import msgspec

from trialkit.records.trials import Job
from trialkit.runner.control import Fault
from trialkit.runner.executor import ExecutorContext, Outcome
from trialkit.runner.links import Link
from trialkit.runner.messages import Answer, Ask, Broken, Cleaning, Done, FromWorker, Start, Stepped, Stop, Stopped
from trialkit.runner.worker import host_types

GRACE = 1.5  # Seconds of silence, past a step's time limit, after which a worker is taken to hang.
WINDING_UP = 10.0  # Seconds for a worker to stop, apart from the clean-up of fixtures.

Connect = Callable[[ExecutorContext, Callable[[FromWorker], None]], Link]


class Lost(Exception):
    """A job's worker died, or hung (then there is no `death`)."""

    def __init__(self, death: str | None, step: Stepped | None, sole: bool) -> None:
        self.death = death
        self.step = step
        self.sole = sole
        """No other job could have done it."""


class Stranded(Exception):
    """A job's machine was lost, which is no trial's doing."""


class Unusable(Exception):
    """No worker will be able to run a trial."""


class SupervisedWorker:
    def __init__(self, stage: ExecutorContext, connect: Connect) -> None:
        self.jobs: dict[str, asyncio.Future[Outcome]] = {}
        self.exclusive = False
        self.retired = False
        """It takes no more jobs."""
        self._loop = asyncio.get_running_loop()
        self.stopped: asyncio.Future[list[str]] = self._loop.create_future()
        self._stage = stage
        self._steps: dict[str, Stepped] = {}
        self._asks: set[asyncio.Task[None]] = set()
        self._heard: float | None = None
        self._suspected = self._stopping = self._cleaning = False
        self._timeout = 0.0
        self.link = connect(stage, self._receive)

    def start(self, job: Job) -> asyncio.Future[Outcome]:
        done = self.jobs[job.id] = asyncio.Future(loop=self._loop)
        self._timeout = self._stage.evals[job.eval].timeout
        self.link.send(Start(job))
        return done

    def stop(self) -> None:
        self.retired = self._stopping = True
        self.link.send(Stop())

    def _receive(self, message: FromWorker) -> None:
        if self.stopped.done():
            return
        self._heard = monotonic()
        match message:
            case Stepped() if message.trial in self.jobs:
                self._steps[message.trial] = message
                self._stage.on_step(message.trial, message.name)
            case Done():
                self._steps.pop(trial := message.outcome.result.trial.id, None)
                self.retired |= message.abandoned and self.link.remote
                if not (done := self.jobs.pop(trial)).done():
                    done.set_result(message.outcome)
            case Cleaning(busy):
                self._cleaning = busy
            case Ask():
                self._asks.add(task := asyncio.create_task(self._answer(message)))
                task.add_done_callback(self._asks.discard)
            case Stopped(faults):
                self.end(lambda _: Lost("its event loop was stopped", None, False), list(map(Fault, faults)))
            case Broken(reason):
                self.end(lambda _: Unusable(reason))

    async def _answer(self, ask: Ask) -> None:
        arguments: Any = ask.arguments
        if self.link.remote:
            arguments = map(msgspec.convert, arguments, host_types(ask.method)[0])
        try:
            answer = Answer(ask.id, await getattr(self._stage.host, ask.method)(*arguments))
        except Exception as error:
            answer = Answer(ask.id, error=f"{type(error).__name__}: {error}")
        self.link.send(answer)

    def watch(self) -> None:
        """End the worker if it has died or hangs. It takes two looks, so that messages on their way are read first."""
        death, limit = self.link.death(), self._limit()
        if self.link.cut_off:
            return self.end(lambda _: Stranded(death)) if death else None
        silent = bool(limit and self._heard and monotonic() - self._heard > limit + GRACE)
        suspected, self._suspected = self._suspected, bool(death or silent)
        if not (suspected and self._suspected):
            return None
        if self._heard is None:
            return self.end(lambda _: Unusable(f"a worker died before it could run a trial: {death}"))
        sole = len(self.jobs) == 1 and bool(death or self._steps)
        stuck = ["a task or an exit handler of the app's did not end, so its worker was cut off"]
        return self.end(
            lambda trial: Lost(death, self._steps.get(trial), sole), None if death or self._steps else stuck
        )

    def _limit(self) -> float:
        """For how long it may be silent. Even with no step in flight, what a trial left behind can block its loop."""
        if self._steps:
            return min((step.limit for step in self._steps.values() if step.limit), default=0)
        if self.jobs:
            return self._timeout
        return WINDING_UP if self._stopping and not self._cleaning else 0

    def end(self, error_for: Callable[[str], BaseException], warnings: list[str] | None = None) -> None:
        self.retired = True
        self.link.kill()
        for trial, done in self.jobs.items():
            if not done.done():
                done.set_exception(error_for(trial))
        self.jobs.clear()
        for task in self._asks:
            task.cancel()
        if not self.stopped.done():
            self.stopped.set_result(warnings or [])
