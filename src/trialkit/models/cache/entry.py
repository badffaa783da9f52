"""A trial's use of one cache entry."""

from contextlib import suppress
from hashlib import blake2b
from typing import Any, TypeVar

import msgspec

from trialkit.disk.files import DISK_FULL_MARKER
from trialkit.errors import Halted
from trialkit.masking.reversible import MASK_BYTES
from trialkit.models.caller import Caller
from trialkit.tracing.logs import add_log
from trialkit.values.jsonable import canonical_json

T = TypeVar("T")


class Entry:
    """After a miss it must be kept or dropped, since other trials may be waiting for it."""

    def __init__(self, caller: Caller, namespace: str, key: Any) -> None:
        assert caller.trial_state
        self._caller, self._running, self._key = caller, caller.trial_state, key
        self._slot = caller.take_cache_address(
            namespace, blake2b(canonical_json(key).encode(), digest_size=12).hexdigest()
        )
        self.ticket = caller.new_ticket()
        self._open = True

    async def recall(self, kind: type[T], what: str) -> T | None:
        """Raises CacheMiss under `--cache only`."""
        value = await self.find(kind)
        if value is None and self._running.settings.cache == "only":
            await self._caller.raise_cache_miss(self._slot, msgspec.json.encode(self._key), what)
        return value

    async def find(self, kind: type[T]) -> T | None:
        """The recorded value. One that cannot be had as it first was, with its secrets, is a miss."""
        caller, host = self._caller, self._running.host
        found = await caller.wait(host.recall(self.ticket, self._slot, caller.may_wait))
        if found is not None and MASK_BYTES in found:
            found = await caller.wait(host.unmask(self._slot, msgspec.json.encode(self._key)))
        try:
            value = None if found is None else msgspec.json.decode(found, type=kind)
        except ValueError:
            value = None
        self._open = value is None
        return value

    async def keep(self, value: Any) -> None:
        key, data = msgspec.json.encode(self._key), msgspec.json.encode(value)
        problem = await self._caller.wait(self._running.host.keep(self.ticket, self._slot, key, data))
        self._open = False
        self._caller.unhold(self.ticket)
        if problem and DISK_FULL_MARKER in problem:
            with suppress(Halted):  # The trial is cancelled, so that a resume makes the call again and records it.
                self._caller.halt(problem)
        elif problem:
            add_log(self._running, "log", f"[not recorded: {problem}]")

    def drop(self) -> None:
        if self._open:
            self._open = False
            self._caller.return_cache_address(self._slot)
            self._caller.release(self.ticket)
