"""What `run --failed` picks out of an earlier run."""

import sqlite3
from collections.abc import Container, Iterable, Iterator
from typing import NamedTuple
from weakref import finalize

from trialkit.core.cases import Variant
from trialkit.core.errors import NothingToRun
from trialkit.core.runs import Run
from trialkit.store.database import Store


class Only(NamedTuple):
    """The part of an eval that an earlier run picks out."""

    cases: Container[str]
    variants: list[Variant]


class _Ids:
    """A set in a nameless database, which moves to disk as it grows."""

    def __init__(self) -> None:
        self._db = sqlite3.connect("", check_same_thread=False)
        finalize(self, self._db.close)
        self._db.execute("CREATE TABLE ids (id TEXT PRIMARY KEY) WITHOUT ROWID")

    def add(self, ids: Iterable[str]) -> bool:
        """Whether there were any."""
        return self._db.executemany("INSERT OR REPLACE INTO ids VALUES (?)", ((id,) for id in ids)).rowcount > 0

    def __contains__(self, id: object) -> bool:
        return self._db.execute("SELECT 1 FROM ids WHERE id = ?", (id,)).fetchone() is not None


def failed_in(store: Store, run: Run) -> dict[str, Only]:
    """For each eval, the cases and the variants that had a failed or an errored trial."""

    def cases(eval: int, variant: int) -> Iterator[str]:
        for case, briefs in store.trials.by_case(run, eval, variant):
            if any(brief.status in ("failed", "errored") for brief in briefs):
                yield case

    only = {}
    for index, info in enumerate(run.evals):
        ids = _Ids()
        if variants := [variant for at, variant in enumerate(info.variants) if ids.add(cases(index, at))]:
            only[info.name] = Only(ids, variants)
    if not only:
        raise NothingToRun(f"nothing failed or errored in run {run.id}")
    return only
