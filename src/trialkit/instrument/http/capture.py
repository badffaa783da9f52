"""Installs the registered hooks in the app's HTTP libraries for the length of a run."""

import functools
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from importlib import import_module
from inspect import iscoroutinefunction
from types import ModuleType
from typing import Any

from trialkit.instrument.http.registry import HOOKS, Handler, Hook
from trialkit.tracing.background import calling_step
from trialkit.tracing.patching import patched, when_imported
from trialkit.tracing.state import TRACED


@contextmanager
def capture_http() -> Iterator[None]:
    """Capture the requests that trials make inside the block. A library is patched when the app imports it."""
    with ExitStack() as patches:
        for hook in HOOKS:
            install = functools.partial(_install_hook, patches, hook)
            patches.enter_context(when_imported(hook.module, install))
        yield


def _install_hook(patches: ExitStack, hook: Hook, module: ModuleType) -> None:
    owner = getattr(module, hook.class_name)
    original = getattr(owner, hook.method)
    # The method may be patched already: runs can nest, and httpx2 can be imported under the name httpx.
    if hasattr(original, "captures"):
        return
    wrapper = _wrap_method(original, module, hook.handler)
    patches.enter_context(patched(owner, hook.method, wrapper))


def _wrap_method(original: Callable[..., Any], module: ModuleType, handler_name: str) -> Callable[..., Any]:
    def method(*args: Any, **kwargs: Any) -> Any:
        # One library often sends through another. Only the outermost one records the request.
        if calling_step() is None or TRACED.get():
            return original(*args, **kwargs)
        handler = _load_handler(handler_name)
        return handler(module, original, *args, **kwargs)

    async def async_method(*args: Any, **kwargs: Any) -> Any:
        return await method(*args, **kwargs)

    wrapper: Callable[..., Any] = async_method if iscoroutinefunction(original) else method
    functools.update_wrapper(wrapper, original)
    vars(wrapper)["captures"] = True
    return wrapper


@functools.cache
def _load_handler(name: str) -> Handler:
    module_name, _, function_name = name.partition(":")
    handler: Handler = getattr(import_module(module_name), function_name)
    return handler
