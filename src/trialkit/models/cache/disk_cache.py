"""The cache on disk: a folder for each namespace, and a readable JSON file for each entry.

The messages of a long request are kept in files of their own, which entries share. See `message_files`.
"""

import math
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from heapq import heappop, heappush
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from trialkit.disk.files import write_atomically
from trialkit.masking.reversible import Mask
from trialkit.models.cache.message_files import DamagedMessage, MessageFiles, SharedField, split_key
from trialkit.tracing.host import CacheAddress
from trialkit.values.jsonable import digest
from trialkit.values.record import Record

MAX_READABLE = 256_000
"""Bytes of JSON above which an entry is compressed."""

_ENTRY_FILE = re.compile(r"(?P<digest>[0-9a-f]{24})-(?P<repeat>\d+)-(?P<nth>\d+)\.json(\.zst)?")
_PARTIAL_FILE = re.compile(r"[0-9a-f]{24}[-.].*\.part")


class StoredEntry(Record):
    """The content of an entry's file."""

    key: Any
    value: Any
    check: str
    """A checksum of the other fields and the entry's name. It reveals a file that was edited, damaged or renamed."""
    masks: tuple[Mask, ...] = ()
    """What each `[masked]` in the value stands for."""
    shared: tuple[SharedField, ...] = ()
    """The fields of the request that are in message files. They are None in `key`."""


class EntryFile(Record):
    """What a folder's listing says about an entry."""

    address: CacheAddress
    path: Path
    size: int
    last_used: float
    """The file's modification time, which each hit updates."""


class _PruneCandidate(NamedTuple):
    """An entry in a heap that has the least recently used first."""

    last_used: float
    path: str
    size: int


def folder_name(name: str) -> str:
    """Turn any text into a safe folder name. Different texts get different names, even where the disk ignores case."""
    if re.fullmatch(r"[a-z0-9_][a-z0-9_.-]{0,99}", name):
        return name
    readable = re.sub(r"[^A-Za-z0-9_.-]+", "_", name)[-60:].lstrip(".")
    return f"{readable}~{digest(name.encode(errors='replace'))}"


def entry_name(address: CacheAddress) -> str:
    """Return the name of an entry's file, without its extension."""
    return f"{address.digest}-{address.repeat}-{address.nth}"


class DiskCache:
    """Reads and writes entry files. It ignores files with other names, so the folder may hold some."""

    def __init__(self, root: Path) -> None:
        self.root = root
        self._message_files: dict[str, MessageFiles] = {}

    def message_files(self, namespace: str) -> MessageFiles:
        if namespace not in self._message_files:
            self._message_files[namespace] = MessageFiles(self.root / namespace)
        return self._message_files[namespace]

    def paths(self, address: CacheAddress) -> tuple[Path, Path]:
        """Return the paths of an entry's plain file and its compressed file. Normally at most one exists."""
        stem = f"{self.root}/{address.namespace}/{entry_name(address)}"
        return Path(f"{stem}.json"), Path(f"{stem}.json.zst")

    def has(self, address: CacheAddress) -> bool:
        """Whether the entry has a file, even a damaged one."""
        return any(path.exists() for path in self.paths(address))

    def get(self, address: CacheAddress) -> StoredEntry | None:
        """Return an entry and mark it as used. Returns None if it is missing or damaged."""
        for path in self.paths(address):
            stored = self.read(path)
            if stored is not None:
                with suppress(OSError):  # The cache may be read-only.
                    os.utime(path)
                return stored
        return None

    def read(self, path: Path) -> StoredEntry | None:
        """Return the entry in a file, or None if the file or any of its messages is missing or damaged."""
        stored = self._read_file(path)
        if stored is None or self._find_damaged_message(path.parent.name, stored):
            return None
        return stored

    def read_whole_key(self, namespace: str, stored: StoredEntry) -> Any:
        """Return an entry's key with its messages. Raises `DamagedMessage`."""
        return self.message_files(namespace).join_key(stored.key, stored.shared)

    def find_damaged_message(self, address: CacheAddress) -> str | None:
        """If an entry's own file is whole but one of its messages is not, say which."""
        for path in self.paths(address):
            stored = self._read_file(path)
            if stored is not None:
                return self._find_damaged_message(address.namespace, stored)
        return None

    def _find_damaged_message(self, namespace: str, stored: StoredEntry) -> str | None:
        try:
            for field in stored.shared:
                self.message_files(namespace).check(field.files)
        except DamagedMessage as error:
            return str(error)
        return None

    def _read_file(self, path: Path) -> StoredEntry | None:
        try:
            data = path.read_bytes()
            if path.suffix == ".zst":
                data = _decompress(data)
            stored = msgspec.json.decode(data, type=StoredEntry)
        except (OSError, ValueError, RecursionError):
            return None
        name, _, _ = path.name.partition(".")
        if stored.check != _calculate_checksum(name, stored):
            return None
        return stored

    def put(self, address: CacheAddress, key: Any, value: Any, masks: tuple[Mask, ...] = ()) -> None:
        """Write an entry, replacing any that has the same address."""
        short_key, shared, files = split_key(key)
        # The messages are written first, so that no reader finds an entry without them.
        self.message_files(address.namespace).write(files)
        stored = StoredEntry(short_key, value, "", masks, shared)
        data = msgspec.json.encode(replace(stored, check=_calculate_checksum(entry_name(address), stored)))
        plain_path, compressed_path = self.paths(address)
        if len(data) > MAX_READABLE:
            import zstandard

            write_atomically(compressed_path, zstandard.compress(data))
            plain_path.unlink(missing_ok=True)
        else:
            write_atomically(plain_path, msgspec.json.format(data, indent=1) + b"\n")
            compressed_path.unlink(missing_ok=True)

    def namespaces(self) -> list[str]:
        return sorted(path.name for path in self.root.glob("*") if path.is_dir())

    def entries(self, namespace: str) -> Iterator[EntryFile]:
        """Yield a namespace's entries. They are in no order, so that they need not all be in memory."""
        with suppress(FileNotFoundError, NotADirectoryError), os.scandir(self.root / namespace) as files:
            for file in files:
                match = _ENTRY_FILE.fullmatch(file.name)
                if match is None:
                    continue
                try:
                    status = file.stat()
                except OSError:  # Another process may have just removed it.
                    continue
                address = CacheAddress(namespace, match["digest"], int(match["repeat"]), int(match["nth"]))
                yield EntryFile(address, Path(file.path), status.st_size, status.st_mtime)

    def leftovers(self, namespace: str) -> list[Path]:
        """Return the temporary files of writes that were killed part way."""
        return [path for path in (self.root / namespace).rglob("*.part") if _PARTIAL_FILE.fullmatch(path.name)]

    def prune(self, namespace: str, max_entries: float, max_bytes: float) -> int:
        """Remove the least recently used entries until the rest fit both limits. Returns how many were removed."""
        removed = self._prune_entry_files(namespace, max_entries, max_bytes)
        if removed or max_bytes < math.inf:
            removed += self.prune_messages(namespace, max_bytes)
        return removed

    def prune_messages(self, namespace: str, max_bytes: float = math.inf) -> int:
        """Remove the message files that no entry uses.

        First remove the least recently used entries, until the rest fit in `max_bytes` together with their messages.
        Returns how many entries were removed.
        """
        message_files = self.message_files(namespace)
        sizes = message_files.sizes()
        if not sizes:
            return 0

        unused = set(sizes)
        seen: set[str] = set()
        total_bytes = 0
        removed = 0
        for entry in sorted(self.entries(namespace), key=lambda entry: entry.last_used, reverse=True):
            stored = self._read_file(entry.path)
            names = [name for field in stored.shared for name in field.files] if stored else []
            first_used_here = message_files.mark_used(names, seen)
            total_bytes += entry.size + sum(sizes.get(name, 0) for name in first_used_here)
            if total_bytes <= max_bytes:
                unused.difference_update(first_used_here)
            else:
                entry.path.unlink(missing_ok=True)
                removed += 1
        message_files.delete(unused)
        return removed

    def _prune_entry_files(self, namespace: str, max_entries: float, max_bytes: float) -> int:
        """Prune without counting message files. This takes one pass, and holds in memory only the entries that fit."""
        kept: list[_PruneCandidate] = []
        kept_bytes = 0
        removed = 0
        newest_removed = -math.inf
        for entry in self.entries(namespace):
            heappush(kept, _PruneCandidate(entry.last_used, str(entry.path), entry.size))
            kept_bytes += entry.size
            while kept:
                oldest = kept[0]
                fits = len(kept) <= max_entries and kept_bytes <= max_bytes
                # Entries come in no order. One that fits must still go if a newer one has been removed.
                if fits and oldest.last_used >= newest_removed:
                    break
                heappop(kept)
                Path(oldest.path).unlink(missing_ok=True)
                removed += 1
                kept_bytes -= oldest.size
                newest_removed = max(newest_removed, oldest.last_used)
        return removed


def _calculate_checksum(name: str, stored: StoredEntry) -> str:
    return digest([stored.key, stored.value, name, *stored.masks, *stored.shared])


def _decompress(data: bytes) -> bytes:
    """Raises ValueError if the data is damaged."""
    import zstandard

    try:
        return zstandard.decompress(data)
    except (zstandard.ZstdError, MemoryError) as error:
        raise ValueError(error) from None
