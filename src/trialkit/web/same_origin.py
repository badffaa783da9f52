"""Protects the dashboard and the team server from other websites that are open in the user's browser."""

from aiohttp import web

from trialkit.web.responses import Handler

_LOOPBACK_HOSTS = ("127.0.0.1", "localhost", "::1")


@web.middleware
async def require_same_origin(request: web.Request, handler: Handler) -> web.StreamResponse:
    """Block DNS rebinding, which would let another site read our pages, and forms that another site submits (CSRF)."""
    if _strip_port(request.host) not in _LOOPBACK_HOSTS:
        raise web.HTTPForbidden(text="The dashboard accepts only requests addressed to localhost.")
    if _is_cross_origin(request):
        raise web.HTTPForbidden(text="The dashboard does not accept requests from other websites.")
    return await handler(request)


def is_from_own_page(request: web.Request) -> bool:
    """Return whether a browser vouches that one of this server's pages sent a POST. No page can forge these headers."""
    if "Sec-Fetch-Site" in request.headers:
        return request.headers["Sec-Fetch-Site"] == "same-origin"
    # Over plain HTTP, browsers send only the Origin. A reverse proxy may have replaced the Host.
    _, _, origin_host = request.headers.get("Origin", "").partition("://")
    return bool(origin_host) and origin_host in (request.host, request.headers.get("X-Forwarded-Host"))


def _strip_port(host: str) -> str:
    """Return the host name in a Host header, such as `localhost:8321` or `[::1]:8321`."""
    separator = "]" if "]" in host else ":"
    name, _, _ = host.removeprefix("[").rpartition(separator)
    return name or host


def _is_cross_origin(request: web.Request) -> bool:
    own_origin = f"http://{request.host}"
    if request.headers.get("Origin", own_origin) != own_origin:
        return True
    # Following a link from another site is harmless, because that site cannot read the response.
    if request.method == "GET" and request.headers.get("Sec-Fetch-Dest") == "document":
        return False
    return request.headers.get("Sec-Fetch-Site") in ("cross-site", "same-site")
