"""Takes the app's HTTP calls into the running trial. What handles them loads only once a trial makes one."""

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, nullcontext, suppress
from inspect import iscoroutinefunction
from types import ModuleType
from typing import Any

from trialkit.tracing.background import calling_step
from trialkit.tracing.patching import patched, when_imported
from trialkit.tracing.state import TRACED

_DEFAULT_PORTS = {"http": 80, "https": 443}

Wrap = Callable[[type, str, Callable[..., Any]], None]


@contextmanager
def capturing() -> Iterator[None]:
    """Only transports that reach the network are wrapped: one that calls the app in this process must always run."""
    with ExitStack() as stack:

        def wrap(owner: type, name: str, instead: Callable[..., Any]) -> None:
            """During a run, the method is `instead(original, self, ...)`."""
            original = getattr(owner, name)

            def method(*args: Any, **kwargs: Any) -> Any:
                ours = calling_step() is not None and not TRACED.get()
                return instead(original, *args, **kwargs) if ours else original(*args, **kwargs)

            async def async_method(*args: Any, **kwargs: Any) -> Any:
                return await method(*args, **kwargs)

            if not hasattr(original, "captures"):  # httpx2 can stand in for httpx, and runs can nest.
                wrapper: Any = functools.wraps(original)(async_method if iscoroutinefunction(original) else method)
                wrapper.captures = True
                stack.enter_context(patched(owner, name, wrapper))

        for name, adapt in _LIBRARIES.items():
            stack.enter_context(when_imported(name, functools.partial(adapt, wrap)))
        yield


def _httpx(wrap: Wrap, library: ModuleType) -> None:
    wrap(library.HTTPTransport, "handle_request", functools.partial(_carry, library, True))
    wrap(library.AsyncHTTPTransport, "handle_async_request", functools.partial(_carry, library, False))


def _httpx_on_aiohttp(wrap: Wrap, module: ModuleType) -> None:
    wrap(module.AiohttpTransport, "handle_async_request", functools.partial(_carry, module.httpx, False))


def _carry(library: ModuleType, blocking: bool, send: Callable[..., Any], transport: Any, request: Any) -> Any:
    from trialkit.instrument.httpx_requests import carry, carry_blocking

    return (carry_blocking if blocking else carry)(library, functools.partial(send, transport), request)


def _urllib3(wrap: Wrap, module: ModuleType) -> None:
    """requests and boto3 send through this."""

    def urlopen(
        send: Callable[..., Any],
        pool: Any,
        method: str,
        url: str,
        body: Any = None,
        headers: Any = None,
        *args: Any,
        **kwargs: Any,
    ) -> Any:
        from trialkit.instrument.http_spans import http_span
        from trialkit.instrument.unread_calls import start_unread_call

        address = _full_url(pool.scheme, pool.host, pool.port, url)
        if unread := start_unread_call(method, address, (headers or pool.headers).values(), body):
            with unread.sending():
                response = send(pool, method, url, body, headers, *args, **kwargs)
            unread.answered(response.status)
            return response
        with http_span(method, address) as opened:
            response = send(pool, method, url, body, headers, *args, **kwargs)
            opened.set(status=response.status)
            return response

    wrap(module.HTTPConnectionPool, "urlopen", urlopen)


def _http_client(wrap: Wrap, module: ModuleType) -> None:
    """urllib sends through this. Only its model calls get spans."""

    def request(
        send: Callable[..., Any], connection: Any, method: str, url: str, body: Any = None, *args: Any, **kwargs: Any
    ) -> Any:
        unread = None
        if method == "POST":
            from trialkit.instrument.unread_calls import start_unread_call

            scheme = "https" if connection.default_port == module.HTTPS_PORT else "http"
            address = _full_url(scheme, connection.host, connection.port, url)
            headers = args[0] if args else kwargs.get("headers", {})
            unread = start_unread_call(method, address, headers.values(), body)
        connection._trialkit_call = unread
        with unread.sending() if unread else nullcontext():
            return send(connection, method, url, body, *args, **kwargs)

    def getresponse(receive: Callable[..., Any], connection: Any) -> Any:
        unread = vars(connection).pop("_trialkit_call", None)
        if unread is None:
            return receive(connection)
        with unread.sending():
            response = receive(connection)
        unread.answered(response.status)
        return response

    wrap(module.HTTPConnection, "request", request)
    wrap(module.HTTPConnection, "getresponse", getresponse)


def _full_url(scheme: str, host: str, port: int | None, target: str) -> str:
    if not target.startswith("/"):  # A request to a proxy names the whole URL.
        return target
    if ":" in host:
        host = f"[{host}]"
    if port not in (None, _DEFAULT_PORTS.get(scheme)):
        host = f"{host}:{port}"
    return f"{scheme}://{host}{target}"


def _aiohttp(wrap: Wrap, module: ModuleType) -> None:
    async def request(send: Callable[..., Any], session: Any, method: str, str_or_url: Any, **kwargs: Any) -> Any:
        from trialkit.instrument.http_spans import http_span
        from trialkit.instrument.unread_calls import start_unread_call

        url = str(str_or_url)
        with suppress(ValueError, TypeError):  # aiohttp reports a bad URL itself.
            url = str(session._build_url(str_or_url))  # The session may have a base URL.
        headers = [*session.headers.values(), *dict(kwargs.get("headers") or {}).values()]
        if unread := start_unread_call(method, url, headers, kwargs.get("json") or kwargs.get("data")):
            with unread.sending():
                response = await send(session, method, str_or_url, **kwargs)
            unread.answered(response.status)
            return response
        with http_span(method.upper(), url) as opened:
            response = await send(session, method, str_or_url, **kwargs)
            opened.set(status=response.status)
            return response

    wrap(module.ClientSession, "_request", request)


_LIBRARIES: dict[str, Callable[[Wrap, ModuleType], None]] = {
    "httpx2": _httpx,
    "httpx": _httpx,
    "httpx_aiohttp.transport": _httpx_on_aiohttp,
    "openai._vendor.httpx_aiohttp.transport": _httpx_on_aiohttp,
    "anthropic._vendor.httpx_aiohttp.transport": _httpx_on_aiohttp,
    "urllib3.connectionpool": _urllib3,
    "http.client": _http_client,
    "aiohttp.client": _aiohttp,
}
