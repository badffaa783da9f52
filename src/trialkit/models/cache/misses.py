"""Says how a request differs from the nearest one that was recorded."""

from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import islice
from typing import Any

from msgspec.structs import replace

from trialkit.models.cache.disk_cache import DiskCache, entry_name
from trialkit.tracing.host import CacheAddress
from trialkit.values.jsonable import canonical_json

MAX_SEARCHED = 50_000_000
"""Bytes of keys in memory, roughly. In a larger namespace, the nearest entry is the nearest of those."""
_LEAF_BYTES = 400
_COMMON = 200
"""A value that more entries than this share tells them apart no better than none."""
_SHOWN = 3


class Neighbours:
    """The keys of one namespace, found by the values in them."""

    def __init__(self, shelf: DiskCache, namespace: str) -> None:
        self._shelf = shelf
        self._keys: dict[str, dict[str, str]] = {}
        self._having: dict[tuple[str, str], list[str]] = defaultdict(list)
        self._repeats: set[int] = set()
        room = MAX_SEARCHED
        for entry in shelf.entries(namespace):
            self._repeats.add(entry.slot.repeat)
            if room > 0 and (name := entry.slot.digest) not in self._keys and (stored := shelf.read(entry.path)):
                self._keys[name] = dict(_leaves(stored.key))
                for leaf in self._keys[name].items():
                    self._having[leaf].append(name)
                    room -= _LEAF_BYTES + len(leaf[1])

    def explain(self, slot: CacheAddress, key: Any) -> str:
        has = self._shelf.has
        if has(slot):
            return f"its entry, {slot.namespace}/{entry_name(slot)}, is damaged"
        if uses := sum(has(replace(slot, nth=nth)) for nth in range(slot.nth)):
            return f"this trial has now asked {slot.nth + 1} times, and the recording has {uses} of them"
        if repeats := [str(each) for each in sorted(self._repeats) if has(replace(slot, repeat=each, nth=0))]:
            return f"it is recorded for repeat {', '.join(repeats)}, and this is repeat {slot.repeat}"
        if not self._keys:
            return f"there are no entries in {self._shelf.root / slot.namespace}"
        asked = dict(_leaves(key))
        name = self._nearest(asked)
        had = self._keys[name]
        paths = [path for path in had | asked if had.get(path) != asked.get(path)]
        said = [_difference(path, had.get(path), asked.get(path)) for path in paths[:_SHOWN]]
        more = [f"and {len(paths) - _SHOWN} more"] if len(paths) > _SHOWN else []
        return f"against the nearest entry ({name[:12]}), {'; '.join(said + more) or 'only a masked secret differs'}"

    def _nearest(self, asked: dict[str, str]) -> str:
        from rapidfuzz.fuzz import ratio

        shared: Counter[str] = Counter(dict.fromkeys(islice(self._keys, _COMMON), 0))
        for leaf in asked.items():
            if len(names := self._having.get(leaf, ())) <= _COMMON:
                shared.update(names)

        def distance(name: str) -> float:
            had = self._keys[name]
            pairs = [(had.get(path, ""), asked.get(path, "")) for path in had | asked]
            return sum(1.25 - ratio(*_from_difference(old, new, 0, 500)) / 100 for old, new in pairs if old != new)

        return min((name for name, _ in shared.most_common(_COMMON)), key=distance)


def _leaves(data: Any, path: str = "") -> Iterator[tuple[str, str]]:
    if isinstance(data, dict) and data:
        for name, value in data.items():
            yield from _leaves(value, f"{path}.{name}" if path not in ("", "body") else name)
    elif isinstance(data, list) and data:
        for index, value in enumerate(data):
            yield from _leaves(value, f"{path}[{index}]")
    else:
        yield path, canonical_json(data)


def _from_difference(old: str, new: str, before: int, length: int) -> tuple[str, str]:
    from rapidfuzz.distance import Prefix

    start = max(Prefix.similarity(old, new) - before, 0) if max(len(old), len(new)) > length else 0
    old, new = ("…" * (start > 0) + t[start : start + length] + "…" * (len(t) > start + length) for t in (old, new))
    return old, new


def _difference(path: str, old: str | None, new: str | None) -> str:
    was, now = _from_difference(old or "absent", new or "absent", 30, 90)
    return f"{path} was {was} and is now {now}"
