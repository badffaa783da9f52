"""The built-in executor: one worker on a thread of this process, or `--workers N` processes."""

import asyncio
from contextlib import ExitStack

from msgspec.structs import replace

from trialkit.errors import ErrorSource
from trialkit.instrument.install import install_instrumentation
from trialkit.records.failures import Failure
from trialkit.records.trials import GradedTrial, Job
from trialkit.runner.executor import ExecutorContext, Outcome, ShutdownReport
from trialkit.runner.links import LinkFactory, ProcessLink
from trialkit.runner.supervised_worker import NodeLost, SupervisedWorker, WorkerLost, WorkerUnusable
from trialkit.runner.thread_link import ThreadLink

_HEALTH_CHECK_INTERVAL_SECONDS = 0.05
_MAX_CRASHES = 2  # A trial is errored once it has killed this many workers that were running nothing else.
_MAX_NODE_LOSSES = 10


class Pool:
    """Spreads jobs over workers, which are started as they are needed and replaced when they are lost.

    When a worker dies or hangs, any of its jobs could be the cause. So each runs again with a worker to itself, and
    only a job that then brings its worker down is blamed.
    """

    def __init__(self, context: ExecutorContext, connect: LinkFactory | None = None, size: int | None = None) -> None:
        settings = context.setup.settings
        if connect is None:
            connect = ProcessLink if settings.workers else ThreadLink
        self._context = context
        self._connect: LinkFactory = connect
        self._size = size or settings.workers or 1
        self._workers: list[SupervisedWorker] = []
        self._waiting_jobs = 0
        self._waiting_exclusive_jobs = 0
        self._worker_released = asyncio.Event()
        self._warnings: list[str] = []
        self._failures: list[str] = []
        self._instruments = ExitStack()
        if connect is ThreadLink:  # A worker in another process installs its own.
            self._instruments.enter_context(install_instrumentation(settings))
        self._health_checks = asyncio.create_task(self._check_health_forever())
        self._slots_by_eval = {
            name: asyncio.Semaphore(resolved.concurrency)
            for name, resolved in context.evals.items()
            if resolved.concurrency
        }

    async def run(self, job: Job) -> Outcome:
        slots = self._slots_by_eval.get(job.eval)
        if slots is None:
            return await self._run_on_worker(job)
        async with slots:  # A semaphore lets jobs through in the order in which they came.
            return await self._run_on_worker(job)

    async def _run_on_worker(self, job: Job) -> Outcome:
        exclusive = self._context.evals[job.eval].runs_alone
        crashes = 0
        node_losses = 0
        while True:
            worker = self._try_acquire(exclusive) or await self._wait_to_acquire(exclusive)
            if worker is None:
                return _cancelled(job)
            try:
                return await worker.submit(job)
            except WorkerUnusable as error:
                return _cancelled(job, halted=str(error))
            except WorkerLost as loss:
                if loss.job_is_to_blame:
                    crashes += 1
                    # A crash may be bad luck, so it gets another try. A hang has already used up its timeout.
                    if loss.cause_of_death is None or crashes == _MAX_CRASHES:
                        return Outcome(_blame_job(job, loss))
                exclusive = True
            except NodeLost as error:
                node_losses += 1
                if node_losses == _MAX_NODE_LOSSES:
                    return _cancelled(job, halted=f"a trial lost its node {_MAX_NODE_LOSSES} times: {error}")
            finally:
                self._release(worker)
            # The lost attempt may hold a cache entry or a rate limit's slot, which the next attempt would wait for.
            self._context.host.forget(job.id)

    async def close(self, force: bool) -> ShutdownReport:
        workers = list(self._workers)
        try:
            if not force:
                for worker in workers:
                    worker.stop()
                # The shield keeps a second Ctrl+C from cancelling the workers' own futures.
                await asyncio.gather(*(asyncio.shield(worker.stopped) for worker in workers))
        finally:
            self._health_checks.cancel()
            for worker in workers:
                worker.kill(lambda _trial_id: asyncio.CancelledError())
            self._instruments.close()
            await asyncio.gather(*(worker.link.wait_closed() for worker in workers))
        self._remove_stopped_workers()
        return ShutdownReport(tuple(self._warnings), tuple(self._failures))

    def _try_acquire(self, exclusive: bool) -> SupervisedWorker | None:
        """Choose a worker for a job. Returns None if the job must wait, or if the run is stopping."""
        if self._context.stopping():
            return None
        # Jobs that need a worker to themselves go first. Otherwise no worker might ever become empty.
        if self._waiting_exclusive_jobs and not exclusive:
            return None

        active_count = 0
        least_busy = None
        for worker in self._workers:
            if worker.retired:
                continue
            active_count += 1
            if worker.exclusive:
                continue
            if least_busy is None or len(worker.jobs) < len(least_busy.jobs):
                least_busy = worker

        if active_count < self._size and (least_busy is None or least_busy.jobs):
            least_busy = SupervisedWorker(self._context, self._connect)
            self._workers.append(least_busy)
        if least_busy is None or (exclusive and least_busy.jobs):
            return None
        least_busy.exclusive = exclusive
        return least_busy

    async def _wait_to_acquire(self, exclusive: bool) -> SupervisedWorker | None:
        """Wait until a worker can take a job. Returns None if the run stops first."""
        self._waiting_jobs += 1
        if exclusive:
            self._waiting_exclusive_jobs += 1
        try:
            while not self._context.stopping():
                worker = self._try_acquire(exclusive)
                if worker:
                    return worker
                await self._worker_released.wait()
            return None
        finally:
            self._waiting_jobs -= 1
            if exclusive:
                self._waiting_exclusive_jobs -= 1

    def _release(self, worker: SupervisedWorker) -> None:
        worker.exclusive = False
        if worker.retired and not worker.jobs and not worker.stopped.done():
            worker.stop()
        if self._waiting_jobs:
            # This wakes the jobs that are waiting now, and leaves the event ready for the next wait.
            self._worker_released.set()
            self._worker_released.clear()

    async def _check_health_forever(self) -> None:
        while True:
            await asyncio.sleep(_HEALTH_CHECK_INTERVAL_SECONDS)
            self._remove_stopped_workers()
            for worker in self._workers:
                worker.check_health()

    def _remove_stopped_workers(self) -> None:
        for worker in list(self._workers):
            if worker.stopped.done():
                report = worker.stopped.result()
                self._warnings += report.warnings
                self._failures += report.failures
                self._workers.remove(worker)


def _cancelled(job: Job, halted: str | None = None) -> Outcome:
    """Return the outcome of a job that did not run. A new trial counts as cancelled until it ends in another way."""
    return Outcome(GradedTrial(job.new_trial()), halted=halted)


def _blame_job(job: Job, loss: WorkerLost) -> GradedTrial:
    """Return the result of a job that hung or killed its worker."""
    step_name = loss.step.name if loss.step else "function"
    timeout = loss.step.timeout if loss.step else 0
    trial = job.new_trial()
    if job.previous and not job.rerun:  # A stored trial was only being scored.
        trial = job.previous

    source: ErrorSource = "scorer" if step_name.startswith("scorer") else "worker"
    if loss.cause_of_death is not None:
        message = f"the {step_name} killed its worker {_MAX_CRASHES} times: {loss.cause_of_death}"
        failure = Failure(source, "WorkerDied", message)
    elif step_name == "function":
        # As with any other timeout of the function, the app has failed.
        reason = f"timed out: no answer within {timeout:g} s"
        return GradedTrial(replace(trial, ended="failed", duration=timeout, reason=reason))
    else:
        failure = Failure(source, "TimedOut", f"{step_name} gave no answer within {timeout:g} s")
    return GradedTrial(replace(trial, ended="errored", error=failure))
