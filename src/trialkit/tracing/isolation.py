"""A frozen clock and mocks, for a trial that runs alone in its process."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import date
from types import ModuleType
from typing import Any

from trialkit.core.errors import UsageError, suggestion
from trialkit.tracing.clock import frozen

_MISSING: Any = object()


@contextmanager
def isolated(clock: date | str | None, mocks: Mapping[str, Any] | None) -> Iterator[None]:
    """Freeze the clock, and replace the attribute or module that each dotted name leads to. Raises UsageError."""
    with ExitStack() as stack:
        for name, replacement in (mocks or {}).items():
            _mock(stack, name, replacement)
        if clock is not None:
            stack.enter_context(frozen(clock))
        yield


def _mock(stack: ExitStack, name: str, replacement: Any) -> None:
    from unittest.mock import patch

    owner, attribute, original = _target(name)
    whole_module = original is sys.modules.get(name, _MISSING)
    if whole_module:
        stack.callback(_set_module, name, original)
        _set_module(name, replacement)
    if owner is not None:
        stack.enter_context(patch.object(owner, attribute, replacement, create=whole_module))
    # Equal small numbers are one object, which says nothing of where a module got its own.
    if whole_module or (isinstance(owner, ModuleType) and not isinstance(original, int | None)):
        only = None if whole_module else attribute
        for module, alias in _holders(original, only, set()):
            stack.enter_context(patch.object(module, alias, replacement))
        stack.callback(_clean_late_imports, replacement, original, only, set(sys.modules))


def _target(name: str) -> tuple[Any, str, Any]:
    """The owner (None for a top-level module), the attribute, and its value, which a module not yet loaded lacks."""
    from importlib.util import find_spec
    from pkgutil import resolve_name

    path, _, attribute = str(name).rpartition(".")
    try:
        owner = resolve_name(path) if path else None
        original = getattr(owner, attribute, _MISSING) if path else sys.modules.get(name, _MISSING)
        if original is not _MISSING or ((not path or hasattr(owner, "__path__")) and find_spec(name)):
            return owner, attribute, original
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f'cannot mock "{name}": {error}') from None
    problem = f'"{path}" has no "{attribute}".{suggestion(attribute, dir(owner))}' if path else "no such module"
    raise UsageError(f'cannot mock "{name}": {problem}')


def _set_module(name: str, module: Any) -> None:
    if module is _MISSING:
        sys.modules.pop(name, None)
    else:
        sys.modules[name] = module


def _holders(value: Any, only: str | None, skipped: set[str]) -> list[tuple[ModuleType, str]]:
    """Where the user's own modules have imported `value`: under the name `only`, or under any."""
    return [
        (module, alias)
        for name, module in list(sys.modules.items())
        if name not in skipped and _is_the_users(name, module)
        for alias, held in list(vars(module).items())
        if held is value and only in (None, alias)
    ]


def _is_the_users(name: str, module: object) -> bool:
    package = name.partition(".")[0]
    if type(module) is not ModuleType or package == "trialkit" or package in sys.stdlib_module_names:
        return False
    file = vars(module).get("__file__") or ""
    return bool(file) and "site-packages" not in file and "dist-packages" not in file


def _clean_late_imports(replacement: Any, original: Any, only: str | None, loaded_before: set[str]) -> None:
    """A module that was first imported during the trial took the mock, and must not keep it for later trials."""
    for module, alias in _holders(replacement, only, loaded_before):
        if original is not _MISSING:
            setattr(module, alias, original)
        elif sys.modules.pop(module.__name__, None):
            package, _, last = module.__name__.rpartition(".")
            getattr(sys.modules.get(package), "__dict__", {}).pop(last, None)
