"""What pages are drawn from, and how they link to each other."""

import re
from collections.abc import Callable, Hashable, Iterator, Mapping
from contextlib import suppress
from functools import cached_property
from itertools import islice
from pathlib import Path
from time import monotonic
from typing import Any, NamedTuple, Protocol, TypeVar
from urllib.parse import urlencode

from trialkit.analysis.queries import Found
from trialkit.analysis.staleness import Present
from trialkit.analysis.summary import summarise
from trialkit.core.briefs import Brief
from trialkit.core.errors import UsageError
from trialkit.core.outputs import Attachment
from trialkit.core.runs import Run
from trialkit.core.standing import standing
from trialkit.core.summaries import Summary
from trialkit.store.browsing import last_touched, newest_trial
from trialkit.store.database import Store
from trialkit.store.trials import Place

T = TypeVar("T")
Query = Mapping[str, str]

RECENT = 50
"""The runs that a page of history, a chart and each catalogue look at."""

_MOST_KEPT = 128
_SLOW, _RESTS = 0.5, 10
"""What took this many seconds to read of a run that is going stands for this many times as long, to spare the run."""


class _Kept(NamedTuple):
    made: Any
    states: object
    version: object
    stands_until: float


_kept: dict[tuple[Path, Hashable], _Kept] = {}


class Page(NamedTuple):
    template: str
    title: str
    context: dict[str, Any]


class Links(Protocol):
    """Each gives None for what is not there to link to."""

    def page(self, path: str, query: Query) -> str | None: ...

    def file(self, trial: str, name: str, attachment: Attachment) -> str | None: ...


class ServedLinks(NamedTuple):
    base: str = ""
    """The path that the pages are served under, with no final slash."""

    def page(self, path: str, query: Query) -> str:
        return self.base + path + (f"?{urlencode(query)}" if query else "")

    def file(self, trial: str, name: str, attachment: Attachment) -> str:
        return self.page(f"/trials/{trial}/file", {"name": name})


class Site:
    """Made anew for each request or export.

    `root` is the project, where there is one to judge staleness by. `editable` pages can start runs and give grades.
    `only` narrows the site to some runs, newest first, and makes it a fixed copy that needs no server.
    """

    def __init__(
        self,
        store: Store,
        links: Links,
        *,
        root: Path | None = None,
        editable: bool = False,
        only: list[Run] | None = None,
    ) -> None:
        self.store = store
        self.links = links
        self.editable = editable
        self.fixed = only is not None
        self.name = root.name if root else ""
        self.sections: list[tuple[str, str]] = []
        """The paths and names of more pages for the navigation."""
        self.listed: dict[str, list[Found]] = {}
        """In a fixed copy, the trials of each run that it holds."""
        self._only = only
        self._present = Present(root) if root else None

    def url(self, path: str, **query: object) -> str | None:
        return self.links.page(path, {key: str(value) for key, value in query.items() if value not in (None, "")})

    def history(self) -> Iterator[Run]:
        return self.store.runs.history() if self._only is None else iter(self._only)

    @cached_property
    def recent(self) -> list[Run]:
        return list(islice(self.history(), RECENT))

    def run(self, reference: str) -> Run:
        return self.store.runs.get(reference)

    def earlier(self, run: Run, eval: str | None = None) -> Iterator[Run]:
        """Recent runs before this one that share an eval with it, newest first."""
        names = {eval} if eval else {info.name for info in run.evals}
        for other in self.recent:
            if other.started < run.started and other.project == run.project and names & {i.name for i in other.evals}:
                yield other

    def kept(self, name: Hashable, make: Callable[[], T], *runs: Run) -> T:
        """For what reads every trial of `runs`. It is made again once they change."""
        db, going = self.store.db, any(run.state == "running" for run in runs)
        key, states = (self.store.root, (name, *(run.id for run in runs))), [run.state for run in runs]
        version = newest_trial(db) if going else [last_touched(db, run.id) for run in runs]
        known, began = _kept.get(key), monotonic()
        if not known or known.states != states or (known.version != version and began >= known.stands_until):
            if len(_kept) >= _MOST_KEPT:
                _kept.clear()
            fresh, took = make(), monotonic() - began
            known = _kept[key] = _Kept(fresh, states, version, began + _RESTS * took * (going and took > _SLOW))
        made: T = known.made
        return made

    def summary(self, run: Run) -> Summary:
        """A run that is going, or was killed, has none saved."""
        return self.store.runs.summary(run.id) or self.kept("summary", lambda: summarise(self.store, run), run)

    def status(self, run: Run) -> str:
        return "running" if run.state == "running" else standing(self.summary(run))

    def stale(self, run: Run) -> list[str]:
        present = self._present if not run.imported else None
        return list(dict.fromkeys(why for info in run.evals for why in (present.changes(run, info) if present else ())))

    def found(self, run: Run, place: Place, brief: Brief) -> Found:
        case = self.store.cases.at(run.evals[place.eval].dataset, place.position)
        return Found(self.store, run, place, case.id, brief)

    def trial(self, id: str) -> Found:
        hit = self.store.trials.find(id)
        if not hit or not (brief := self.store.trials.brief(hit[2])):
            raise UsageError(f'there is no trial "{id}". It may not have finished.')
        return self.found(self.run(hit[0]), hit[1], brief)


def safe_type(attachment: Attachment) -> str:
    """Only what a page shows in place keeps its media type."""
    return attachment.media_type if is_media(attachment) else "application/octet-stream"


def is_media(attachment: Attachment) -> bool:
    return bool(re.fullmatch(r"(image|audio|video)/[\w.+-]+", attachment.media_type))


def whole_number(query: Query, key: str, below: int = 10**9) -> int | None:
    with suppress(KeyError, ValueError):
        return number if 0 <= (number := int(query[key])) < below else None
    return None
