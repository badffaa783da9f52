"""The link between a model call (or a `tk.cached` call) and the trial that makes it.

The pipeline is written once, as coroutines. For sync code, a blocking `Caller` makes each wait block the thread instead
of suspending, and `run_blocking` runs the coroutine without an event loop.
"""

import asyncio
import os
import threading
from collections.abc import Awaitable, Coroutine
from concurrent.futures import Future
from contextlib import nullcontext
from contextvars import Context, ContextVar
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

CALLS_APP_UNDER_TEST: ContextVar[bool] = ContextVar("calls_app_under_test", default=False)
"""The request that is being sent goes to the user's app. A replay of it would hide a change to that app."""

_PROCESS_ID = os.urandom(4).hex()  # Random, because workers on different machines can have the same pid.
_ticket_numbers = count()

_lock = threading.RLock()
_background_loop: asyncio.AbstractEventLoop | None = None
_provider_failures: WeakKeyDictionary[Step, dict[bytes, Failure]] = WeakKeyDictionary()
"""For each step, the requests that the provider failed and has not answered since, oldest first."""
_held_tickets: WeakKeyDictionary[TrialState, set[Ticket]] = WeakKeyDictionary()
"""For each trial, the tickets that stay open while the app's code runs."""


class Abandoned(Exception):
    """A trial that has ended or timed out tried to make a call."""


class CacheMiss(OutsideError):
    """`--cache only` found no recording of a call."""


def in_background(coroutine: Coroutine[Any, Any, T]) -> Future[T]:
    """Start a coroutine that belongs to no trial."""
    return Context().run(asyncio.run_coroutine_threadsafe, coroutine, _get_background_loop())


def _get_background_loop() -> asyncio.AbstractEventLoop:
    """Return the pipeline's own event loop, and start it on first use.

    The loop of `tk.wait` cannot be shared: it runs the app's code, which may block it with a sync SDK.
    """
    global _background_loop
    with _lock:
        if _background_loop is None:
            _background_loop = asyncio.new_event_loop()
            thread = threading.Thread(target=_background_loop.run_forever, name="trialkit-calls", daemon=True)
            Context().run(thread.start)  # An empty context, so that the thread does not count as the current trial's.
        return _background_loop


def run_blocking(coroutine: Coroutine[Any, Any, T]) -> T:
    """Run a coroutine to its end on this thread. It must never suspend, so it may wait only with a blocking Caller."""
    try:
        coroutine.send(None)
    except StopIteration as stop:
        result: T = stop.value
        return result
    coroutine.close()
    raise RuntimeError("a blocking call was suspended")


def new_ticket(trial_state: TrialState | None) -> Ticket:
    """Return a new id for something that a trial reserves from the host, such as a share of a rate limit."""
    job_id = trial_state.job.id if trial_state else ""
    return Ticket(job_id, f"{_PROCESS_ID}-{next(_ticket_numbers)}")


class Caller:
    """The step and the trial that make one call. Both are None for a call made outside a trial."""

    def __init__(self, blocking: bool = False) -> None:
        self.step = calling_step()
        self.trial_state = self.step.trial_state if self.step else None
        self.adopted = False
        """Whether the call outlived its step, and now belongs to that step's successor."""
        self._blocking = blocking
        self.adopt()

    def adopt(self) -> bool:
        """If the step has ended and has a successor, move the call to that. Returns whether it moved."""
        successor = self.step.successor if self.step else None
        if successor is None:
            return False
        self.step = successor
        self.trial_state = successor.trial_state
        self.adopted = True
        return True

    def check_may_call(self) -> None:
        """Raise Abandoned or Halted if the trial may not start any more calls."""
        self.adopt()
        if self.step and self.step.closed:
            why = "timed out" if self.step.abandoned else "has ended"
            raise Abandoned(f"the trial that started this thread or task {why}, so its calls are refused")
        if self.trial_state and self.trial_state.halt_reason:
            raise Halted(self.trial_state.halt_reason)

    def halt(self, reason: str, is_usage_error: bool = False) -> NoReturn:
        """Stop the run. The reason is recorded on the trial, because the app may catch the exception."""
        state = self.trial_state
        step_has_ended = self.step is not None and self.step.closed
        if state and not state.halt_reason and not step_has_ended:
            state.halt_reason = reason
            state.halt_is_usage_error = is_usage_error
        raise Halted(reason)

    # Waiting for the host

    async def wait(self, awaitable: Awaitable[T]) -> T:
        """Wait for something of trialkit's own, such as a rate limit. The time does not count against the step."""
        with self.step.paused() if self.step else nullcontext():
            if self._blocking:
                return wait_on(_get_background_loop(), awaitable)
            return await awaitable

    @property
    def may_wait(self) -> bool:
        """Whether the call can wait for other calls to finish, with no risk of deadlock."""
        if self._blocking and asyncio._get_running_loop() is not None:
            return False  # The other calls may need the event loop that this one blocks.
        # The other calls may be waiting for a ticket that this trial holds.
        return not (self.trial_state and _held_tickets.get(self.trial_state))

    def new_ticket(self) -> Ticket:
        return new_ticket(self.trial_state)

    def hold(self, ticket: Ticket) -> None:
        """Note that a ticket stays open while the app's code runs, as it does while the app reads a stream."""
        if self.trial_state:
            with _lock:
                _held_tickets.setdefault(self.trial_state, set()).add(ticket)

    def unhold(self, ticket: Ticket) -> None:
        """Note that the host has closed a ticket."""
        if self.trial_state:
            with _lock:
                _held_tickets.get(self.trial_state, set()).discard(ticket)

    def release(self, ticket: Ticket) -> None:
        """Give an unused ticket back. This does not wait, so it is safe during cancellation and garbage collection."""
        self.unhold(ticket)
        if self.trial_state:
            in_background(self.trial_state.host.release(ticket))

    # Failures of the provider

    def record_provider_failure(self, request: bytes, message: str, cut: bool = False) -> None:
        """Note that the provider failed a request, so that the app is not blamed. `cut` means part way through."""
        error_type = CUT_REPLY if cut else "OutsideError"
        self._set_provider_failure(request, Failure("provider", error_type, message))

    def clear_provider_failure(self, request: bytes) -> None:
        """Note that the provider answered a request, which cancels any earlier failure of the same request."""
        if self.step and self.step.external_failure:
            self._set_provider_failure(request, None)

    def _set_provider_failure(self, request: bytes, failure: Failure | None) -> None:
        step = self.step
        if step is None:
            return
        with _lock:
            failures = _provider_failures.setdefault(step, {})
            # A failure from another source, such as a sandbox or a cache miss, must not be replaced.
            may_replace = step.external_failure is None or step.external_failure in failures.values()
            failures.pop(request, None)
            if failure:
                failures[request] = failure
            if may_replace:
                step.external_failure = _most_serious(list(failures.values()))

    # The cache

    @property
    def uses_cache(self) -> bool:
        state = self.trial_state
        if state is None or state.settings.cache == "off":
            return False
        if CALLS_APP_UNDER_TEST.get():
            return False
        return state.job.purpose != "confirmation"  # A confirmation run needs fresh samples.

    def take_cache_address(self, namespace: str, digest: str) -> CacheAddress:
        """Return where a request's reply is cached. A trial that repeats a request gets a new address each time."""
        state = self.trial_state
        assert state
        with _lock:
            nth = 0
            while state.request_counts[_address_key(namespace, digest, nth)]:
                nth += 1
            state.request_counts[_address_key(namespace, digest, nth)] = 1
        return CacheAddress(namespace, digest, state.job.repeat, nth)

    def return_cache_address(self, address: CacheAddress) -> None:
        """Free the address of a failed call. A replay has no failures, so it looks for the retry's reply there."""
        if self.trial_state:
            self.trial_state.request_counts.pop(_address_key(address.namespace, address.digest, address.nth), None)

    def refuse_replay(self, what: str, why: str) -> NoReturn:
        """Raise CacheMiss, and make the step an error even if the app catches the exception."""
        assert self.trial_state and self.step
        message = f"--cache only has no recording of {what}: {why}. Record it with --cache use"
        failure = Failure("provider", "CacheMiss", message)
        self.step.external_failure = failure
        self.trial_state.forced_error = failure
        raise CacheMiss("provider", message)

    async def raise_cache_miss(self, address: CacheAddress, key: bytes, what: str) -> NoReturn:
        """Like `refuse_replay`, with the host's explanation of how the key differs from the closest recorded one."""
        assert self.trial_state
        why = await self.wait(self.trial_state.host.explain_cache_miss(address, key))
        self.refuse_replay(what, why)


def _most_serious(failures: list[Failure]) -> Failure | None:
    """Return the latest cut reply, since the app may have used part of it, or else the latest failure."""
    for failure in reversed(failures):
        if failure.type == CUT_REPLY:
            return failure
    return failures[-1] if failures else None


def _address_key(namespace: str, digest: str, nth: int) -> str:
    return f"{namespace} {digest} {nth}"
