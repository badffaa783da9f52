"""The built-in executor: one worker on a thread of this process, or `--workers N` processes."""

import asyncio
from contextlib import ExitStack

from msgspec.structs import replace

from trialkit.instrument.install import instruments
from trialkit.records.failures import Failure
from trialkit.records.trials import GradedTrial, Job
from trialkit.runner.executor import ExecutorContext, Outcome
from trialkit.runner.links import ProcessLink
from trialkit.runner.supervised_worker import Connect, Lost, Stranded, SupervisedWorker, Unusable
from trialkit.runner.thread_link import ThreadLink

_LOOK_EVERY = 0.05
_CRASHES = 2  # A trial that kills this many workers, on its own each time, is errored.
_STRANDINGS = 10


class Pool:
    """When a worker dies or hangs, each of its jobs runs again with a worker to itself, which shows the culprit."""

    def __init__(self, stage: ExecutorContext, connect: Connect | None = None, size: int | None = None) -> None:
        settings = stage.setup.settings
        self._stage = stage
        self._size = size or settings.workers or 1
        self._connect: Connect = connect or (ProcessLink if settings.workers else ThreadLink)
        self._workers: list[SupervisedWorker] = []
        self._waiting = self._waiting_alone = 0
        self._changed = asyncio.Event()
        self._warnings: list[str] = []
        self._instruments = ExitStack()
        if self._connect is ThreadLink:
            self._instruments.enter_context(instruments(settings))
        self._watching = asyncio.create_task(self._watch())

    async def run(self, job: Job) -> Outcome:
        alone, crashes, strandings = self._stage.evals[job.eval].runs_alone, 0, 0
        while worker := self._at_once(alone) or await self._acquire(alone):
            try:
                return await worker.start(job)
            except Unusable as error:
                return Outcome(GradedTrial(job.new_trial()), halted=str(error))
            except Lost as lost:
                crashes += lost.sole
                if lost.sole and (lost.death is None or crashes == _CRASHES):
                    return Outcome(_result_of(job, lost))
                alone = True
            except Stranded as error:
                if (strandings := strandings + 1) == _STRANDINGS:
                    return Outcome(
                        GradedTrial(job.new_trial()), halted=f"a trial lost its node {_STRANDINGS} times: {error}"
                    )
            finally:
                self._release(worker)
            self._stage.host.forget(job.id)  # Or the next try would wait for what the lost one holds.
        return Outcome(GradedTrial(job.new_trial()))

    def _at_once(self, alone: bool) -> SupervisedWorker | None:
        """The usual case, at little cost: all the workers are there, and no trial needs one to itself."""
        if alone or self._waiting_alone or len(self._workers) != self._size or self._stage.stopping():
            return None
        least = self._workers[0]
        for worker in self._workers:
            if worker.retired or worker.exclusive:
                return None
            least = worker if len(worker.jobs) < len(least.jobs) else least
        return least

    async def _acquire(self, alone: bool) -> SupervisedWorker | None:
        self._waiting += 1
        self._waiting_alone += alone
        try:
            while not self._stage.stopping():
                if worker := self._free(alone):
                    worker.exclusive = alone
                    return worker
                await self._changed.wait()
            return None
        finally:
            self._waiting -= 1
            self._waiting_alone -= alone

    def _free(self, alone: bool) -> SupervisedWorker | None:
        if self._waiting_alone and not alone:
            return None
        serving = [worker for worker in self._workers if not worker.retired]
        least = min((w for w in serving if not w.exclusive), key=lambda w: len(w.jobs), default=None)
        if (least is None or least.jobs) and len(serving) < self._size:
            self._workers.append(least := SupervisedWorker(self._stage, self._connect))
        return None if alone and least and least.jobs else least

    def _release(self, worker: SupervisedWorker) -> None:
        worker.exclusive = False
        if worker.retired and not worker.jobs and not worker.stopped.done():
            worker.stop()
        if self._waiting:
            self._changed.set()
            self._changed.clear()

    async def _watch(self) -> None:
        while True:
            await asyncio.sleep(_LOOK_EVERY)
            for worker in [worker for worker in self._workers if worker.stopped.done()]:
                self._warnings += worker.stopped.result()
                self._workers.remove(worker)
            for worker in self._workers:
                worker.watch()

    async def close(self, force: bool) -> list[str]:
        workers = list(self._workers)
        try:
            if not force:
                for worker in workers:
                    worker.stop()
                await asyncio.gather(*(asyncio.shield(worker.stopped) for worker in workers))
        finally:
            self._watching.cancel()
            for worker in workers:
                worker.end(lambda _: asyncio.CancelledError())
            self._instruments.close()
            await asyncio.gather(*(worker.link.gone() for worker in workers))
        return self._warnings + [warning for worker in self._workers for warning in worker.stopped.result()]


def _result_of(job: Job, lost: Lost) -> GradedTrial:
    name, limit = (lost.step.name, lost.step.limit) if lost.step else ("function", 0)
    trial = job.previous if job.previous and not job.rerun else job.new_trial()
    if lost.death is None and name == "function":
        return GradedTrial(
            replace(trial, ended="failed", duration=limit, reason=f"timed out: no answer within {limit:g} s")
        )
    if lost.death is None:
        kind, message = "TimedOut", f"{name} gave no answer within {limit:g} s"
    else:
        kind, message = "WorkerDied", f"the {name} killed its worker {_CRASHES} times: {lost.death}"
    failure = Failure("scorer" if name.startswith("scorer") else "worker", kind, message)
    return GradedTrial(replace(trial, ended="errored", error=failure))
