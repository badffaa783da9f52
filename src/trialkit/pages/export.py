"""Exports the pages in a form that needs no server: a single HTML file, or a static site."""

import gzip
from base64 import b64encode
from collections import deque
from collections.abc import Iterator
from hashlib import sha256
from itertools import chain, islice
from typing import NamedTuple
from urllib.parse import urlencode

import msgspec
from markupsafe import Markup

from trialkit.analysis.queries import FoundTrial
from trialkit.errors import UsageError
from trialkit.pages.media import safe_media_type
from trialkit.pages.query import ROWS_PER_PAGE, Query, get_page_number
from trialkit.pages.rendering import read_asset, render_content, render_document
from trialkit.pages.routes import build_page
from trialkit.pages.site import Page, Site
from trialkit.records.outputs import Attachment
from trialkit.records.runs import Run
from trialkit.records.trials import TRIAL_STATUSES, pack_result
from trialkit.store.database import Store
from trialkit.store.trial_queries import query_summaries
from trialkit.values.jsonable import digest

LEADERBOARD_PATH = "/leaderboard"

MAX_TRIALS_PER_RUN = 2000
MAX_TRIAL_BYTES_PER_RUN = 40 * 1024**2
MAX_DETAIL_PAGES = 300
"""The limit on pages that compare one pair of a ranking, or that list more of a comparison's changed cases."""
MAX_ATTACHMENT_BYTES = 2 * 1024**2
MAX_TOTAL_ATTACHMENT_BYTES = 20 * 1024**2

# The part of the Content-Security-Policy that both kinds of export share.
_BASE_POLICY = "default-src 'none'; img-src data:; media-src data:; base-uri 'none'; form-action 'none'; "


class _PendingPage(NamedTuple):
    """A page that has been linked to and not yet built."""

    name: str
    """The page's file name in a static site, or its URL fragment in a single file."""
    path: str
    query: Query


class _ExportedPage(NamedTuple):
    """A page that is ready to render."""

    name: str
    path: str
    page: Page


class _Crawler:
    """Finds the pages to export. It implements `Links`, and queues each page that a rendered page links to."""

    def __init__(self, store: Store, runs: list[Run], start_path: str, single_file: bool) -> None:
        self.site = Site(store, self, exported_runs=runs)
        self._single_file = single_file
        self._start_path = start_path
        self._attachment_bytes_left = MAX_TOTAL_ATTACHMENT_BYTES
        self._detail_pages: set[str] = set()
        self._seen_names: set[str] = set()
        self._queue: deque[_PendingPage] = deque()
        self._run_ids = {run.id for run in runs}
        self._trial_ids: set[str] = set()
        for run in runs:
            trials = self._select_trials(run)
            self.site.exported_trials[run.id] = trials
            self._trial_ids.update(trial.summary.id for trial in trials)

    def crawl(self) -> Iterator[_ExportedPage]:
        """Yield every page. The caller must render each one before asking for the next, as rendering finds links."""
        self.page_url(self._start_path, {})
        while self._queue:
            pending = self._queue.popleft()
            try:
                page = build_page(self.site, pending.path, pending.query)
            except UsageError as error:
                if pending.path == self._start_path:
                    raise
                page = Page("message.html", "Not available", {"message": str(error)})
            yield _ExportedPage(pending.name, pending.path, page)

    def page_url(self, path: str, query: Query) -> str | None:
        if not self._includes(path, query):
            return None

        browser_query = ""
        if query and "trials" in path.split("/"):
            # Each trial and each list of trials is exported once, and trial_list.js applies the query in the browser.
            browser_query = f"?{urlencode(query)}"
            query = {}

        name = self._page_name(path, query)
        if name not in self._seen_names:
            self._seen_names.add(name)
            self._queue.append(_PendingPage(name, path, query))

        if self._single_file:
            return f"#{name}{browser_query}"
        return name + browser_query

    def attachment_url(self, trial_id: str, name: str, attachment: Attachment) -> str | None:
        """Return a data URL, so that an attached HTML page never gets an address on the site's origin."""
        if attachment.size > min(MAX_ATTACHMENT_BYTES, self._attachment_bytes_left):
            return None
        content = self.site.store.blobs.get(attachment.blob)
        if content is None:
            return None
        self._attachment_bytes_left -= len(content)
        return f"data:{safe_media_type(attachment)};base64,{b64encode(content).decode()}"

    def _select_trials(self, run: Run) -> list[FoundTrial]:
        """Choose the trials that fit within the limits, preferring those that did not pass. Return them in order."""
        store = self.site.store
        statuses_with_passed_last = sorted(TRIAL_STATUSES, key=lambda status: status == "passed")
        candidates = chain.from_iterable(
            query_summaries(store.db, run, status=status) for status in statuses_with_passed_last
        )
        selected = []
        total_bytes = 0
        for place, summary in islice(candidates, MAX_TRIALS_PER_RUN):
            if place.position >= run.evals[place.eval].cases:
                continue  # A run that stopped early may have stored trials past its last case.
            found = self.site.trial_at(run, place, summary)
            total_bytes += len(msgspec.json.encode(pack_result(found.result())))
            if total_bytes > MAX_TRIAL_BYTES_PER_RUN:
                break
            selected.append(found)
        return sorted(selected, key=lambda trial: (trial.key, trial.summary.repeat))

    def _includes(self, path: str, query: Query) -> bool:
        """Return whether a page belongs in the export."""
        if path.endswith("/review"):  # Grading needs a server.
            return False
        if get_page_number(query) * ROWS_PER_PAGE >= MAX_TRIALS_PER_RUN:
            return False
        if path == "/":  # A single file has no list of runs.
            return not self._single_file

        section, _, rest = path.removeprefix("/").partition("/")
        item_id, _, _ = rest.partition("/")
        if section == "runs":
            return item_id in self._run_ids
        if section == "trials":
            return item_id in self._trial_ids
        if section == "compare":
            has_its_runs = all(query[side] in self._run_ids for side in ("base", "head") if side in query)
            return has_its_runs and self._admit_comparison(path, query)
        return True

    def _admit_comparison(self, path: str, query: Query) -> bool:
        """Count a comparison's page against `MAX_DETAIL_PAGES`, and return whether it fits."""
        if "head_variant" not in query and "change" not in query:
            return True
        name = self._page_name(path, query)
        if len(self._detail_pages) < MAX_DETAIL_PAGES:
            self._detail_pages.add(name)
        return name in self._detail_pages

    def _page_name(self, path: str, query: Query) -> str:
        if self._single_file:
            return f"{path}?{urlencode(query)}" if query else path

        stem = "index" if path == self._start_path else path.strip("/").replace("/", "-") or "runs"
        if query:
            stem += f"-{digest(dict(query))[:10]}"
        return f"{stem}.html"


def render_single_file(store: Store, *runs: Run) -> str:
    """Return one HTML file, which opens at a run's overview, or at the leaderboard of several runs.

    That page is plain HTML, and app.js decompresses the others.
    """
    start_path = LEADERBOARD_PATH if len(runs) > 1 else f"/runs/{runs[0].id}"
    crawler = _Crawler(store, list(runs), start_path, single_file=True)
    site = crawler.site
    pages = crawler.crawl()
    overview = next(pages)
    # This queues the pages that the overview and the navigation bar link to.
    render_document(site, overview.page, overview.path)

    other_pages = {}
    for exported in pages:
        other_pages[exported.name] = [exported.page.title, str(render_content(site, exported.page))]
    compressed_pages = gzip.compress(msgspec.json.encode(other_pages), mtime=0)

    script = read_asset("app.js")
    script_hash = b64encode(sha256(script.encode()).digest()).decode()
    policy = f"{_BASE_POLICY}style-src 'unsafe-inline'; script-src 'sha256-{script_hash}'"
    inline = {
        "style": Markup(read_asset("app.css")),
        "script": Markup(script),
        "pages": b64encode(compressed_pages).decode(),
    }
    return render_document(site, overview.page, overview.path, inline=inline, policy=policy)


def render_static_site(store: Store, runs: list[Run], start_path: str = "/") -> Iterator[tuple[str, str]]:
    """Yield the name and text of each file of a static site. They all go in one folder."""
    crawler = _Crawler(store, runs, start_path, single_file=False)
    for name in ("app.css", "app.js"):
        yield name, read_asset(name)
    policy = f"{_BASE_POLICY}style-src 'self' 'unsafe-inline'; script-src 'self'"
    for exported in crawler.crawl():
        yield exported.name, render_document(crawler.site, exported.page, exported.path, policy=policy)
        if exported.path.endswith("/trials"):
            # A trial's page needs the list to find its neighbours. From disk it can load a script, and nothing else.
            html = msgspec.json.encode(str(render_content(crawler.site, exported.page))).decode()
            yield exported.name.removesuffix(".html") + ".js", f"globalThis.trialListHtml = {html};\n"
