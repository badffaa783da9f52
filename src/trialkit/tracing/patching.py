"""Changes to other libraries that last as long as a run."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import Any


@contextmanager
def patched(owner: Any, name: str, value: Any) -> Iterator[None]:
    """Set an attribute for a while. If the app replaces it in turn meanwhile, its own change stands."""
    had = vars(owner).get(name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        if vars(owner).get(name) is value:
            delattr(owner, name) if had is None else setattr(owner, name, had)


_awaited: dict[str, list[Callable[[ModuleType], None]]] = {}


class _Watcher:
    """An import hook that lets the usual finders load an awaited module, and then reports it."""

    @classmethod
    def find_spec(cls, name: str, path: Sequence[str] | None, target: ModuleType | None = None) -> ModuleSpec | None:
        if name not in _awaited:
            return None
        specs = (finder.find_spec(name, path, target) for finder in sys.meta_path[sys.meta_path.index(cls) + 1 :])
        spec = next(filter(None, specs), None)
        if spec and spec.loader:
            spec.loader = _Reporting(spec.loader)  # type: ignore[assignment]
        return spec


class _Reporting:
    def __init__(self, loader: Any) -> None:
        self._loader = loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: Any) -> None:
        module.__loader__ = module.__spec__.loader = self._loader
        self._loader.exec_module(module)
        for loaded in list(_awaited.get(module.__name__, ())):
            loaded(module)


@contextmanager
def when_imported(name: str, loaded: Callable[[ModuleType], None]) -> Iterator[None]:
    """Call `loaded` with a module now, if it is loaded, or else when the app imports it. We never import it."""
    if module := sys.modules.get(name):
        loaded(module)
        yield
        return
    if not _awaited:
        sys.meta_path.insert(0, _Watcher)
    _awaited.setdefault(name, []).append(loaded)
    try:
        yield
    finally:
        _awaited[name].remove(loaded)
        if not _awaited[name]:
            del _awaited[name]
        if not _awaited:
            with suppress(ValueError):
                sys.meta_path.remove(_Watcher)
