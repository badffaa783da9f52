"""Captures aiohttp's client. Its requests are recorded, but not cached or priced."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from trialkit.instrument.http.observation import observe_request


async def request(
    module: ModuleType, original: Callable[..., Any], session: Any, method: str, str_or_url: Any, **kwargs: Any
) -> Any:
    """Handle `ClientSession._request`, the private method behind `get`, `post` and the rest."""
    url = _resolve_url(session, str_or_url)
    request_headers = dict(kwargs.get("headers") or {})
    header_values = [*session.headers.values(), *request_headers.values()]
    body = kwargs.get("json") or kwargs.get("data")
    with observe_request(method.upper(), url, header_values, body) as observation:
        response = await original(session, method, str_or_url, **kwargs)
        observation.status = response.status
    return response


def _resolve_url(session: Any, url: Any) -> str:
    """Return the full URL, since the session may have a base URL."""
    try:
        return str(session._build_url(url))
    except (ValueError, TypeError):  # aiohttp reports a bad URL itself.
        return str(url)
