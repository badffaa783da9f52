"""Feeds jobs to an executor, and commits their results. It is the store's one writer."""

import asyncio
from collections.abc import Callable, Coroutine, Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from time import monotonic
from typing import Any, Protocol

from msgspec.structs import replace

from trialkit.records.failures import Failure
from trialkit.records.runs import Run
from trialkit.records.trial_summaries import TrialSummary
from trialkit.records.trials import GradedTrial, Job
from trialkit.runner.control import StopControl
from trialkit.runner.executor import Executor
from trialkit.runner.host import LocalHost
from trialkit.store.database import Store
from trialkit.store.trials import TrialKey
from trialkit.values.jsonable import digest

SAME_ERRORS = 20
"""A run whose first trials all raise the same error stops after this many."""

_COMMIT_EVERY = 0.1
_COMMIT_AT = 1000
_BEAT_EVERY = 2.0

Jobs = Iterator[tuple[TrialKey, Job]]


class Observer(Protocol):
    def started(self, job: Job) -> None: ...

    def stepped(self, trial: str, step: str) -> None: ...

    def finished(self, result: GradedTrial, brief: TrialSummary) -> None:
        """Called once the result is in the store."""

    def flush(self) -> None: ...


class Coordinator:
    def __init__(
        self, run: Run, store: Store, executor: Executor, host: LocalHost, control: StopControl, observer: Observer
    ) -> None:
        self._run = run
        self._store = store
        self._executor = executor
        self._host = host
        self._control = control
        self._observer = observer
        self._uncommitted: list[tuple[TrialKey, GradedTrial]] = []
        self._writing: Future[list[tuple[GradedTrial, TrialSummary]]] | None = None
        self._beaten = monotonic()
        self._begun = 0
        self._revision = revision_of(run)
        self._first_errors: list[Failure | None] = []

    async def run(self, jobs: Jobs, concurrency: int) -> None:
        """Until the jobs run out or the run is stopped. Jobs are drawn only as slots come free."""

        async def lane() -> None:
            while not self._control.stopping() and (item := next(jobs, None)):
                await self.one(*item)

        await in_lanes(lane, concurrency, [self])

    async def one(self, place: TrialKey, job: Job) -> GradedTrial:
        """Run a job and see to its result."""
        number, self._begun = self._begun, self._begun + 1
        self._observer.started(job)
        if self._revision:
            job = replace(job, revision=self._revision)
        try:
            outcome = await self._executor.run(job)
        finally:
            self._host.forget(job.id)
        result = self._store.trials.save_attachments(outcome.result, outcome.blobs) if outcome.blobs else outcome.result
        if outcome.halted:
            self._control.halt(outcome.halted, outcome.refused)
        if result.trial.ended != "cancelled" or result.trial.spans:  # A cancelled trial may have spent money.
            self._uncommitted.append((place, result))
        if len(self._uncommitted) >= _COMMIT_AT:
            self._write()
        if number < SAME_ERRORS:
            self._note_early(result.error)
        return result

    def _note_early(self, error: Failure | None) -> None:
        self._first_errors.append(error)
        # A provider's messages hold request ids, and so differ from one trial to the next.
        kinds = {e and (e.source, e.type, e.where, "" if e.is_external else e.message) for e in self._first_errors}
        if error and error.source != "task" and len(self._first_errors) == SAME_ERRORS and len(kinds) == 1:
            if self._run.base and not error.is_external:
                return  # Head's own crash is a result, and only all the cases can show it to be a regression.
            if self._run.base_of and error.source == "scorer":
                return  # Head's scorers may not read base's outputs. If they are at fault, head's own side halts.
            whose = " of base's" * bool(self._run.base_of)
            self._control.halt(f"the first {SAME_ERRORS} trials{whose} all raised the same error")

    async def upkeep(self) -> None:
        while True:
            await asyncio.sleep(_COMMIT_EVERY)
            if not self._writing or self._writing.done():
                self._write()

    def finish(self) -> None:
        """Store what is left."""
        self._write()
        self._written()

    def _write(self) -> None:
        """Begin a commit, once the last has ended. Trials go on meanwhile, whatever the disk or another run does."""
        self._written()
        batch, self._uncommitted = self._uncommitted, []
        if batch or monotonic() - self._beaten > _BEAT_EVERY:
            self._writing = self._store.submit_write(partial(self._commit, batch))

    def _commit(self, batch: list[tuple[TrialKey, GradedTrial]]) -> list[tuple[GradedTrial, TrialSummary]]:
        if monotonic() - self._beaten > _BEAT_EVERY:
            self._store.runs.update_heartbeat(self._run.id)
            self._beaten = monotonic()
        return self._store.trials.commit(self._run.id, batch, unmasked=True) if batch else []

    def _written(self) -> None:
        writing, self._writing = self._writing, None
        for result, brief in writing.result() if writing else ():
            self._observer.finished(result, brief)
        self._observer.flush()


def revision_of(run: Run) -> str:
    """Identifies the code of one side of a comparison. It is empty for a run that is no such side."""
    if not (run.base or run.base_of):
        return ""
    if run.git is None:
        return run.id
    return digest([run.git.commit, run.git.changes, run.sources])


async def in_lanes(lane: Callable[[], Coroutine[Any, Any, None]], count: int, keeping: Sequence[Coordinator]) -> None:
    """Run `count` of a loop that gives jobs to these coordinators, whose results are committed meanwhile."""
    tasks = [asyncio.create_task(lane()) for _ in range(count)]
    upkeep = [asyncio.create_task(coordinator.upkeep()) for coordinator in keeping]
    try:
        lanes: asyncio.Future[Any] = asyncio.gather(*tasks)
        lanes.add_done_callback(lambda done: done.cancelled() or done.exception())  # Or asyncio logs it.
        ended, _ = await asyncio.wait([lanes, *upkeep], return_when=asyncio.FIRST_COMPLETED)
        ended.pop().result()
    finally:
        for task in (*tasks, *upkeep):
            task.cancel()
        for coordinator in keeping:
            coordinator.finish()
