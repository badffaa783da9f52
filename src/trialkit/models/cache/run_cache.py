"""The cache as one run uses it."""

import asyncio
import math
import re
import sqlite3
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

import msgspec

from trialkit.disk.backed_dict import DiskBackedDict
from trialkit.masking.reversible import MASK_BYTES, Masker
from trialkit.models.cache.disk_cache import DiskCache, entry_name, folder_name
from trialkit.models.cache.misses import Neighbours
from trialkit.models.cache.stream_masking import mark_split_secrets
from trialkit.tracing.host import CacheAddress, Ticket


def cache_folder(cache_dir: str | None, store: Path) -> Path:
    return Path(cache_dir) if cache_dir else store / "cache"


def enforce_caps(shelf: DiskCache, caps: Mapping[str, int | str]) -> int:
    """A cap is a number of entries or a size such as "200MB"; that of "*" holds for namespaces with none."""
    named, removed = {folder_name(name): cap for name, cap in caps.items()}, 0
    for namespace in shelf.namespaces() if caps else ():
        cap = named.get(namespace, caps.get("*"))
        if isinstance(cap, int):
            removed += shelf.prune(namespace, cap, math.inf)
        elif cap and (size := re.fullmatch(r"([\d.]+) ?([KMG])B", cap.upper())):
            removed += shelf.prune(namespace, math.inf, float(size[1]) * 1000 ** " KMG".index(size[2]))
    return removed


def _sorted(key: bytes) -> bytes:
    """A key's JSON in one spelling, whatever the order of its fields."""
    return msgspec.json.encode(msgspec.json.decode(key), order="sorted")


class RunCache:
    """Trials that miss one entry at once share the first's answer, so the run sees what its replay will."""

    def __init__(self, folder: Path, mode: str, masker: Masker, caps: Mapping[str, int | str]) -> None:
        self._shelf = DiskCache(folder)
        self._mode = mode
        self._masker = masker
        self._caps = caps
        self._claims: dict[CacheAddress, tuple[Ticket, asyncio.Event]] = {}
        self._held: dict[Ticket, CacheAddress] = {}
        """Claimed, or waited for."""
        self._refreshed = DiskBackedDict() if mode == "refresh" else None
        self._wrote = False
        self._neighbours: dict[str, Neighbours] = {}

    async def recall(self, ticket: Ticket, slot: CacheAddress, patient: bool) -> bytes | None:
        self._held[ticket] = slot
        while patient and slot in self._claims and ticket in self._held:
            await self._claims[slot][1].wait()
        stored = self._shelf.get(slot) if self._refreshed is None or repr(slot) in self._refreshed else None
        if stored is None and self._mode != "only" and ticket in self._held:
            self._claims.setdefault(slot, (ticket, asyncio.Event()))
        else:
            self._held.pop(ticket, None)
        return None if stored is None else msgspec.json.encode(stored.value)

    def unmask(self, slot: CacheAddress, key: bytes) -> bytes | None:
        """An entry's value as it was before its secrets were masked, if they are all at hand."""
        stored = self._shelf.get(slot)
        if stored is None:
            return None
        return self._masker.unmask(msgspec.json.encode(stored.value), stored.masks, _sorted(key))

    def keep(self, ticket: Ticket, slot: CacheAddress, key: bytes, value: bytes) -> str | None:
        try:
            self._put(slot, key, value)
            if self._refreshed is not None:
                self._refreshed.add(repr(slot))
        except (OSError, ValueError, sqlite3.Error) as error:
            return str(error)
        finally:
            self.release(ticket)
        self._wrote = True
        return None

    def _put(self, slot: CacheAddress, key: bytes, value: bytes) -> None:
        request = _sorted(key)
        fields = msgspec.json.decode(value)
        if fields.get("stream"):
            fields["lines"] = mark_split_secrets(fields["lines"], self._masker, request)
        masked, masks = self._masker.mask(msgspec.json.encode(fields), request)
        self._shelf.put(slot, self._masked_key(key), msgspec.json.decode(masked), masks)

    def _masked_key(self, key: bytes) -> Any:
        return msgspec.json.decode(self._masker.secrets.mask_bytes(key))

    def explain(self, slot: CacheAddress, key: bytes) -> str:
        stored = self._shelf.get(slot)
        if stored and MASK_BYTES in msgspec.json.encode(stored.value):
            return (
                f"a secret is masked in its entry, {slot.namespace}/{entry_name(slot)}, and cannot be restored, so a "
                "replay could hide a leak. A recording can restore a secret that is in the request"
            )
        if slot.namespace not in self._neighbours:
            self._neighbours[slot.namespace] = Neighbours(self._shelf, slot.namespace)
        return self._neighbours[slot.namespace].explain(slot, self._masked_key(key))

    def release(self, ticket: Ticket) -> None:
        slot = self._held.pop(ticket, None)
        if slot in self._claims and self._claims[slot][0] == ticket:
            self._claims.pop(slot)[1].set()

    def forget(self, trial: str) -> None:
        for ticket in [ticket for ticket in self._held if ticket.trial == trial]:
            self.release(ticket)

    def close(self) -> None:
        if self._wrote:
            with suppress(OSError):
                enforce_caps(self._shelf, self._caps)
