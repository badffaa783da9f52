"""Keeps the cache within the sizes that the `cache_caps` setting gives."""

import math
import re
from collections.abc import Mapping

from trialkit.models.cache.disk_cache import DiskCache, folder_name

_SIZE = re.compile(r"(?P<number>[\d.]+) ?(?P<unit>[KMG]B)")
_BYTES_PER_UNIT = {"KB": 1000, "MB": 1000**2, "GB": 1000**3}


def enforce_caps(cache: DiskCache, caps: Mapping[str, int | str]) -> int:
    """Remove the least recently used entries of each namespace that is over its cap. Returns how many were removed.

    A cap is a number of entries, or a size such as "200MB". The cap of "*" applies to namespaces that have none.
    """
    if not caps:
        return 0
    caps_by_folder = {folder_name(name): cap for name, cap in caps.items()}
    removed = 0
    for namespace in cache.namespaces():
        cap = caps_by_folder.get(namespace, caps.get("*"))
        if isinstance(cap, int):
            removed += cache.prune(namespace, max_entries=cap, max_bytes=math.inf)
        elif cap is not None:
            removed += cache.prune(namespace, max_entries=math.inf, max_bytes=_parse_size(cap))
    return removed


def _parse_size(text: str) -> float:
    """Return a size in bytes. Text that is not a size sets no limit."""
    match = _SIZE.fullmatch(text.upper())
    if match is None:
        return math.inf
    return float(match["number"]) * _BYTES_PER_UNIT[match["unit"]]
