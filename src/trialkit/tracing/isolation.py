"""Applies an eval's `clock=` and `mocks=` options.

Both affect the whole process, so the runner gives such a trial a worker to itself.
"""

import sys
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from datetime import date
from types import ModuleType
from typing import Any, NamedTuple

from trialkit.errors import UsageError, did_you_mean
from trialkit.tracing.clock import frozen

_MISSING: Any = object()


class _Target(NamedTuple):
    """What a dotted name in `mocks=` refers to."""

    name: str
    owner: Any
    """The module, class or object that has the attribute. None for a top-level module."""
    attribute: str
    original: Any
    """The value to replace. It is `_MISSING` for a module that has not been imported."""


@contextmanager
def isolated(clock: date | str | None, mocks: Mapping[str, Any] | None) -> Iterator[None]:
    """Freeze the clock, and replace the attribute or module that each dotted name leads to. Raises UsageError."""
    with ExitStack() as stack:
        if mocks:
            # Finding a target may import modules, so all are found before any mock is in place.
            targets = {name: _find_target(name) for name in mocks}
            stack.callback(_unload_new_modules, set(sys.modules))
            for name, replacement in mocks.items():
                _apply_mock(stack, targets[name], replacement)
        if clock is not None:
            stack.enter_context(frozen(clock))
        yield


def _apply_mock(stack: ExitStack, target: _Target, replacement: Any) -> None:
    """Replace the target, and the copies that the user's modules hold from `from x import y`. `stack` undoes it."""
    from unittest.mock import patch

    original = target.original
    namespaces = [vars(module) for module in _user_modules().values() if module is not original]
    is_module = original is sys.modules.get(target.name, _MISSING)
    if target.owner is not None:
        stack.enter_context(patch.object(target.owner, target.attribute, replacement, create=is_module))

    if is_module:
        stack.callback(_set_module, target.name, original)
        _set_module(target.name, replacement)
        _rebind(stack, namespaces, original, replacement)
        members = dict(getattr(original, "__dict__", {}))
        for member_name, member in members.items():
            if _is_defined_in(target.name, member) and hasattr(replacement, member_name):
                _rebind(stack, namespaces, member, getattr(replacement, member_name), only_name=member_name)
    elif isinstance(target.owner, ModuleType):
        _rebind(stack, namespaces, original, replacement, only_name=target.attribute)


def _rebind(stack: ExitStack, namespaces: list[dict[str, Any]], old: Any, new: Any, only_name: str = "") -> None:
    """Point the global variables that hold `old` at `new`: all of them, or just those called `only_name`."""
    # Python shares None, booleans and small integers, so identity does not show where such a value came from.
    if isinstance(old, int | None):
        return
    for namespace in namespaces:
        names = [only_name] if only_name else list(namespace)
        for name in names:
            if name in namespace and namespace[name] is old:
                stack.callback(namespace.__setitem__, name, old)
                namespace[name] = new


def _is_defined_in(package: str, value: object) -> bool:
    """Whether a function or a class is the package's own, unlike one that it merely imports, such as `Path`."""
    if not callable(value):
        return False
    module_name = str(getattr(value, "__module__", ""))
    return module_name == package or module_name.startswith(f"{package}.")


def _find_target(name: str) -> _Target:
    from importlib.util import find_spec
    from pkgutil import resolve_name

    owner_name, _, attribute = str(name).rpartition(".")
    try:
        if owner_name:
            owner = resolve_name(owner_name)
            original = getattr(owner, attribute, _MISSING)
            may_be_module = hasattr(owner, "__path__")  # Only a package has submodules.
        else:
            owner = None
            original = sys.modules.get(name, _MISSING)
            may_be_module = True
        if original is not _MISSING or (may_be_module and find_spec(name)):
            return _Target(name, owner, attribute, original)
    except (ImportError, AttributeError, ValueError) as error:
        raise UsageError(f'cannot mock "{name}": {error}') from None

    if not owner_name:
        raise UsageError(f'cannot mock "{name}": no such module')
    suggestion = did_you_mean(attribute, dir(owner))
    raise UsageError(f'cannot mock "{name}": "{owner_name}" has no "{attribute}".{suggestion}')


def _set_module(name: str, module: Any) -> None:
    if module is _MISSING:
        sys.modules.pop(name, None)
    else:
        sys.modules[name] = module


def _user_modules() -> dict[str, ModuleType]:
    return {name: module for name, module in list(sys.modules.items()) if _is_user_module(name, module)}


def _is_user_module(name: str, module: object) -> bool:
    """Whether a module is the user's own source, rather than trialkit, the standard library or a dependency."""
    package = name.partition(".")[0]
    if type(module) is not ModuleType or package == "trialkit" or package in sys.stdlib_module_names:
        return False
    file = vars(module).get("__file__") or ""
    return file.endswith(".py") and "site-packages" not in file and "dist-packages" not in file


def _unload_new_modules(loaded_before: set[str]) -> None:
    """Forget the user's modules that the trial was the first to import, since they may hold its mocks."""
    for name in _user_modules().keys() - loaded_before:
        module = sys.modules.pop(name)
        package_name, _, attribute = name.rpartition(".")
        package = sys.modules.get(package_name)
        if getattr(package, attribute, None) is module:
            delattr(package, attribute)
