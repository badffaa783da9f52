"""Takes the HTTP calls that the app makes through httpx2 or httpx into the running trial."""

import functools
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from types import ModuleType
from typing import Any

from trialkit.tracing.patching import replaced, when_imported
from trialkit.tracing.running import STEP

_LIBRARIES = ("httpx2", "httpx")
_AIOHTTP_TRANSPORTS = tuple(f"{home}httpx_aiohttp.transport" for home in ("", "openai._vendor.", "anthropic._vendor."))


@contextmanager
def capturing() -> Iterator[None]:
    """Only transports that reach the network are wrapped: one that calls the app in this process must always run."""
    with ExitStack() as stack:

        def wrap_library(library: ModuleType) -> None:
            _wrap(stack, library.HTTPTransport, library, blocking=True)
            _wrap(stack, library.AsyncHTTPTransport, library, blocking=False)

        def wrap_aiohttp(module: ModuleType) -> None:
            _wrap(stack, module.AiohttpTransport, module.httpx, blocking=False)

        for name in _LIBRARIES:
            stack.enter_context(when_imported(name, wrap_library))
        for name in _AIOHTTP_TRANSPORTS:
            stack.enter_context(when_imported(name, wrap_aiohttp))
        yield


def _wrap(stack: ExitStack, transport: type, library: Any, blocking: bool) -> None:
    name = "handle_request" if blocking else "handle_async_request"
    original = getattr(transport, name)
    if getattr(original, "captures", False):  # httpx2 can stand in for httpx, and runs can nest.
        return

    def handle(self: Any, request: Any) -> Any:
        if STEP.get() is None:
            return original(self, request)
        return _captured().carry_blocking(library, functools.partial(original, self), request)

    async def handle_async(self: Any, request: Any) -> Any:
        if STEP.get() is None:
            return await original(self, request)
        return await _captured().carry(library, functools.partial(original, self), request)

    wrapper: Any = functools.wraps(original)(handle if blocking else handle_async)
    wrapper.captures = True
    stack.enter_context(replaced(transport, name, wrapper))


@functools.cache
def _captured() -> Any:
    """A run whose app makes no HTTP call does not load the pipeline."""
    from trialkit.models import captured

    return captured
