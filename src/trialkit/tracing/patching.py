"""Changes to other libraries that last as long as a run."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


@contextmanager
def replaced(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Set an attribute for a while. If the app replaces it in turn meanwhile, its own change stands."""
    had = vars(owner).get(name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if vars(owner).get(name) is value:
            delattr(owner, name) if had is None else setattr(owner, name, had)


class _Watcher:
    """An import hook that lets the usual finders load one module, and then reports it."""

    def __init__(self, name: str, loaded: Callable[[ModuleType], None]) -> None:
        self._name = name
        self._loaded = loaded

    def find_spec(self, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name != self._name:
            return None
        specs = (finder.find_spec(name, path, target) for finder in sys.meta_path[sys.meta_path.index(self) + 1 :])
        spec = next(filter(None, specs), None)
        if spec and spec.loader:
            spec.loader = _Reporting(spec.loader, self._loaded)  # type: ignore[assignment]
        return spec


class _Reporting:
    def __init__(self, loader: Any, loaded: Callable[[ModuleType], None]) -> None:
        self._loader = loader
        self._loaded = loaded

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        self._loaded(module)


@contextmanager
def when_imported(name: str, loaded: Callable[[ModuleType], None]) -> Iterator[None]:
    """Call `loaded` with a module now, if it is loaded, or else when the app imports it. We never import it."""
    watcher = _Watcher(name, loaded)
    if module := sys.modules.get(name):
        loaded(module)
    else:
        sys.meta_path.insert(0, watcher)
    try:
        yield
    finally:
        with suppress(ValueError):
            sys.meta_path.remove(watcher)
