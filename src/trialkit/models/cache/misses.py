"""Explains a cache miss, usually by how the request differs from the nearest one that was recorded."""

from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from typing import Any

import msgspec
from msgspec.structs import replace

from trialkit.models.cache.disk_cache import DiskCache, StoredEntry, entry_name
from trialkit.models.cache.ignoring import describe_suggestion, find_patterns_to_ignore, remove_ignored
from trialkit.models.cache.message_files import DamagedMessage, SharedField, split_key
from trialkit.models.cache.recordings import NAMESPACE
from trialkit.tracing.host import CacheAddress
from trialkit.values.jsonable import canonical_json

MAX_SEARCHED = 50_000_000
"""Roughly how many bytes of keys are held in memory. In a larger namespace, only those keys are searched."""

_OVERHEAD_BYTES_PER_FIELD = 400
_MAX_CANDIDATES = 200
"""How many keys are compared in detail. A value that more keys than this share does not help to choose among them."""
_MAX_LONG_CANDIDATES = 8
"""How many of those may be long requests, whose messages have to be read from their files."""
_MAX_DIFFERENCES_SHOWN = 3

FlatKey = dict[str, str]
"""A cache key as a map from each path, such as `messages[0].content`, to the JSON of the value there."""


class MissExplainer:
    """An index of the keys in one namespace, by the values in them. It does not hold long requests' messages."""

    def __init__(self, cache: DiskCache, namespace: str, ignored: Sequence[str], max_bytes: int | None = None) -> None:
        """`ignored` is the `cache_ignore` setting. `max_bytes` replaces `MAX_SEARCHED`."""
        self._ignored = ignored
        self._cache = cache
        self._namespace = namespace
        self._keys_by_digest: dict[str, FlatKey] = {}
        self._long_entries_by_digest: dict[str, StoredEntry] = {}
        self._digests_by_field: dict[tuple[str, str], list[str]] = defaultdict(list)
        self._repeats: set[int] = set()
        self._bytes_used = 0
        for entry in cache.entries(namespace):
            self._repeats.add(entry.address.repeat)
            if self._bytes_used >= (max_bytes or MAX_SEARCHED) or entry.address.digest in self._keys_by_digest:
                continue
            stored = cache.read(entry.path)
            if stored is not None:
                self._add_key(entry.address.digest, stored)

    def _add_key(self, digest: str, stored: StoredEntry) -> None:
        if stored.shared:
            self._long_entries_by_digest[digest] = replace(stored, value=None)
        flat_key = dict(_flatten(stored.key))
        self._keys_by_digest[digest] = flat_key
        for path, value in (*flat_key.items(), *_list_shared_values(stored.shared)):
            self._digests_by_field[path, value].append(digest)
            self._bytes_used += _OVERHEAD_BYTES_PER_FIELD + len(value)

    def explain(self, address: CacheAddress, key: Any) -> str:
        """Return why there is no usable entry at this address."""
        cache = self._cache
        if cache.has(address):
            damaged = f"its entry, {address.namespace}/{entry_name(address)}, is damaged"
            cause = cache.find_damaged_message(address)
            return f"{damaged} ({cause})" if cause else damaged

        recorded_uses = sum(cache.has(replace(address, nth=nth)) for nth in range(address.nth))
        if recorded_uses:
            return f"this trial has now asked {address.nth + 1} times, and the recording has {recorded_uses} of them"

        recorded_repeats = [
            str(repeat) for repeat in sorted(self._repeats) if cache.has(replace(address, repeat=repeat, nth=0))
        ]
        if recorded_repeats:
            return f"it is recorded for repeat {', '.join(recorded_repeats)}, and this is repeat {address.repeat}"

        if not self._keys_by_digest:
            return f"there are no entries in {cache.root / address.namespace}"
        requested = dict(_flatten(key))
        try:
            candidates = self._read_candidates(key)
        except DamagedMessage as error:  # The file has changed since the index was made.
            return str(error)
        digest = min(candidates, key=lambda digest: _measure_distance(candidates[digest], requested))
        differences = _describe_differences(candidates[digest], requested)
        explanation = f"against the nearest entry ({digest[:12]}), {differences}"
        advice = self._advise(candidates[digest], requested)
        return f"{explanation}. {advice}" if advice else explanation

    def suggest_ignoring(self, key: Any) -> str | None:
        """Suggest a `cache_ignore` setting, if the nearest key differs from this one only by dates or UUIDs."""
        if not self._keys_by_digest:
            return None
        requested = dict(_flatten(key))
        try:
            candidates = self._read_candidates(key)
        except DamagedMessage:
            return None
        nearest = min(candidates.values(), key=lambda recorded: _measure_distance(recorded, requested))
        return self._advise(nearest, requested)

    def _advise(self, recorded: FlatKey, requested: FlatKey) -> str | None:
        """Return advice if `cache_ignore` could make the two keys of model calls the same."""
        paths = _list_differing_paths(recorded, requested)
        if self._namespace != NAMESPACE or not paths or recorded.keys() != requested.keys():
            return None
        if any(path in ("url", "model") or path.startswith(("headers.", "field_order[")) for path in paths):
            return None

        old = {path: msgspec.json.decode(recorded[path]) for path in paths}
        new = {path: msgspec.json.decode(requested[path]) for path in paths}
        if remove_ignored({"body": old}, self._ignored) == {"body": new}:
            return "That entry was recorded before cache_ignore had its present value"
        patterns = find_patterns_to_ignore([(old[path], new[path]) for path in paths])
        if not patterns:
            return None
        return describe_suggestion([*self._ignored, *patterns])

    def _read_candidates(self, key: Any) -> dict[str, FlatKey]:
        """Return the whole keys that share the most values with `key`, by their digests."""
        short_key, shared, _ = split_key(key)
        # Start with some arbitrary keys, so that there are candidates even if none shares a value.
        shared_values = Counter(dict.fromkeys(islice(self._keys_by_digest, _MAX_CANDIDATES), 0))
        for field in (*_flatten(short_key), *_list_shared_values(shared)):
            digests = self._digests_by_field.get(field, [])
            if len(digests) <= _MAX_CANDIDATES:
                shared_values.update(digests)

        candidates = {}
        long_candidates = 0
        for digest, _ in shared_values.most_common(_MAX_CANDIDATES):
            long_entry = self._long_entries_by_digest.get(digest)
            if long_entry is None:
                candidates[digest] = self._keys_by_digest[digest]
            elif long_candidates < _MAX_LONG_CANDIDATES:
                long_candidates += 1
                candidates[digest] = dict(_flatten(self._cache.read_whole_key(self._namespace, long_entry)))
        return candidates


def _list_shared_values(fields: Iterable[SharedField]) -> Iterator[tuple[str, str]]:
    """Yield what stands for a long request's messages in the index: their number, their files and the last one."""
    for field in fields:
        for value in (str(field.length), field.last, *field.files):
            yield field.name, value


def _flatten(data: Any, path: str = "") -> Iterator[tuple[str, str]]:
    """Yield the items of a `FlatKey`. The leading `body.` is left out, so that paths read as they do in a request."""
    if isinstance(data, dict) and data:
        for name, value in data.items():
            child_path = name if path in ("", "body") else f"{path}.{name}"
            yield from _flatten(value, child_path)
    elif isinstance(data, list) and data:
        for index, value in enumerate(data):
            yield from _flatten(value, f"{path}[{index}]")
    else:
        yield path, canonical_json(data)


def _list_differing_paths(recorded: FlatKey, requested: FlatKey) -> list[str]:
    return [path for path in recorded | requested if recorded.get(path) != requested.get(path)]


def _measure_distance(recorded: FlatKey, requested: FlatKey) -> float:
    """Each value that differs adds 0.25, and up to 1 more as the two texts have less in common."""
    from rapidfuzz.fuzz import ratio

    distance = 0.0
    for path in _list_differing_paths(recorded, requested):
        old, new = _excerpt_difference(recorded.get(path, ""), requested.get(path, ""), context=0, length=500)
        similarity = ratio(old, new) / 100
        distance += 0.25 + (1 - similarity)
    return distance


def _describe_differences(recorded: FlatKey, requested: FlatKey) -> str:
    paths = _list_differing_paths(recorded, requested)
    if not paths:
        return "only a masked secret differs"
    parts = []
    for path in paths[:_MAX_DIFFERENCES_SHOWN]:
        old, new = _excerpt_difference(
            recorded.get(path, "absent"), requested.get(path, "absent"), context=30, length=90
        )
        parts.append(f"{path} was {old} and is now {new}")
    if len(paths) > _MAX_DIFFERENCES_SHOWN:
        parts.append(f"and {len(paths) - _MAX_DIFFERENCES_SHOWN} more")
    return "; ".join(parts)


def _excerpt_difference(old: str, new: str, *, context: int, length: int) -> tuple[str, str]:
    """Shorten two texts to `length` characters each, starting `context` characters before they first differ."""
    from rapidfuzz.distance import Prefix

    if max(len(old), len(new)) <= length:
        return old, new
    common_prefix_length = Prefix.similarity(old, new)
    start = max(common_prefix_length - context, 0)
    return _excerpt(old, start, length), _excerpt(new, start, length)


def _excerpt(text: str, start: int, length: int) -> str:
    excerpt = text[start : start + length]
    if start > 0:
        excerpt = "…" + excerpt
    if len(text) > start + length:
        excerpt += "…"
    return excerpt
