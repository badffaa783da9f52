"""How `tk.model` sends: one aiohttp session for each event loop."""

import asyncio
import atexit
from collections.abc import AsyncGenerator, Mapping
from functools import lru_cache
from typing import Any
from urllib.parse import urlsplit

import aiohttp

from trialkit.models.exchange import Response, Unreachable, is_stream
from trialkit.tracing.state import TRACED

TIMEOUT = aiohttp.ClientTimeout(sock_connect=30, sock_read=900)

_sessions: dict[asyncio.AbstractEventLoop, tuple[aiohttp.ClientSession, AsyncGenerator[None]]] = {}


class _Connector(aiohttp.TCPConnector):
    def __del__(self, _warnings: Any = None) -> None:
        """The side loop and a notebook's live as long as the process, so nothing is left to warn of."""


async def _session() -> aiohttp.ClientSession:
    loop = asyncio.get_running_loop()
    if loop not in _sessions:
        session = aiohttp.ClientSession(
            connector=_Connector(limit=0), timeout=TIMEOUT, cookie_jar=aiohttp.DummyCookieJar()
        )
        _sessions[loop] = session, _closing(loop, session)
        await anext(_sessions[loop][1])
    return _sessions[loop][0]


async def _closing(loop: asyncio.AbstractEventLoop, session: aiohttp.ClientSession) -> AsyncGenerator[None]:
    """A loop closes its open generators as it shuts down, which is the only hook that it has."""
    try:
        yield
    finally:
        _sessions.pop(loop, None)
        await session.close()


@atexit.register
def _let_go() -> None:
    for session, _ in list(_sessions.values()):
        session.detach()


@lru_cache(64)
def _proxy(url: str) -> str | None:
    """aiohttp's `trust_env` would work this out in a thread for each request, and read ~/.netrc."""
    from urllib.request import getproxies, proxy_bypass

    parts = urlsplit(url)
    local = parts.hostname in ("localhost", "127.0.0.1", "::1")
    return None if local or proxy_bypass(parts.hostname or "") else getproxies().get(parts.scheme)


def _unreachable(error: Exception) -> Unreachable:
    return Unreachable(f"{type(error).__name__}: {error}")


class _Stream:
    def __init__(self, response: aiohttp.ClientResponse) -> None:
        self._response = response

    async def read(self) -> bytes:
        try:
            return await self._response.content.readany()
        except (aiohttp.ClientError, OSError) as error:
            raise _unreachable(error) from error

    async def close(self) -> None:
        self._response.release()


async def post(url: str, headers: Mapping[str, str], content: bytes) -> Response:
    """A redirect is not followed: it would take the key along."""
    TRACED.set(True)
    try:
        session = await _session()
        response = await session.post(url, data=content, headers=headers, proxy=_proxy(url), allow_redirects=False)
        stream = is_stream(response.status, response.headers)
        return Response(response.status, response.headers, _Stream(response) if stream else await response.read())
    except (aiohttp.ClientError, OSError) as error:
        raise _unreachable(error) from error
    finally:
        TRACED.set(False)  # Not by a token: an abandoned call is collected in another context.
