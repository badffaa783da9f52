"""Temporary patches to other libraries, including those that the app has not imported yet."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


@contextmanager
def patched(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Set an attribute for the length of the block. If the app replaces it meanwhile, the app's value is left."""
    original = vars(owner).get(name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if vars(owner).get(name) is value:
            if original is None:  # The attribute was inherited, or did not exist.
                delattr(owner, name)
            else:
                setattr(owner, name, original)


_import_callbacks: dict[str, list[Callable[[ModuleType], None]]] = {}
"""The functions to call when a module is imported, by the module's name."""


@contextmanager
def when_imported(name: str, callback: Callable[[ModuleType], None]) -> Iterator[None]:
    """Call `callback` with a module: now if it is loaded, or else when the app imports it. This never imports it."""
    module = sys.modules.get(name)
    if module:
        callback(module)
        yield
        return

    # The finder is installed for as long as any callback is registered.
    if not _import_callbacks:
        sys.meta_path.insert(0, _NotifyingFinder)
    _import_callbacks.setdefault(name, []).append(callback)
    try:
        yield
    finally:
        _import_callbacks[name].remove(callback)
        if not _import_callbacks[name]:
            del _import_callbacks[name]
        if not _import_callbacks:
            with suppress(ValueError):
                sys.meta_path.remove(_NotifyingFinder)


class _NotifyingFinder:
    """An import hook. It lets the usual finders find a module that has callbacks, and wraps the module's loader."""

    @classmethod
    def find_spec(cls, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _import_callbacks:
            return None
        later_finders = sys.meta_path[sys.meta_path.index(cls) + 1 :]
        for finder in later_finders:
            spec = finder.find_spec(name, path, target)
            if spec is None:
                continue
            if spec.loader:
                spec.loader = _NotifyingLoader(spec.loader)  # type: ignore[assignment]
            return spec
        return None


class _NotifyingLoader:
    """Wraps a module's real loader, and runs the module's callbacks once it has been executed."""

    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        # The module must see its real loader, for example to read its resources.
        module.__loader__ = self._loader
        module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        for callback in list(_import_callbacks.get(module.__name__, ())):
            callback(module)
