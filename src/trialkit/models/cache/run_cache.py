"""The cache as one run uses it: its mode, the masking of secrets, and trials that want the same entry at once."""

import asyncio
import sqlite3
from collections.abc import Mapping, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from trialkit.disk.backed_dict import DiskBackedDict
from trialkit.masking.reversible import MASK_BYTES, Masker
from trialkit.models.cache.disk_cache import DiskCache, StoredEntry, entry_name
from trialkit.models.cache.ignoring import has_date_or_uuid, remove_ignored
from trialkit.models.cache.misses import MissExplainer
from trialkit.models.cache.recordings import NAMESPACE
from trialkit.models.cache.size_limits import enforce_caps
from trialkit.models.cache.stream_masking import mark_split_secrets
from trialkit.models.cache.token_secrets import tokens_spell_secret
from trialkit.tracing.host import CacheAddress, Ticket
from trialkit.values.jsonable import canonical_json

# These limit the time spent on looking for a `cache_ignore` to suggest in a warning.
_MISSES_CHECKED_FOR_SUGGESTION = 5
_BYTES_SEARCHED_FOR_SUGGESTION = 5_000_000
_CHARACTERS_SCANNED_FOR_DATES = 500_000


def cache_folder(cache_dir: str | None, store: Path) -> Path:
    """Return the cache's folder: the `cache_dir` setting if there is one, and otherwise a folder in the store."""
    return Path(cache_dir) if cache_dir else store / "cache"


class _Claim(NamedTuple):
    """A missing entry that one trial is about to write."""

    owner: Ticket
    released: asyncio.Event


class RunCache:
    """Serves the cache to all of a run's trials, on the host's event loop. Keys and values are JSON.

    When several trials miss one entry at once, the first claims it and the others wait for its value. Otherwise each
    would get a different reply while only one was recorded, and a replay would not match the run.
    """

    def __init__(
        self, folder: Path, mode: str, masker: Masker, caps: Mapping[str, int | str], ignored: Sequence[str]
    ) -> None:
        """`mode`, `caps` and `ignored` are the settings `cache`, `cache_caps` and `cache_ignore`."""
        self.warnings: list[str] = []
        self._ignored = ignored
        self._misses_checked = 0
        self._characters_scanned = 0
        self._earlier_calls: MissExplainer | None = None
        self._disk = DiskCache(folder)
        self._mode = mode
        self._masker = masker
        self._caps = caps
        self._claims: dict[CacheAddress, _Claim] = {}
        self._wanted: dict[Ticket, CacheAddress] = {}
        """The entry that each ticket has claimed, or is waiting for."""
        self._refreshed = DiskBackedDict() if mode == "refresh" else None
        """Under `--cache refresh`, the entries that this run has written. Only those may be read."""
        self._has_written = False
        self._explainers: dict[str, MissExplainer] = {}

    async def read(self, ticket: Ticket, address: CacheAddress, may_wait: bool) -> bytes | None:
        """Return an entry's value, with its secrets masked. After a miss, `ticket` may hold a claim on the entry."""
        self._wanted[ticket] = address
        # The ticket may be released during the wait, and must then claim nothing.
        while may_wait and address in self._claims and ticket in self._wanted:
            await self._claims[address].released.wait()

        stored = self._read_if_current(address)
        if stored is not None:
            self._wanted.pop(ticket, None)
            return msgspec.json.encode(stored.value)

        if self._mode == "only":  # Nothing will be written, so there is nothing to wait for.
            self._wanted.pop(ticket, None)
        elif ticket in self._wanted:
            self._claims.setdefault(address, _Claim(ticket, asyncio.Event()))
        return None

    def _read_if_current(self, address: CacheAddress) -> StoredEntry | None:
        if self._refreshed is not None and repr(address) not in self._refreshed:
            return None
        return self._disk.get(address)

    def unmask(self, address: CacheAddress, key: bytes) -> bytes | None:
        """Return an entry's value with its secrets restored, or None if any of them is not known."""
        stored = self._disk.get(address)
        if stored is None:
            return None
        return self._masker.unmask(msgspec.json.encode(stored.value), stored.masks, self._normalize_key(key))

    def write(self, ticket: Ticket, address: CacheAddress, key: bytes, value: bytes) -> str | None:
        """Write an entry and release the claim on it. Returns why it could not be written, if it could not."""
        try:
            self._write_masked(address, key, value)
            if self._refreshed is not None:
                self._refreshed.add(repr(address))
        except (OSError, ValueError, sqlite3.Error) as error:
            return str(error)
        finally:
            self.release(ticket)
        self._has_written = True
        return None

    def _write_masked(self, address: CacheAddress, key: bytes, value: bytes) -> None:
        if any(tokens_spell_secret(part, self._masker.secrets) for part in (key, value)):
            raise ValueError("the tokens in its logprobs spell a secret, which cannot be masked there")
        # A mask may point at the place in the request where its secret is, so the request needs one fixed spelling.
        request = self._normalize_key(key)
        fields = msgspec.json.decode(value)
        if fields.get("stream"):
            fields["lines"] = mark_split_secrets(fields["lines"], self._masker, request)
        masked_value, masks = self._masker.mask(msgspec.json.encode(fields), request)
        masked_key = self._mask_key(key)
        if self._mode == "use" and address.namespace == NAMESPACE:
            self._look_for_suggestion(masked_key)
        self._disk.put(address, masked_key, msgspec.json.decode(masked_value), masks)

    def _look_for_suggestion(self, key: Any) -> None:
        """Warn if a call has missed only because of a date or a UUID."""
        if self.warnings or self._misses_checked >= _MISSES_CHECKED_FOR_SUGGESTION:
            return
        if self._characters_scanned >= _CHARACTERS_SCANNED_FOR_DATES:
            return
        text = canonical_json(key["body"] | {"model": None})[:_CHARACTERS_SCANNED_FOR_DATES]
        self._characters_scanned += len(text)
        if not has_date_or_uuid(text):
            return
        self._misses_checked += 1
        # The index is made before the first such call is recorded, so the run's own cases are not compared.
        if self._earlier_calls is None:
            self._earlier_calls = MissExplainer(self._disk, NAMESPACE, self._ignored, _BYTES_SEARCHED_FOR_SUGGESTION)
        self._warn_if_ignorable(self._earlier_calls, key)

    def _warn_if_ignorable(self, explainer: MissExplainer, key: Any) -> None:
        suggestion = explainer.suggest_ignoring(key)
        if suggestion:
            self.warnings.append(f"a model call missed the cache, though a similar one is recorded. {suggestion}")

    def _normalize_key(self, key: bytes) -> bytes:
        """Return the JSON that all the requests for one entry share: sorted, and without the ignored text."""
        return msgspec.json.encode(remove_ignored(msgspec.json.decode(key), self._ignored), order="sorted")

    def _mask_key(self, key: bytes) -> Any:
        """Return a key as it is stored."""
        return remove_ignored(msgspec.json.decode(self._masker.secrets.mask_bytes(key)), self._ignored)

    def explain_miss(self, address: CacheAddress, key: bytes) -> str:
        """Return why a lookup missed."""
        stored = self._disk.get(address)
        if stored and MASK_BYTES in msgspec.json.encode(stored.value):
            return (
                f"a secret is masked in its entry, {address.namespace}/{entry_name(address)}, and cannot be restored, "
                "so a replay could hide a leak. Only a secret that is also in the request can be restored"
            )
        if address.namespace not in self._explainers:
            self._explainers[address.namespace] = MissExplainer(self._disk, address.namespace, self._ignored)
        explainer = self._explainers[address.namespace]
        masked_key = self._mask_key(key)
        # A run's summary shortens each error, so `cache_ignore` is also suggested in a warning, once.
        if not self.warnings and self._misses_checked < _MISSES_CHECKED_FOR_SUGGESTION:
            self._misses_checked += 1
            self._warn_if_ignorable(explainer, masked_key)
        return explainer.explain(address, masked_key)

    def release(self, ticket: Ticket) -> None:
        """Give up the ticket's claim or its wait. If it had a claim, a waiting trial takes it over."""
        address = self._wanted.pop(ticket, None)
        if address is None:
            return
        claim = self._claims.get(address)
        if claim is not None and claim.owner == ticket:
            del self._claims[address]
            claim.released.set()

    def forget(self, trial: str) -> None:
        """Release every ticket of a trial that has ended."""
        for ticket in list(self._wanted):
            if ticket.trial == trial:
                self.release(ticket)

    def close(self) -> None:
        """Prune the cache at the end of the run, if the run has added to it."""
        if self._has_written:
            with suppress(OSError):
                enforce_caps(self._disk, self._caps)
