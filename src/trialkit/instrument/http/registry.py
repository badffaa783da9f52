"""The HTTP libraries whose requests are captured.

To add a library, write one module in `libraries/` with a `Handler` for each method to intercept, and list those methods
in `HOOKS`. A handler can capture at one of two depths:

- `observation.observe_request` records the request as a span, and leaves the sending to the library.
- `routing.route_request` also sends model calls through the pipeline, so that they are cached, priced and budgeted.
  The module then implements `routing.InterceptedRequest`, which serves sync, async and streamed calls alike.
"""

from collections.abc import Callable
from types import ModuleType
from typing import Any, NamedTuple, Protocol


class Handler(Protocol):
    """Runs in place of a library's method while a trial is running."""

    def __call__(self, module: ModuleType, original: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Return what the method would: an awaitable, if the method is async.

        `module` is the library's module, and `original` is the unbound method. The other arguments are the method's
        own, starting with `self`.
        """


class Hook(NamedTuple):
    """One method of an HTTP library, and the handler that intercepts it.

    Both are given by name. trialkit never imports the library itself, and imports the handler only when a trial first
    calls the method, so a registration adds nothing to start-up time.
    """

    module: str
    class_name: str
    method: str
    handler: str
    """The `Handler`, as `module:function`."""


_HTTPX = "trialkit.instrument.http.libraries.httpx"
_URLLIB3 = "trialkit.instrument.http.libraries.urllib3"
_BOTOCORE = "trialkit.instrument.http.libraries.botocore"
_HTTP_CLIENT = "trialkit.instrument.http.libraries.http_client"
_AIOHTTP = "trialkit.instrument.http.libraries.aiohttp"
_LM15 = "trialkit.instrument.http.libraries.lm15"
_RESPONSES = "trialkit.instrument.http.response_hooks"
_HTTPX_ON_AIOHTTP = f"{_HTTPX}:handle_aiohttp_transport_request"

# Hook only methods that reach the network. A transport that calls an app in this process, such as httpx's
# ASGITransport, runs the code under test, so it must never be answered from the cache.
HOOKS: list[Hook] = [
    Hook("httpx", "HTTPTransport", "handle_request", f"{_HTTPX}:handle_request"),
    Hook("httpx", "AsyncHTTPTransport", "handle_async_request", f"{_HTTPX}:handle_async_request"),
    Hook("httpx2", "HTTPTransport", "handle_request", f"{_HTTPX}:handle_request"),
    Hook("httpx2", "AsyncHTTPTransport", "handle_async_request", f"{_HTTPX}:handle_async_request"),
    Hook("httpx_aiohttp.transport", "AiohttpTransport", "handle_async_request", _HTTPX_ON_AIOHTTP),
    Hook("openai._vendor.httpx_aiohttp.transport", "AiohttpTransport", "handle_async_request", _HTTPX_ON_AIOHTTP),
    Hook("anthropic._vendor.httpx_aiohttp.transport", "AiohttpTransport", "handle_async_request", _HTTPX_ON_AIOHTTP),
    Hook("urllib3.connectionpool", "HTTPConnectionPool", "urlopen", f"{_URLLIB3}:urlopen"),
    Hook("botocore.endpoint", "Endpoint", "_needs_retry", f"{_BOTOCORE}:needs_retry"),
    Hook("http.client", "HTTPConnection", "request", f"{_HTTP_CLIENT}:request"),
    Hook("http.client", "HTTPConnection", "endheaders", f"{_HTTP_CLIENT}:endheaders"),
    Hook("http.client", "HTTPConnection", "getresponse", f"{_HTTP_CLIENT}:getresponse"),
    Hook("aiohttp.client", "ClientSession", "_request", f"{_AIOHTTP}:request"),
    # These copy the body of an ordinary response to its span, as the app reads it.
    Hook("httpx", "Response", "iter_bytes", f"{_RESPONSES}:iterate"),
    Hook("httpx", "Response", "aiter_bytes", f"{_RESPONSES}:iterate_async"),
    Hook("httpx2", "Response", "iter_bytes", f"{_RESPONSES}:iterate"),
    Hook("httpx2", "Response", "aiter_bytes", f"{_RESPONSES}:iterate_async"),
    Hook("urllib3.response", "HTTPResponse", "read", f"{_RESPONSES}:read_part"),
    Hook("urllib3.response", "HTTPResponse", "read_chunked", f"{_RESPONSES}:iterate"),
    Hook("http.client", "HTTPResponse", "read", f"{_RESPONSES}:read_part"),
    Hook("aiohttp.client_reqrep", "ClientResponse", "read", f"{_RESPONSES}:read_whole"),
    Hook("dspy._vendor.lm15.transports", "StdlibTransport", "stream", f"{_LM15}:stream"),
    Hook("dspy._vendor.lm15.transports", "StdlibAsyncTransport", "stream", f"{_LM15}:async_stream"),
]
