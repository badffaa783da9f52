"""Turns a store's pages into HTTP responses. The dashboard and the team server both use these read-only routes."""

import asyncio
import re
from collections.abc import Awaitable, Callable
from contextlib import AbstractContextManager
from itertools import islice
from urllib.parse import quote

from aiohttp import web

from trialkit.errors import UsageError
from trialkit.pages.media import safe_media_type
from trialkit.pages.query import Query
from trialkit.pages.rendering import read_asset, render_document
from trialkit.pages.routes import build_page
from trialkit.pages.site import Page, Site
from trialkit.store.changes import get_latest_heartbeat, get_latest_trial_seq

Handler = Callable[[web.Request], Awaitable[web.StreamResponse]]

SiteOpener = Callable[[], AbstractContextManager[Site]]
"""Opens the store for one request. It is called on the thread that handles the request."""

SECURITY_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; "
        "img-src 'self' data:; media-src 'self'; connect-src 'self'; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}
_ASSET_MEDIA_TYPES = {"/app.css": "text/css", "/app.js": "text/javascript"}


def redirect(location: str | None) -> web.Response:
    """Return a "303 See Other" response that leads to `location`, or to the home page if there is none."""
    return web.Response(status=303, headers=SECURITY_HEADERS | {"Location": location or "/"})


async def run_view(open_site: SiteOpener, path: str, view: Callable[[Site], Page | web.Response]) -> web.Response:
    """Call `view` and render the page that it returns. A `UsageError` becomes a 404 page that shows the message.

    The work is done on a thread, because a page may read many trials and would block the event loop.
    """

    def respond() -> web.Response:
        with open_site() as site:
            # The version is read first, so that the browser notices a change made while the page is being built.
            version = _data_version(site)
            status = 200
            try:
                result = view(site)
            except UsageError as error:
                result = Page("message.html", "That did not work", {"message": str(error)})
                status = 404
            if isinstance(result, web.Response):
                return result
            html = render_document(site, result, path, version=version)
            return web.Response(text=html, status=status, content_type="text/html", headers=SECURITY_HEADERS)

    return await asyncio.to_thread(respond)


async def handle_get(open_site: SiteOpener, path: str, query: Query) -> web.Response:
    """Serve an asset, the data version, an attachment or a page. `path` is relative to the site's base path."""
    if path in _ASSET_MEDIA_TYPES:
        asset = read_asset(path.removeprefix("/"))
        return web.Response(text=asset, content_type=_ASSET_MEDIA_TYPES[path], headers=SECURITY_HEADERS)

    if path == "/changes":
        return await run_view(open_site, path, _version_response)

    if match := re.fullmatch(r"/trials/(\w+)/file", path):
        trial_id = match[1]
        name = query.get("name", "")
        return await run_view(open_site, path, lambda site: _attachment_response(site, trial_id, name))

    return await run_view(open_site, path, lambda site: build_page(site, path, query))


def _data_version(site: Site) -> str:
    """Return a string that changes when a trial is stored and when a run starts, ends or dies. Live pages poll it."""
    run_states = " ".join(f"{run.id}{run.state[0]}" for run in islice(site.history(), 10))
    return f"{get_latest_trial_seq(site.store.db)} {get_latest_heartbeat(site.store.db)} {run_states}"


def _version_response(site: Site) -> web.Response:
    return web.Response(text=_data_version(site), headers=SECURITY_HEADERS)


def _attachment_response(site: Site, trial_id: str, name: str) -> web.Response:
    """Serve a trial's attachment.

    It is always a sandboxed download, so that an attached HTML page or SVG cannot run scripts on this origin.
    An `<img>` element can still display it.
    """
    trial = site.get_trial(trial_id).result().trial
    attachment = trial.attachments.get(name)
    content = site.store.blobs.get(attachment.blob) if attachment else None
    if attachment is None or content is None:
        raise UsageError(f'trial {trial_id} has no file "{name}"')

    _, _, filename = name.rpartition("/")
    headers = SECURITY_HEADERS | {
        "Content-Security-Policy": "sandbox; default-src 'none'",
        "Content-Disposition": f"attachment; filename*=UTF-8''{quote(filename, safe='')}",
    }
    return web.Response(body=content, content_type=safe_media_type(attachment), headers=headers)
