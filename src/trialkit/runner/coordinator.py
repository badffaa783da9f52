"""Feeds jobs to an executor, and commits their results. It is the store's only writer during a run."""

import asyncio
from collections.abc import Callable, Coroutine, Hashable, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from time import monotonic
from typing import Any, Protocol

from msgspec.structs import replace

from trialkit.records.failures import Failure
from trialkit.records.review_merging import add_manual_grades
from trialkit.records.runs import Run
from trialkit.records.trial_summaries import TrialSummary
from trialkit.records.trials import GradedTrial, Job
from trialkit.runner.control import StopControl
from trialkit.runner.executor import Executor
from trialkit.runner.host import LocalHost
from trialkit.store.database import Store
from trialkit.store.trials import TrialKey
from trialkit.values.jsonable import digest

MAX_IDENTICAL_ERRORS = 20
"""A run whose first trials all raise the same error stops after this many."""

_COMMIT_INTERVAL_SECONDS = 0.1
_MAX_UNCOMMITTED_TRIALS = 1000
_HEARTBEAT_INTERVAL_SECONDS = 2.0

Jobs = Iterator[tuple[TrialKey, Job]]
_Committed = list[tuple[GradedTrial, TrialSummary]]


class Observer(Protocol):
    """Follows a run's progress."""

    def started(self, job: Job) -> None: ...

    def stepped(self, trial: str, step: str) -> None:
        """Called with a trial's id and the name of a step that it has begun."""

    def finished(self, result: GradedTrial, summary: TrialSummary, /) -> None:
        """Called only once the result is in the store, so a trial that was reported survives a crash."""

    def flush(self) -> None:
        """Called after each batch of results."""


class Coordinator:
    """Runs one run's jobs. Results are committed in batches, with at most one commit in progress."""

    def __init__(
        self, run: Run, store: Store, executor: Executor, host: LocalHost, control: StopControl, observer: Observer
    ) -> None:
        self._run = run
        self._store = store
        self._executor = executor
        self._host = host
        self._control = control
        self._observer = observer
        self._revision = identify_revision(run)
        self._uncommitted: list[tuple[TrialKey, GradedTrial]] = []
        self._current_commit: Future[_Committed] | None = None
        self._last_heartbeat = monotonic()
        self._jobs_started = 0
        self._first_errors: list[Failure | None] = []

    async def run(self, jobs: Jobs, concurrency: int) -> None:
        """Run jobs until there are none left or the run is stopped. A job is drawn only when it can start."""

        async def run_jobs_in_turn() -> None:
            while not self._control.stopping():
                item = next(jobs, None)
                if item is None:
                    return
                key, job = item
                await self.run_job(key, job)

        await run_concurrently(run_jobs_in_turn, concurrency, [self])

    async def run_job(self, key: TrialKey, job: Job) -> GradedTrial:
        """Run one job, and queue its result for the next commit."""
        job_index = self._jobs_started
        self._jobs_started += 1
        self._observer.started(job)
        if self._revision:
            job = replace(job, revision=self._revision)
        try:
            outcome = await self._executor.run(job)
        finally:
            self._host.forget(job.id)

        result = _keep_manual_grades(outcome.result, job)
        if outcome.blobs:
            result = self._store.trials.save_attachments(result, outcome.blobs)
        if outcome.halted:
            self._control.halt(outcome.halted, outcome.refused)
        # A cancelled trial is stored only if it has spans, since it may then have spent money.
        if result.trial.ended != "cancelled" or result.trial.spans:
            self._uncommitted.append((key, result))
        if len(self._uncommitted) >= _MAX_UNCOMMITTED_TRIALS:
            self._start_commit()  # This waits for the last commit, so memory stays bounded if the disk is slow.
        if job_index < MAX_IDENTICAL_ERRORS:
            self._first_errors.append(result.error)
            self._halt_if_errors_are_identical()
        return result

    async def commit_periodically(self) -> None:
        while True:
            await asyncio.sleep(_COMMIT_INTERVAL_SECONDS)
            if self._current_commit is None or self._current_commit.done():
                self._start_commit()

    def commit_remaining(self) -> None:
        self._start_commit()
        self._finish_commit()

    def _halt_if_errors_are_identical(self) -> None:
        """Stop a run that is plainly broken, by a typo or a wrong API key for example, before it wastes more."""
        error = self._first_errors[-1]
        if error is None or len(self._first_errors) < MAX_IDENTICAL_ERRORS:
            return
        signatures = {_error_signature(each) for each in self._first_errors}
        if len(signatures) > 1 or error.source == "task":
            return
        if self._run.base and not error.is_external:
            return  # With `--base`, a crash at head counts as a failure, so every case must run.
        if self._run.base_of and error.source == "scorer":
            return  # Head's scorers may be unable to read base's outputs. If they are broken, head's run halts.
        trials = "trials of base's" if self._run.base_of else "trials"
        self._control.halt(f"the first {MAX_IDENTICAL_ERRORS} {trials} all raised the same error")

    def _start_commit(self) -> None:
        """Start a commit on the store's writer thread, so that trials continue while it waits for the disk."""
        self._finish_commit()
        batch = self._uncommitted
        self._uncommitted = []
        if batch or self._heartbeat_is_due():
            self._current_commit = self._store.submit_write(partial(self._write_batch, batch))

    def _write_batch(self, batch: list[tuple[TrialKey, GradedTrial]]) -> _Committed:
        if self._heartbeat_is_due():  # The heartbeat tells other processes that the run is still alive.
            self._store.runs.update_heartbeat(self._run.id)
            self._last_heartbeat = monotonic()
        if not batch:
            return []
        return self._store.trials.commit(self._run.id, batch, unmasked=True)

    def _finish_commit(self) -> None:
        """Wait for the commit in progress, if there is one, and report its trials to the observer."""
        commit = self._current_commit
        self._current_commit = None
        if commit is not None:
            for result, summary in commit.result():
                self._observer.finished(result, summary)
        self._observer.flush()

    def _heartbeat_is_due(self) -> bool:
        return monotonic() - self._last_heartbeat > _HEARTBEAT_INTERVAL_SECONDS


def _keep_manual_grades(result: GradedTrial, job: Job) -> GradedTrial:
    """Add the job's manual grades to a result that lacks them, as one does if its trial ended before it was scored."""
    if not job.manual:
        return result
    kept_measures = {grade.measure for grade in result.manual_grades}
    return add_manual_grades(result, [grade for grade in job.manual if grade.measure not in kept_measures])


def _error_signature(error: Failure | None) -> Hashable:
    if error is None:
        return None
    # A provider's messages contain request ids, so they differ from one trial to the next.
    message = "" if error.is_external else error.message
    return error.source, error.type, error.where, message


def identify_revision(run: Run) -> str:
    """Identify the code that one side of a `--base` comparison runs. For any other run, return an empty string."""
    if not (run.base or run.base_of):
        return ""
    if run.git is None:
        return run.id
    return digest([run.git.commit, run.git.changes, run.sources])


async def run_concurrently(
    work: Callable[[], Coroutine[Any, Any, None]], count: int, coordinators: Sequence[Coordinator]
) -> None:
    """Run `count` copies of `work`, which gives jobs to these coordinators, and commit their results meanwhile.

    However it ends, every result that has come in is committed.
    """
    work_tasks = [asyncio.create_task(work()) for _ in range(count)]
    commit_tasks = [asyncio.create_task(coordinator.commit_periodically()) for coordinator in coordinators]
    try:
        all_work: asyncio.Future[Any] = asyncio.gather(*work_tasks)
        all_work.add_done_callback(_mark_exception_retrieved)
        # A commit task ends only by raising, as when the disk is full, and that must stop the work too.
        done, _ = await asyncio.wait([all_work, *commit_tasks], return_when=asyncio.FIRST_COMPLETED)
        done.pop().result()
    finally:
        for task in (*work_tasks, *commit_tasks):
            task.cancel()
        for coordinator in coordinators:
            coordinator.commit_remaining()


def _mark_exception_retrieved(future: "asyncio.Future[Any]") -> None:
    """Keep asyncio from logging the exception of a future that nothing waits for any longer."""
    if not future.cancelled():
        future.exception()
