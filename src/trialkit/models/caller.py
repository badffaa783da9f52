"""The trial on whose behalf a call is made, and its way to the host."""

import asyncio
import os
import threading
from collections.abc import Awaitable, Coroutine
from concurrent.futures import Future
from contextlib import nullcontext
from contextvars import Context
from itertools import count
from typing import Any, NoReturn, TypeVar
from weakref import WeakKeyDictionary

from trialkit.errors import CUT_REPLY, Halted, OutsideError
from trialkit.records.failures import Failure
from trialkit.tracing.background import calling_step
from trialkit.tracing.bridge import wait_on
from trialkit.tracing.host import CacheAddress, Ticket
from trialkit.tracing.state import Step, TrialState

T = TypeVar("T")

_PROCESS = os.urandom(4).hex()
_tickets = count()
_lock = threading.RLock()
_loops: list[asyncio.AbstractEventLoop] = []
_faults: WeakKeyDictionary[Step, dict[object, Failure]] = WeakKeyDictionary()
_holding: WeakKeyDictionary[TrialState, set[Ticket]] = WeakKeyDictionary()


class Abandoned(Exception):
    """A trial that has ended or run out of time tried to make a call."""


class CacheMiss(OutsideError):
    """`--cache only` found no recording."""


def _own_loop() -> asyncio.AbstractEventLoop:
    """Not the side loop: `tk.wait` runs the app's code there, which may block it with a sync SDK."""
    with _lock:
        if not _loops:
            _loops.append(asyncio.new_event_loop())
            Context().run(threading.Thread(target=_loops[0].run_forever, name="trialkit-calls", daemon=True).start)
    return _loops[0]


def in_background(coroutine: Coroutine[Any, Any, T]) -> Future[T]:
    """Start work that belongs to no trial."""
    return Context().run(asyncio.run_coroutine_threadsafe, coroutine, _own_loop())


def drive(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run on this thread a coroutine that blocks rather than suspends, as a blocking `Caller`'s do."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        return stop.value  # type: ignore[no-any-return]
    coroutine.close()
    raise RuntimeError("a blocking call was suspended")


def new_ticket(running: TrialState | None) -> Ticket:
    return Ticket(running.job.id if running else "", f"{_PROCESS}-{next(_tickets)}")


class Caller:
    """One path serves sync and async code: with `blocking`, each wait blocks the thread, for `drive`."""

    def __init__(self, blocking: bool = False) -> None:
        self.step = calling_step()
        self.running = self.step.running if self.step else None
        self._blocking = blocking
        self.adopted = False
        self.adopt()

    def adopt(self) -> bool:
        """If the step has ended, go on under its heir. Returns whether that changed anything."""
        if heir := self.step and self.step.heir:
            self.step, self.running, self.adopted = heir, heir.running, True
        return bool(heir)

    def ticket(self) -> Ticket:
        return new_ticket(self.running)

    def go_on(self) -> None:
        """Raise if this trial may start no more calls."""
        self.adopt()
        if self.step and self.step.closed:
            why = "timed out" if self.step.abandoned else "has ended"
            raise Abandoned(f"the trial that started this thread or task {why}, so its calls are refused")
        if self.running and self.running.halted:
            raise Halted(self.running.halted)

    @property
    def patient(self) -> bool:
        """False where waiting for other calls could be waiting for ever: they may need this loop, or this trial."""
        blocks_a_loop = self._blocking and asyncio._get_running_loop() is not None
        return not blocks_a_loop and not (self.running and _holding.get(self.running))

    def holds(self, ticket: Ticket, held: bool) -> None:
        """Note a ticket that stays open while the app's code runs, as a stream's does."""
        if self.running:
            with _lock:
                tickets = _holding.setdefault(self.running, set())
                tickets.add(ticket) if held else tickets.discard(ticket)

    async def wait(self, awaitable: Awaitable[T]) -> T:
        """Wait on trialkit's account: the step's clock stops."""
        with self.step.paused() if self.step else nullcontext():
            if not self._blocking:
                return await awaitable
            return wait_on(_own_loop(), awaitable)

    def release(self, ticket: Ticket) -> None:
        """Does not wait, so it is safe while being cancelled or collected."""
        self.holds(ticket, False)
        if self.running:
            in_background(self.running.host.release(ticket))

    def halt(self, reason: str, wrong_request: bool = False) -> NoReturn:
        if self.running and not self.running.halted and not (self.step and self.step.closed):
            self.running.halted, self.running.refused = reason, wrong_request
        raise Halted(reason)

    def blame(self, request: object, message: str | None, cut: bool = False) -> None:
        """Note that the provider failed this request, perhaps part way or, with None, that it has now answered it."""
        if (step := self.step) and (message or step.fault):
            with _lock:
                faults = _faults.setdefault(step, {})
                ours = step.fault is None or step.fault in faults.values()
                faults.pop(request, None)
                if message:
                    faults[request] = Failure("provider", CUT_REPLY if cut else "OutsideError", message)
                if ours:
                    step.fault = max(reversed(faults.values()), key=lambda each: each.type == CUT_REPLY, default=None)

    @property
    def caching(self) -> bool:
        running = self.running
        return running is not None and running.settings.cache != "off" and running.job.purpose != "confirmation"

    def take_slot(self, namespace: str, digest: str) -> CacheAddress:
        """The first use of this request that the trial has not made yet."""
        running = self.running
        assert running
        with _lock:
            nth = next(nth for nth in count() if not running.sent[f"{namespace} {digest} {nth}"])
            running.sent[f"{namespace} {digest} {nth}"] = 1
            return CacheAddress(namespace, digest, running.job.repeat, nth)

    def return_slot(self, slot: CacheAddress) -> None:
        """A failed use does not count, or a replay, which has no failures, would look in the wrong place."""
        if self.running:
            self.running.sent.pop(f"{slot.namespace} {slot.digest} {slot.nth}", None)

    async def missed(self, slot: CacheAddress, key: bytes, what: str) -> NoReturn:
        assert self.running
        self.refuse_replay(what, await self.wait(self.running.host.explain(slot, key)))

    def refuse_replay(self, what: str, why: str) -> NoReturn:
        """Make the step error under `--cache only`, even if the app catches the exception."""
        assert self.running and self.step
        message = f"--cache only has no recording of {what}: {why}. Record it with --cache use"
        self.step.fault = self.running.spoilt = Failure("provider", "CacheMiss", message)
        raise CacheMiss("provider", message)
