"""The pages as a copy that needs no server: one HTML file, or a static site."""

import gzip
from base64 import b64encode
from collections import deque
from collections.abc import Iterator
from hashlib import sha256
from itertools import chain, islice
from urllib.parse import urlencode

import msgspec
from markupsafe import Markup

from trialkit.analysis.queries import Found
from trialkit.core.errors import UsageError
from trialkit.core.outputs import Attachment
from trialkit.core.runs import Run
from trialkit.core.trials import STATUSES
from trialkit.core.values import digest
from trialkit.pages.listing import ROWS
from trialkit.pages.rendering import asset, content, document
from trialkit.pages.routes import page_at
from trialkit.pages.site import Page, Query, Site, safe_type, whole_number
from trialkit.store.browsing import stored_briefs
from trialkit.store.database import Store

MOST_TRIALS = 2000
"""Of each run. Those that did not pass come first."""
MOST_RECORDED = 40 * 1024**2
"""Bytes of one run's trials."""
MOST_FILE, MOST_FILES = 2 * 1024**2, 20 * 1024**2
"""Bytes of one attachment, and of all."""

_POLICY = "default-src 'none'; img-src data:; media-src data:; base-uri 'none'; form-action 'none'; "


class _Copy:
    """Links that note their targets, so that drawing one page leads to all the others."""

    def __init__(self, store: Store, runs: list[Run], start: str, single: bool) -> None:
        self.site = Site(store, self, only=runs)
        self._single = single
        self._start = start
        self._runs = {run.id for run in runs}
        self._room = MOST_FILES
        self._seen: set[str] = set()
        self._pending: deque[tuple[str, str, Query]] = deque()
        for run in runs:
            self.site.listed[run.id] = self._held(run)
        self._trials = {found.brief.id for listed in self.site.listed.values() for found in listed}

    def _held(self, run: Run) -> list[Found]:
        store, held, size = self.site.store, [], 0
        order = sorted(STATUSES, key=lambda status: status == "passed")
        for place, brief in islice(chain(*(stored_briefs(store.db, run, status=s) for s in order)), MOST_TRIALS):
            if (size := size + len(msgspec.json.encode(store.trials.get(brief.id)))) > MOST_RECORDED:
                break
            held.append(self.site.found(run, place, brief))
        return sorted(held, key=lambda found: (found.place, found.brief.repeat))

    def page(self, path: str, query: Query) -> str | None:
        if not self._holds(path, query):
            return None
        in_browser = f"?{urlencode(query)}" if query and path.endswith("/trials") else ""
        own = {} if in_browser else query
        if self._single:
            name = path + (f"?{urlencode(own)}" if own else "")
        else:
            stem = "index" if path == self._start else path.strip("/").replace("/", "-") or "runs"
            name = stem + (f"-{digest(dict(own))[:10]}" if own else "") + ".html"
        if name not in self._seen:
            self._seen.add(name)
            self._pending.append((name, path, own))
        return "#" * self._single + name + in_browser

    def _holds(self, path: str, query: Query) -> bool:
        _, section, id, *_ = f"{path}//".split("/")
        if (whole_number(query, "page") or 0) * ROWS >= MOST_TRIALS or path.endswith("/review"):
            return False
        if section == "compare":
            return {query["head"], query.get("base", query["head"])} <= self._runs
        return id in {"runs": self._runs, "trials": self._trials}.get(section, {id}) and not (
            self._single and path == "/"
        )

    def file(self, trial: str, name: str, attachment: Attachment) -> str | None:
        """As data, so that an attached page never gets an address on the site's origin."""
        data = self.site.store.blobs.get(attachment.blob) if attachment.size <= min(MOST_FILE, self._room) else None
        if data is None:
            return None
        self._room -= len(data)
        return f"data:{safe_type(attachment)};base64,{b64encode(data).decode()}"

    def pages(self) -> Iterator[tuple[str, str, Page]]:
        """Each page's name, path and content. The caller must draw each before it asks for the next."""
        self.page(self._start, {})
        while self._pending:
            name, path, query = self._pending.popleft()
            try:
                yield name, path, page_at(self.site, path, query)
            except UsageError as error:
                yield name, path, Page("message.html", "Not here", {"message": str(error)})


def single_file(store: Store, run: Run) -> str:
    """The run's page stands as HTML, and the others are compressed beside it."""
    copy = _Copy(store, [run], f"/runs/{run.id}", single=True)
    pages = copy.pages()
    _, path, first = next(pages)
    content(copy.site, first)
    others = {name: [page.title, str(content(copy.site, page))] for name, _, page in pages}
    packed = b64encode(gzip.compress(msgspec.json.encode(others), mtime=0)).decode()
    script = asset("app.js")
    checksum = b64encode(sha256(script.encode()).digest()).decode()
    policy = f"{_POLICY}style-src 'unsafe-inline'; script-src 'sha256-{checksum}'"
    inline = {"style": Markup(asset("app.css")), "script": Markup(script), "pages": packed}
    return document(copy.site, first, path, inline=inline, policy=policy)


def static_site(store: Store, runs: list[Run]) -> Iterator[tuple[str, str]]:
    """Each file's name and text. They all go in one folder."""
    copy = _Copy(store, runs, "/", single=False)
    yield from ((name, asset(name)) for name in ("app.css", "app.js"))
    policy = f"{_POLICY}style-src 'self' 'unsafe-inline'; script-src 'self'"
    yield from ((name, document(copy.site, page, path, policy=policy)) for name, path, page in copy.pages())
