"""The cache on disk: a folder for each namespace, and a readable JSON file for each entry."""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from heapq import heappop, heappush
from pathlib import Path
from typing import Any

import msgspec

from trialkit.disk.files import write_atomically
from trialkit.masking.reversible import Mask
from trialkit.tracing.host import CacheAddress
from trialkit.values.jsonable import digest
from trialkit.values.record import Record

MAX_READABLE = 256_000
"""Bytes of JSON above which an entry is compressed."""

_NAME = re.compile(r"([0-9a-f]{24})-(\d+)-(\d+)\.json(\.zst)?")
_UNFINISHED = re.compile(r"[0-9a-f]{24}-.*\.part")


class Stored(Record):
    key: Any
    value: Any
    check: str
    """The digest of the other fields and the entry's name."""
    masks: tuple[Mask, ...] = ()
    """What each `[masked]` in the value stands for."""


class Shelved(Record):
    slot: CacheAddress
    path: Path
    size: int
    used: float


def folder_name(name: str) -> str:
    """Any text as one harmless name, which differs from every other's even where the disk ignores case."""
    if re.fullmatch(r"[a-z0-9_][a-z0-9_.-]{0,99}", name):
        return name
    return f"{re.sub(r'[^A-Za-z0-9_.-]+', '_', name)[-60:].lstrip('.')}~{digest(name.encode(errors='replace'))}"


def entry_name(slot: CacheAddress) -> str:
    return f"{slot.digest}-{slot.repeat}-{slot.nth}"


class DiskCache:
    """It touches only files with an entry's name, so the folder may hold others."""

    def __init__(self, root: Path) -> None:
        self.root = root

    def paths(self, slot: CacheAddress) -> tuple[Path, Path]:
        stem = f"{self.root}/{slot.namespace}/{entry_name(slot)}"
        return Path(f"{stem}.json"), Path(f"{stem}.json.zst")

    def has(self, slot: CacheAddress) -> bool:
        """Whole or damaged."""
        return any(path.exists() for path in self.paths(slot))

    def get(self, slot: CacheAddress) -> Stored | None:
        """The entry, or None if there is none or it is damaged."""
        for path in self.paths(slot):
            if stored := self.read(path):
                with suppress(OSError):
                    os.utime(path)
                return stored
        return None

    def read(self, path: Path) -> Stored | None:
        try:
            data = path.read_bytes()
            stored = msgspec.json.decode(_unpacked(data) if path.suffix == ".zst" else data, type=Stored)
        except (OSError, ValueError, RecursionError):
            return None
        check = digest([stored.key, stored.value, path.name.partition(".")[0], *stored.masks])
        return stored if stored.check == check else None

    def put(self, slot: CacheAddress, key: Any, value: Any, masks: tuple[Mask, ...] = ()) -> None:
        check = digest([key, value, entry_name(slot), *masks])
        data = msgspec.json.encode(Stored(key, value, check, masks))
        path, other = self.paths(slot)
        if len(data) > MAX_READABLE:
            import zstandard

            path, other, data = other, path, zstandard.compress(data)
        else:
            data = msgspec.json.format(data, indent=1) + b"\n"
        write_atomically(path, data)
        other.unlink(missing_ok=True)

    def namespaces(self) -> list[str]:
        return sorted(path.name for path in self.root.glob("*") if path.is_dir())

    def entries(self, namespace: str) -> Iterator[Shelved]:
        """In no order, so that they need not all be in memory."""
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(self.root / namespace) as files:
            for file in files:
                if found := _NAME.fullmatch(file.name):
                    with suppress(OSError):
                        status = file.stat()
                        slot = CacheAddress(namespace, found[1], int(found[2]), int(found[3]))
                        yield Shelved(slot, Path(file.path), status.st_size, status.st_mtime)

    def leftovers(self, namespace: str) -> list[Path]:
        """Of writes that were killed half way."""
        return [path for path in (self.root / namespace).glob("*.part") if _UNFINISHED.fullmatch(path.name)]

    def prune(self, namespace: str, entries: float, size: float) -> int:
        """Remove the least recently used until the rest fit. Gives the number removed."""
        kept: list[tuple[float, str, int]] = []
        removed, total, last_removed = 0, 0, -math.inf
        for entry in self.entries(namespace):
            heappush(kept, (entry.used, str(entry.path), entry.size))
            total += entry.size
            while kept and (len(kept) > entries or total > size or kept[0][0] < last_removed):
                used, path, freed = heappop(kept)
                Path(path).unlink(missing_ok=True)
                removed, total, last_removed = removed + 1, total - freed, max(last_removed, used)
        return removed


def _unpacked(data: bytes) -> bytes:
    import zstandard

    try:
        return zstandard.decompress(data)
    except (zstandard.ZstdError, MemoryError) as error:
        raise ValueError(error) from None
