"""Takes the app's HTTP calls into the running trial. What handles them loads only once a trial makes one."""

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar
from inspect import iscoroutinefunction
from types import ModuleType
from typing import Any

from trialkit.tracing.background import calling_step
from trialkit.tracing.patching import replaced, when_imported

TRACED: ContextVar[bool] = ContextVar("traced", default=False)
"""The request that is being sent already has its span, so the library underneath adds none."""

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
                stack.enter_context(replaced(owner, name, wrapper))

        for name, adapt in _LIBRARIES.items():
            stack.enter_context(when_imported(name, functools.partial(adapt, wrap)))
        yield


def _httpx(wrap: Wrap, library: ModuleType) -> None:
    wrap(library.HTTPTransport, "handle_request", functools.partial(_carry, library, True))
    wrap(library.AsyncHTTPTransport, "handle_async_request", functools.partial(_carry, library, False))


def _httpx_on_aiohttp(wrap: Wrap, module: ModuleType) -> None:
    wrap(module.AiohttpTransport, "handle_async_request", functools.partial(_carry, module.httpx, False))


def _carry(library: ModuleType, blocking: bool, send: Callable[..., Any], transport: Any, request: Any) -> Any:
    from trialkit.models.captured import carry, carry_blocking

    return (carry_blocking if blocking else carry)(library, functools.partial(send, transport), request)


def _urllib3(wrap: Wrap, module: ModuleType) -> None:
    """requests and boto3 send through this."""

    def urlopen(send: Callable[..., Any], pool: Any, method: str, url: str, *args: Any, **kwargs: Any) -> Any:
        from trialkit.models.http_spans import http_span

        host = f"[{pool.host}]" if ":" in pool.host else pool.host
        port = "" if pool.port in (None, module.port_by_scheme.get(pool.scheme)) else f":{pool.port}"
        with http_span(method, f"{pool.scheme}://{host}{port}{url}" if url.startswith("/") else url) as opened:
            opened.set(status=(response := send(pool, method, url, *args, **kwargs)).status)
            return response

    wrap(module.HTTPConnectionPool, "urlopen", urlopen)


def _aiohttp(wrap: Wrap, module: ModuleType) -> None:
    async def request(send: Callable[..., Any], session: Any, method: str, str_or_url: Any, **kwargs: Any) -> Any:
        from trialkit.models.http_spans import http_span

        with http_span(method.upper(), str(str_or_url)) as opened:
            opened.set(status=(response := await send(session, method, str_or_url, **kwargs)).status)
            return response

    wrap(module.ClientSession, "_request", request)


_LIBRARIES: dict[str, Callable[[Wrap, ModuleType], None]] = {
    "httpx2": _httpx,
    "httpx": _httpx,
    "httpx_aiohttp.transport": _httpx_on_aiohttp,
    "openai._vendor.httpx_aiohttp.transport": _httpx_on_aiohttp,
    "anthropic._vendor.httpx_aiohttp.transport": _httpx_on_aiohttp,
    "urllib3.connectionpool": _urllib3,
    "aiohttp.client": _aiohttp,
}
