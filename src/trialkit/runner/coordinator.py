"""Feeds jobs to an executor, and commits their results. It is the store's one writer."""

import asyncio
from collections.abc import Callable, Iterator
from time import monotonic
from typing import Any, Protocol

from trialkit.core.failures import Failure
from trialkit.core.trials import Job, Result
from trialkit.runner.control import Control
from trialkit.runner.executor import Executor
from trialkit.runner.host import LocalHost
from trialkit.store.database import Store
from trialkit.store.trials import Place

SAME_ERRORS = 20
"""A run whose first trials all raise the same error stops after this many."""

_COMMIT_EVERY = 0.1
_COMMIT_AT = 1000
_BEAT_EVERY = 2.0

Jobs = Iterator[tuple[Place, Job]]


class Observer(Protocol):
    def started(self, job: Job) -> None: ...

    def stepped(self, trial: str, step: str) -> None: ...

    def finished(self, place: Place, result: Result) -> None:
        """Called once the result is in the store."""

    def flush(self) -> None: ...


class Coordinator:
    def __init__(
        self, run: str, store: Store, executor: Executor, host: LocalHost, control: Control, observer: Observer
    ) -> None:
        self._run = run
        self._store = store
        self._executor = executor
        self._host = host
        self._control = control
        self._observer = observer
        self._uncommitted: list[tuple[Place, Result]] = []
        self._begun = 0
        self._first_errors: list[Failure | None] = []

    async def run(self, jobs: Jobs, concurrency: int, each: Callable[[Place, Result], None] | None = None) -> None:
        """Until the jobs run out or the run is stopped. Jobs are drawn only as slots come free."""
        tasks = [asyncio.create_task(self._lane(jobs, each)) for _ in range(concurrency)]
        upkeep = asyncio.create_task(self._upkeep())
        try:
            lanes: asyncio.Future[Any] = asyncio.gather(*tasks)
            lanes.add_done_callback(
                lambda done: done.cancelled() or done.exception()
            )  # Seen, if we are cancelled first.
            ended, _ = await asyncio.wait([lanes, upkeep], return_when=asyncio.FIRST_COMPLETED)
            ended.pop().result()
        finally:
            for task in (*tasks, upkeep):
                task.cancel()
            self._commit()

    async def one(self, place: Place, job: Job) -> Result:
        """Run a job and see to its result."""
        number, self._begun = self._begun, self._begun + 1
        self._observer.started(job)
        try:
            outcome = await self._executor.run(job)
        finally:
            self._host.forget(job.id)
        result = self._store.trials.keep_blobs(outcome.result, outcome.blobs) if outcome.blobs else outcome.result
        if outcome.halted:
            self._control.halt(outcome.halted, outcome.refused)
        if result.trial.ended != "cancelled" or result.trial.spans:  # A cancelled trial may have spent money.
            self._uncommitted.append((place, result))
        if len(self._uncommitted) >= _COMMIT_AT:
            self._commit()
        if number < SAME_ERRORS:
            self._note_early(result.error)
        return result

    async def _lane(self, jobs: Jobs, each: Callable[[Place, Result], None] | None) -> None:
        while not self._control.stopping() and (item := next(jobs, None)):
            result = await self.one(*item)
            if each:
                each(item[0], result)

    def _note_early(self, error: Failure | None) -> None:
        self._first_errors.append(error)
        # A provider's messages hold request ids, and so differ from one trial to the next.
        kinds = {e and (e.source, e.type, e.where, "" if e.outside else e.message) for e in self._first_errors}
        if error and len(self._first_errors) == SAME_ERRORS and len(kinds) == 1:
            self._control.halt(f"the first {SAME_ERRORS} trials all raised the same error")

    async def _upkeep(self) -> None:
        beaten = monotonic()
        while True:
            await asyncio.sleep(_COMMIT_EVERY)
            self._commit()
            if monotonic() - beaten > _BEAT_EVERY:
                self._store.runs.beat(self._run)
                beaten = monotonic()

    def _commit(self) -> None:
        batch, self._uncommitted = self._uncommitted, []
        if batch:
            for place, result in self._store.trials.commit(self._run, batch):
                self._observer.finished(place, result)
        self._observer.flush()
