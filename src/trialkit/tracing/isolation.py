"""A frozen clock and mocks, for a trial that runs alone in its process."""

import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import date
from types import ModuleType
from typing import Any

from trialkit.errors import UsageError, did_you_mean
from trialkit.tracing.clock import frozen

_MISSING: Any = object()


@contextmanager
def isolated(clock: date | str | None, mocks: Mapping[str, Any] | None) -> Iterator[None]:
    """Freeze the clock, and replace the attribute or module that each dotted name leads to. Raises UsageError."""
    with ExitStack() as stack:
        if mocks:
            targets = {name: _target(name) for name in mocks}
            stack.callback(_unload_all_but, set(sys.modules))
            for name, replacement in mocks.items():
                _mock(stack, name, replacement, *targets[name])
        if clock is not None:
            stack.enter_context(frozen(clock))
        yield


def _mock(stack: ExitStack, name: str, replacement: Any, owner: Any, attribute: str, original: Any) -> None:
    from unittest.mock import patch

    def rebind(old: Any, new: Any, only: str | None) -> None:
        """Replace what the user's modules have already imported: under the name `only`, or under any."""
        if isinstance(old, int | None):  # Equal ones are one object, which says nothing of where it came from.
            return
        for names in namespaces:
            for alias in [only] if only else list(names):
                if alias in names and names[alias] is old:
                    stack.callback(names.__setitem__, alias, old)
                    names[alias] = new

    namespaces = [vars(module) for module in _users_modules().values() if module is not original]
    whole_module = original is sys.modules.get(name, _MISSING)
    if owner is not None:
        stack.enter_context(patch.object(owner, attribute, replacement, create=whole_module))
    if whole_module:
        stack.callback(_set_module, name, original)
        _set_module(name, replacement)
        rebind(original, replacement, None)
        for member, value in list(getattr(original, "__dict__", {}).items()):
            if _is_defined_in(name, value) and hasattr(replacement, member):
                rebind(value, getattr(replacement, member), member)
    elif isinstance(owner, ModuleType):
        rebind(original, replacement, attribute)


def _is_defined_in(package: str, value: object) -> bool:
    """What a module merely imports, such as `Path`, others have from elsewhere."""
    return callable(value) and f"{getattr(value, '__module__', '')}.".startswith(f"{package}.")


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
    problem = f'"{path}" has no "{attribute}".{did_you_mean(attribute, dir(owner))}' if path else "no such module"
    raise UsageError(f'cannot mock "{name}": {problem}')


def _set_module(name: str, module: Any) -> None:
    if module is _MISSING:
        sys.modules.pop(name, None)
    else:
        sys.modules[name] = module


def _users_modules() -> dict[str, ModuleType]:
    return {name: module for name, module in list(sys.modules.items()) if _is_the_users(name, module)}


def _is_the_users(name: str, module: object) -> bool:
    package = name.partition(".")[0]
    if type(module) is not ModuleType or package == "trialkit" or package in sys.stdlib_module_names:
        return False
    file = vars(module).get("__file__") or ""
    return file.endswith(".py") and "site-packages" not in file and "dist-packages" not in file


def _unload_all_but(loaded_before: set[str]) -> None:
    """A module that the trial was first to import was built on the mocks, which later trials must not get."""
    for name in _users_modules().keys() - loaded_before:
        module, (package, _, last) = sys.modules.pop(name), name.rpartition(".")
        if getattr(sys.modules.get(package), last, None) is module:
            delattr(sys.modules[package], last)
