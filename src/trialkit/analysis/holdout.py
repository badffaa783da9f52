"""Splits an eval's cases into a development part, which a fix may learn from, and a held-out part, which proves it."""

from collections.abc import Iterable, Iterator
from hashlib import blake2b
from typing import Protocol

from trialkit.analysis.running_means import get_cluster
from trialkit.records.cases import Case
from trialkit.records.runs import EvalInfo
from trialkit.store.database import Store

_HASH_BYTES = 8


class SplitOptions(Protocol):
    """The options that decide the split. An `Eval` has them, and so does the `EvalInfo` that a run stores."""

    @property
    def holdout(self) -> float | None: ...

    @property
    def cluster(self) -> str | None: ...


def is_held_out(case: Case, eval: SplitOptions) -> bool:
    """Whether a case is in the held-out part. Without `holdout=`, none is.

    This depends only on the case's id or cluster, so adding, removing or reordering other cases never moves it.
    Changing the hash would move every user's split, and so expose their held-out cases.
    """
    if not eval.holdout:
        return False
    unit = get_cluster(case, eval.cluster)
    # Identical cases without ids are named DIGEST, DIGEST-2 and so on. They must stay together.
    if unit.startswith(f"case {case.digest}-"):
        unit = f"case {case.digest}"
    hashed = blake2b(unit.encode(), digest_size=_HASH_BYTES, person=b"holdout").digest()
    return bool(int.from_bytes(hashed) < eval.holdout * 256**_HASH_BYTES)


def development_cases(cases: Iterable[Case], eval: SplitOptions) -> Iterator[Case]:
    """Yield the cases that are not held out."""
    return (case for case in cases if not is_held_out(case, eval))


def flag_held_out(store: Store, info: EvalInfo) -> bytes:
    """Return one byte for each of a stored eval's cases, by position: 1 if it is held out, and otherwise 0."""
    if not info.holdout:
        return bytes(info.cases)
    return bytes(is_held_out(case, info) for case in store.cases.iter_cases(info.dataset))
