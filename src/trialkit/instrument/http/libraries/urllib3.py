"""Captures urllib3, which requests and boto3 send through. Its requests are recorded, but not cached or priced."""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from trialkit.instrument.http.observation import observe_request
from trialkit.instrument.http.urls import build_url


def urlopen(
    module: ModuleType,
    original: Callable[..., Any],
    pool: Any,
    method: str,
    url: str,
    body: Any = None,
    headers: Any = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Handle `HTTPConnectionPool.urlopen`."""
    full_url = build_url(pool.scheme, pool.host, pool.port, url)
    sent_headers = headers or pool.headers
    with observe_request(method, full_url, sent_headers.values(), body) as observation:
        response = original(pool, method, url, body, headers, *args, **kwargs)
        observation.status = response.status
    return response
