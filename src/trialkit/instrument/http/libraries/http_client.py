"""Captures the standard library's http.client, which urllib sends through.

Only its model calls are recorded, and they are not cached or priced. One method sends the request and another receives
the response, so the call is kept on the connection in between.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any

from trialkit.instrument.http.unread_calls import start_unread_call
from trialkit.instrument.http.urls import build_url


def request(
    module: ModuleType,
    original: Callable[..., Any],
    connection: Any,
    method: str,
    url: str,
    body: Any = None,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Handle `HTTPConnection.request`."""
    call = None
    if method == "POST":
        scheme = "https" if connection.default_port == module.HTTPS_PORT else "http"
        full_url = build_url(scheme, connection.host, connection.port, url)
        headers = args[0] if args else kwargs.get("headers", {})
        call = start_unread_call(method, full_url, headers.values(), body)

    connection._trialkit_call = call
    if call is None:
        return original(connection, method, url, body, *args, **kwargs)
    with call.sending():
        return original(connection, method, url, body, *args, **kwargs)


def getresponse(module: ModuleType, original: Callable[..., Any], connection: Any) -> Any:
    """Handle `HTTPConnection.getresponse`."""
    call = vars(connection).pop("_trialkit_call", None)
    if call is None:
        return original(connection)
    with call.sending():
        response = original(connection)
    call.end(response.status)
    return response
