"""Serves a store's pages, read-only. Both `view` and `serve` build on it."""

import asyncio
import re
from collections.abc import Callable
from contextlib import AbstractContextManager
from itertools import islice
from urllib.parse import quote

from aiohttp import web

from trialkit.core.errors import UsageError
from trialkit.pages.rendering import asset, document
from trialkit.pages.routes import page_at
from trialkit.pages.site import Page, Query, Site, safe_type
from trialkit.store.browsing import last_touched, newest_trial

Opener = Callable[[], AbstractContextManager[Site]]
"""Opens the store for one request, on the thread that answers it."""

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; "
    "img-src 'self' data:; media-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_ASSETS = {"/app.css": "text/css", "/app.js": "text/javascript"}


def go_to(address: str | None) -> web.Response:
    return web.Response(status=303, headers=HEADERS | {"Location": address or "/"})


async def answer(open_site: Opener, path: str, respond: Callable[[Site], Page | web.Response]) -> web.Response:
    """Off the event loop, since a page may read many trials. A UsageError becomes a page that says it."""

    def work() -> web.Response:
        with open_site() as site:
            status, version = 200, version_of(site)  # Before the page, so that a change while it is drawn is seen.
            try:
                made = respond(site)
            except UsageError as error:
                made, status = Page("message.html", "That did not work", {"message": str(error)}), 404
            if isinstance(made, web.Response):
                return made
            text = document(site, made, path, version=version)
            return web.Response(text=text, status=status, content_type="text/html", headers=HEADERS)

    return await asyncio.to_thread(work)


async def read(open_site: Opener, path: str, query: Query) -> web.Response:
    """Answer a GET of `path`, which is relative to the site's base."""
    if path in _ASSETS:
        return web.Response(text=asset(path[1:]), content_type=_ASSETS[path], headers=HEADERS)
    if path == "/changes":
        return await answer(open_site, path, lambda site: web.Response(text=version_of(site), headers=HEADERS))
    if file := re.fullmatch(r"/trials/(\w+)/file", path):
        return await answer(open_site, path, lambda site: _attachment(site, file[1], query.get("name", "")))
    return await answer(open_site, path, lambda site: page_at(site, path, query))


def version_of(site: Site) -> str:
    """Changes when a trial is stored, and when a run starts, ends or dies."""
    states = [f"{run.id}{run.state[0]}" for run in islice(site.history(), 10)]
    return f"{newest_trial(site.store.db)} {last_touched(site.store.db)} {' '.join(states)}"


def _attachment(site: Site, trial: str, name: str) -> web.Response:
    """Always a download, in a sandbox, so an attached page or SVG never runs here. `<img>` shows it all the same."""
    attachment = site.trial(trial).result().trial.attachments.get(name)
    if not attachment or (content := site.store.blobs.get(attachment.blob)) is None:
        raise UsageError(f'trial {trial} has no file "{name}"')
    headers = HEADERS | {
        "Content-Security-Policy": "sandbox; default-src 'none'",
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(name.rpartition('/')[2], safe='')}",
    }
    return web.Response(body=content, content_type=safe_type(attachment), headers=headers)
