"""A trial's use of one cache entry: look it up and, after a miss, write it or release it."""

from contextlib import suppress
from hashlib import blake2b
from typing import Any, TypeVar

import msgspec

from trialkit.disk.files import DISK_FULL_MARKER
from trialkit.errors import Halted
from trialkit.masking.reversible import MASK_BYTES
from trialkit.models.cache.ignoring import remove_ignored
from trialkit.models.caller import Caller
from trialkit.tracing.logs import add_log
from trialkit.values.jsonable import canonical_json

T = TypeVar("T")


class CacheEntry:
    """The trial's handle on one entry. The cache itself is the host's `RunCache`, which may be in another process.

    A miss claims the entry, and other trials that want it then wait. So after a miss, the entry must be either written
    or released.
    """

    def __init__(self, caller: Caller, namespace: str, key: Any) -> None:
        assert caller.trial_state
        self.ticket = caller.new_ticket()
        self._caller = caller
        self._state = caller.trial_state
        self._key = key
        # The host is sent the whole key, because it must mask secrets before a pattern can cut one in two.
        significant_key = remove_ignored(key, self._state.settings.cache_ignore)
        key_digest = blake2b(canonical_json(significant_key).encode(), digest_size=12).hexdigest()
        self._address = caller.take_cache_address(namespace, key_digest)
        self._needs_release = True

    async def find_for_replay(self, value_type: type[T], description: str) -> T | None:
        """Like `find`, but under `--cache only` a miss raises CacheMiss, whose message uses `description`."""
        value = await self.find(value_type)
        if value is None and self._state.settings.cache == "only":
            await self._caller.raise_cache_miss(self._address, msgspec.json.encode(self._key), description)
        return value

    async def find(self, value_type: type[T]) -> T | None:
        """Return the recorded value, or None for a miss. A value whose secrets cannot be restored is a miss."""
        host = self._state.host
        data = await self._caller.wait(host.read_cache(self.ticket, self._address, self._caller.may_wait))
        if data is not None and MASK_BYTES in data:
            data = await self._caller.wait(host.read_cache_unmasked(self._address, msgspec.json.encode(self._key)))

        value = None
        if data is not None:
            with suppress(ValueError):  # A value of the wrong shape is a miss too.
                value = msgspec.json.decode(data, type=value_type)
        self._needs_release = value is None
        return value

    async def write(self, value: Any) -> None:
        """Record the value. A failure to write is only logged, unless the disk is full, which halts the run."""
        key_json = msgspec.json.encode(self._key)
        value_json = msgspec.json.encode(value)
        problem = await self._caller.wait(
            self._state.host.write_cache(self.ticket, self._address, key_json, value_json)
        )
        self._needs_release = False
        self._caller.unhold(self.ticket)
        if not problem:
            return
        if DISK_FULL_MARKER in problem:
            with suppress(Halted):  # The trial is cancelled, so that a resume makes the call again and records it.
                self._caller.halt(problem)
        else:
            add_log(self._state, "log", f"[not recorded: {problem}]")

    def release(self) -> None:
        """Give up the entry without writing it. This does nothing after a hit or a write, and never waits."""
        if self._needs_release:
            self._needs_release = False
            self._caller.return_cache_address(self._address)
            self._caller.release(self.ticket)
