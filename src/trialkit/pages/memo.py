"""An in-memory cache for results that take a scan of a run's trials, such as its summary or a comparison."""

from collections.abc import Callable, Hashable, Sequence
from time import monotonic
from typing import Any, NamedTuple, TypeVar

from trialkit.records.runs import Run
from trialkit.store.changes import get_latest_heartbeat, get_latest_trial_seq
from trialkit.store.database import Store

T = TypeVar("T")

_MAX_ENTRIES = 128

# A run in progress changes all the time. So that pages do not slow it down, a result that took longer than
# _SLOW_SECONDS to compute is reused for _COOLDOWN_FACTOR times as long as it took, even if it is out of date.
_SLOW_SECONDS = 0.5
_COOLDOWN_FACTOR = 10


class _Entry(NamedTuple):
    """A cached value, with what is needed to tell whether it can be reused."""

    value: Any
    run_states: Sequence[str]
    data_version: object
    cooldown_end: float


# The cache is global because a `Site` lasts for only one request.
_entries: dict[Hashable, _Entry] = {}


def memoize(store: Store, name: Hashable, compute: Callable[[], T], runs: Sequence[Run]) -> T:
    """Return the result of `compute`, reusing an earlier result with the same `name` unless `runs` have changed."""
    key = (store.root, name, *(run.id for run in runs))
    run_states = [run.state for run in runs]
    in_progress = "running" in run_states
    data_version = (
        get_latest_trial_seq(store.db) if in_progress else [get_latest_heartbeat(store.db, run.id) for run in runs]
    )

    started = monotonic()
    entry = _entries.get(key)
    if entry is not None and entry.run_states == run_states:
        is_current = entry.data_version == data_version
        if is_current or started < entry.cooldown_end:
            cached: T = entry.value
            return cached

    if len(_entries) >= _MAX_ENTRIES:
        _entries.clear()
    value = compute()
    elapsed = monotonic() - started
    cooldown = _COOLDOWN_FACTOR * elapsed if in_progress and elapsed > _SLOW_SECONDS else 0
    _entries[key] = _Entry(value, run_states, data_version, started + cooldown)
    return value
