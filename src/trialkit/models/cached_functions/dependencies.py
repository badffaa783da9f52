"""Describes what a `tk.cached` function depends on besides its arguments: held objects, globals and other code.

The digests made here are stored with cache entries. A change to how a value is described makes those entries miss.
"""

import dataclasses
import functools
import inspect
import os
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from hashlib import blake2b
from pathlib import Path, PurePath
from types import CodeType, FunctionType, ModuleType, SimpleNamespace
from typing import Any

from trialkit.masking.secrets import is_secret_name
from trialkit.values.jsonable import NotPlain, canonical_json, digest, to_jsonable

_MAX_DEPTH = 30
_STATELESS_MODULES = ("_thread", "threading", "asyncio", "logging", "re")
"""Which lock or logger an object holds does not bear on its results."""
_OWN_READABLE_MODULES = (
    "trialkit.models.client",
    "trialkit.agents.tools.functions",
    "trialkit.agents.tools.mcp_servers",
)
"""A `tk.model`, and the tools of a `tk.tool_agent`, are described by their attributes."""


def find_held_values(function: Callable[..., Any]) -> dict[str, Any]:
    """Return what a closure, a bound method, a partial or a callable object carries, by name."""
    inner = inspect.unwrap(function)
    if isinstance(inner, functools.partial):
        return {"args": inner.args, "function": getattr(inner.func, "__qualname__", ""), "func": inner.func}
    if inspect.ismethod(function):
        return {"self": function.__self__}
    if inspect.ismethod(inner) or inspect.isbuiltin(inner):
        return {"self": inner.__self__}
    if not inspect.isfunction(inner):
        return {"self": inner}
    held = {}
    for name, cell in zip(inner.__code__.co_freevars, inner.__closure__ or (), strict=True):
        with suppress(ValueError):  # The variable has no value yet.
            held[name] = cell.cell_contents
    return held


def find_held_data(function: Callable[..., Any]) -> dict[str, Any]:
    """Return the held values that are JSON data. They go into the cache key, as the function's arguments do."""
    data = {}
    for name, value in find_held_values(function).items():
        with suppress(NotPlain):
            data[name] = to_jsonable(value, strict=True)
    return data


class ObjectHasher:
    """Makes a digest of any object, by describing it as plain data that is the same in another process.

    With `with_code`, it follows the project's functions to their source and to the globals that they read.
    """

    def __init__(self, with_code: bool = False) -> None:
        self._with_code = with_code
        self._seen: dict[int, object] = {}
        self.opaque: list[object] = []
        """The objects whose state could not be read, such as a database connection."""

    def digest(self, value: Any) -> str:
        return digest(self._describe(value, 0))

    def _describe(self, value: Any, depth: int) -> Any:
        if isinstance(value, PurePath):
            # `--base` runs the code from a checkout in another folder, so a path in the code counts only by its name.
            return value.name if self._with_code else _relative_to_cwd(value)
        if isinstance(value, ModuleType):
            return value.__name__
        if self._with_code and _is_existing_path(value):
            return PurePath(value).name
        # Bytes and arrays are hashed directly. As JSON, a matrix of embeddings could fill the memory.
        with suppress(TypeError, ValueError, BufferError):
            return blake2b(memoryview(value)).hexdigest()
        if not _may_be_large(value):
            with suppress(NotPlain):
                return to_jsonable(value, strict=True)
        return self._describe_by_parts(value, depth)

    def _describe_by_parts(self, value: Any, depth: int) -> Any:
        kind = type(value)
        package, _, _ = kind.__module__.partition(".")
        if id(value) in self._seen or package in _STATELESS_MODULES:
            return kind.__name__
        self._seen[id(value)] = value  # The value is kept alive, so that no other object gets its id.

        parts = None
        if depth < _MAX_DEPTH:
            with suppress(Exception):  # A proxy or a lazy object may raise anything when it is inspected.
                parts = self._find_parts(value)
        if parts is not None:
            return [kind.__name__, {name: self._describe(part, depth + 1) for name, part in parts.items()}]
        self.opaque.append(value)
        return [kind.__name__, _read_identifying_fields(value)]

    def _find_parts(self, value: Any) -> dict[str, Any] | None:
        """Return what a value consists of, or None if it is opaque."""
        if isinstance(value, Mapping):
            return {str(name): item for name, item in list(value.items()) if not _is_secret(name, item)}
        if isinstance(value, list | tuple):
            return {str(index): item for index, item in enumerate(value)}
        if isinstance(value, type):
            return {"name": value.__qualname__} | self._find_class_members(value)
        if isinstance(value, functools.partial):
            return {"function": value.func, "args": value.args, "keywords": value.keywords}
        if inspect.ismethod(value):
            return {"function": value.__func__, "self": value.__self__}
        if inspect.isbuiltin(value):
            return {"name": value.__qualname__, "self": value.__self__}
        if inspect.isfunction(value) or "__wrapped__" in getattr(value, "__dict__", ()):
            return self._find_function_parts(inspect.unwrap(value))
        if _is_project_module(type(value).__module__):
            return {"class": type(value)} | _read_attributes(value)
        if isinstance(value, SimpleNamespace) or dataclasses.is_dataclass(value):
            return _read_attributes(value)
        if type(value).__module__ in _OWN_READABLE_MODULES:
            return _read_attributes(value)
        for client in (value, getattr(value, "__dict__", {}).get("_client")):
            if hasattr(type(client), "base_url"):  # The client of an HTTP API, or one of its resources.
                return {"url": str(client.base_url)}  # type: ignore[union-attr]
        return None

    def _find_function_parts(self, function: Any) -> dict[str, Any]:
        parts: dict[str, Any] = {"name": getattr(function, "__qualname__", "")}
        if not (inspect.isfunction(function) and _is_project_module(function.__module__)):
            return parts
        parts["source"] = source_digest(function)
        parts["defaults"] = (function.__defaults__, function.__kwdefaults__)
        parts["closure"] = find_held_values(function)
        if self._with_code:
            parts["globals"] = find_globals_read(function)
        return parts

    def _find_class_members(self, kind: type) -> dict[str, Any]:
        """Return the methods, public attributes and source of a class and its bases, where they are the project's."""
        if not self._with_code:
            return {}
        members: dict[str, Any] = {}
        for parent in reversed(kind.__mro__):
            if _is_project_module(parent.__module__):
                for name, member in vars(parent).items():
                    members[name] = getattr(member, "__func__", member)  # This unwraps a static or class method.
                members[f"source of {parent.__qualname__}"] = source_digest(parent)
        return {
            name: member for name, member in members.items() if inspect.isfunction(member) or not name.startswith("_")
        }


def _is_existing_path(value: object) -> bool:
    # Unlike `Path.exists`, this does not raise for a long text that only starts like a path.
    return isinstance(value, str) and value.startswith("/") and os.path.exists(value)  # noqa: PTH110


def _may_be_large(value: object) -> bool:
    """Whether a value is, or could hold, an array or a tensor, and so must not be copied whole as JSON."""
    if isinstance(value, Mapping | list | tuple) or dataclasses.is_dataclass(value):
        return True
    return hasattr(type(value), "tolist")


def source_digest(definition: Any) -> str:
    """Return a digest of the source code of a function or a class, or "" if it has no source."""
    with suppress(OSError, TypeError):
        return digest(inspect.getsource(definition).encode())
    return ""


def find_globals_read(function: FunctionType) -> dict[str, Any]:
    """Return the globals that a function names, and the attributes that it names of the project's modules."""
    names = sorted(set(_iter_names(function.__code__)))
    found = {name: function.__globals__[name] for name in names if name in function.__globals__}
    modules = [value for value in found.values() if isinstance(value, ModuleType)]
    for module in modules:  # The list grows as `package.module.NAME` is followed.
        if not _is_project_module(module.__name__):
            continue
        for name in names:
            if name in vars(module):
                value = vars(module)[name]
                found[f"{module.__name__}.{name}"] = value
                if isinstance(value, ModuleType) and value not in modules:
                    modules.append(value)
    return {name: value for name, value in found.items() if not name.endswith("__")}


def _iter_names(code: CodeType) -> Iterator[str]:
    """Yield the global and attribute names that some code uses, with those of the functions nested in it."""
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _iter_names(constant)


def _read_attributes(value: object) -> dict[str, Any]:
    state = object.__getstate__(value)
    dictionaries = state if isinstance(state, tuple) else (state,)  # With slots, it is a pair.
    attributes: dict[str, Any] = {}
    for dictionary in dictionaries:
        if isinstance(dictionary, dict):
            attributes.update(dictionary)
    return {name: item for name, item in attributes.items() if not _is_secret(name, item)}


def _is_secret(name: object, value: object) -> bool:
    """Secrets are left out, since a client with a new API key, or with none, gives the same results."""
    if not isinstance(name, str) or not isinstance(value, str | None):
        return False
    return name.lower() != "key" and is_secret_name(name)  # A field that is just called "key" is usually data.


def _read_identifying_fields(value: object) -> str:
    """Return the fields by which libraries usually tell one index, table or model from another."""
    fields = {}
    for name in ("name", "collection_name", "index_name", "model_name", "model", "path"):
        with suppress(Exception):
            field = getattr(value, name)
            if isinstance(field, str):
                fields[name] = field
    return canonical_json(to_jsonable(fields))


def _relative_to_cwd(path: PurePath) -> str:
    current = Path.cwd()
    return str(path.relative_to(current) if path.is_relative_to(current) else path)


def _is_project_module(name: str | None) -> bool:
    """Whether a module is the project's, rather than Python's, trialkit's or an installed library's."""
    package = (name or "").partition(".")[0]
    if package in sys.stdlib_module_names or package == "trialkit":
        return False
    file = getattr(sys.modules.get(name or ""), "__file__", None) or ""
    return {"site-packages", "dist-packages"}.isdisjoint(PurePath(file).parts)
