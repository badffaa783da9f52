"""Send trialkit's own HTTP requests, such as those of `tk.model`, with one aiohttp session for each event loop."""

import asyncio
import atexit
from collections.abc import AsyncGenerator, Mapping
from functools import lru_cache
from typing import Any, NamedTuple
from urllib.parse import urlsplit

import aiohttp

from trialkit.models.caller import CALLS_APP_UNDER_TEST
from trialkit.models.exchange import Response, Unreachable, is_stream
from trialkit.models.providers import is_provider_url
from trialkit.system.certificates import ssl_setting
from trialkit.tracing.state import TRACED

_TIMEOUT = aiohttp.ClientTimeout(sock_connect=30, sock_read=900)
_CONNECTION_ERRORS = (aiohttp.ClientError, OSError)


class _OpenSession(NamedTuple):
    """A session, and the generator that closes it. The loop holds the generator only weakly."""

    session: aiohttp.ClientSession
    closer: AsyncGenerator[None]


_sessions: dict[asyncio.AbstractEventLoop, _OpenSession] = {}


class _QuietConnector(aiohttp.TCPConnector):
    """Does not warn that it was never closed. Some loops, such as a notebook's, last as long as the process."""

    def __del__(self, _warnings: Any = None) -> None:
        pass


class _StreamedBody:
    """An aiohttp response as an `exchange.Body`."""

    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    async def read(self) -> bytes:
        try:
            return await self._response.content.readany()
        except _CONNECTION_ERRORS as error:
            raise _to_unreachable(error) from error

    async def close(self) -> None:
        self._response.release()


async def post(url: str, headers: Mapping[str, str], content: bytes) -> Response:
    """Send a POST request. Raises Unreachable if the connection fails."""
    TRACED.set(True)  # The request already has a span, so the capture of the app's requests must skip it.
    try:
        session = await _get_session()
        # Following a redirect would send the API key to another host.
        response = await session.post(url, data=content, headers=headers, proxy=_find_proxy(url), allow_redirects=False)
        if is_stream(response.status, response.headers):
            return Response(response.status, response.headers, _StreamedBody(response))
        return Response(response.status, response.headers, await response.read())
    except _CONNECTION_ERRORS as error:
        raise _to_unreachable(error) from error
    finally:
        # `reset(token)` would raise for an abandoned call, which is garbage-collected in another context.
        TRACED.set(False)


async def request_app(
    method: str, url: str, headers: Mapping[str, str], content: bytes | None
) -> aiohttp.ClientResponse:
    """Send a request to an app under test, and read its body. Raises Unreachable.

    It is captured like an eval's own request. Many apps offer a model's API, so only a provider's host is cached.
    """
    CALLS_APP_UNDER_TEST.set(not is_provider_url(url))
    try:
        session = await _get_session()
        response = await session.request(method, url, data=content, headers=headers, proxy=_find_proxy(url))
        await response.read()
    except _CONNECTION_ERRORS as error:
        raise _to_unreachable(error) from error
    finally:
        CALLS_APP_UNDER_TEST.set(False)  # Not `reset(token)`, for the same reason as in `post`.
    return response


async def _get_session() -> aiohttp.ClientSession:
    loop = asyncio.get_running_loop()
    if loop not in _sessions:
        connector = _QuietConnector(limit=0, ssl=ssl_setting())  # No limit on connections: the pipeline has its own.
        session = aiohttp.ClientSession(connector=connector, timeout=_TIMEOUT, cookie_jar=aiohttp.DummyCookieJar())
        closer = _close_at_shutdown(loop, session)
        _sessions[loop] = _OpenSession(session, closer)
        await anext(closer)
    return _sessions[loop].session


async def _close_at_shutdown(loop: asyncio.AbstractEventLoop, session: aiohttp.ClientSession) -> AsyncGenerator[None]:
    """An event loop has no shutdown hook, but it does close every async generator that is still open."""
    try:
        yield
    finally:
        _sessions.pop(loop, None)
        await session.close()


@atexit.register
def _detach_sessions() -> None:
    """Stop aiohttp from warning about the sessions of loops that were never shut down."""
    for open_session in list(_sessions.values()):
        open_session.session.detach()


@lru_cache(64)
def _find_proxy(url: str) -> str | None:
    """Return the proxy that the environment sets for a URL, if any.

    aiohttp's `trust_env` would look this up in a thread for every request, and would also read ~/.netrc.
    """
    from urllib.request import getproxies, proxy_bypass

    parts = urlsplit(url)
    host = parts.hostname or ""
    if host in ("localhost", "127.0.0.1", "::1") or proxy_bypass(host):
        return None
    return getproxies().get(parts.scheme)


def _to_unreachable(error: Exception) -> Unreachable:
    return Unreachable(f"{type(error).__name__}: {error}")
