"""Describes what a `tk.cached` function depends on besides its arguments: held objects, globals and other code."""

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


def held_by(function: Callable[..., Any]) -> dict[str, Any]:
    """What a closure, a bound method, a partial or a callable object carries, by name."""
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


def held_data(function: Callable[..., Any]) -> dict[str, Any]:
    """The part of `held_by` that is JSON data, which counts as the function's arguments do."""
    data = {}
    for name, value in held_by(function).items():
        with suppress(NotPlain):
            data[name] = to_jsonable(value, strict=True)
    return data


class Description:
    """Describes objects as plain data that is the same in another process.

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
            return value.name if self._with_code else _portable(value)  # Base's checkout is in another folder.
        if isinstance(value, ModuleType):
            return value.__name__
        if self._with_code and isinstance(value, str) and value.startswith("/") and os.path.exists(value):  # noqa: PTH110
            return PurePath(value).name
        kind = type(value)
        with suppress(TypeError, ValueError, BufferError):
            return blake2b(memoryview(value)).hexdigest()  # As JSON, a matrix of embeddings could fill the memory.
        if not _may_be_large(value):
            with suppress(NotPlain):
                return to_jsonable(value, strict=True)
        if id(value) in self._seen or kind.__module__.partition(".")[0] in _STATELESS_MODULES:
            return kind.__name__
        self._seen[id(value)] = value
        parts = None
        if depth < _MAX_DEPTH:
            with suppress(Exception):  # A proxy or a lazy object may raise anything when it is inspected.
                parts = self._parts(value)
        if parts is not None:
            return [kind.__name__, {name: self._describe(part, depth + 1) for name, part in parts.items()}]
        self.opaque.append(value)
        return [kind.__name__, _identifying_fields(value)]

    def _parts(self, value: Any) -> dict[str, Any] | None:
        """What a value consists of, or None if it is opaque."""
        if isinstance(value, Mapping):
            return {str(name): item for name, item in list(value.items()) if not _is_secret(name, item)}
        if isinstance(value, list | tuple):
            return {str(index): item for index, item in enumerate(value)}
        if isinstance(value, type):
            return {"name": value.__qualname__} | self._code_of_class(value)
        if isinstance(value, functools.partial):
            return {"function": value.func, "args": value.args, "keywords": value.keywords}
        if inspect.ismethod(value):
            return {"function": value.__func__, "self": value.__self__}
        if inspect.isbuiltin(value):
            return {"name": value.__qualname__, "self": value.__self__}
        if inspect.isfunction(value) or "__wrapped__" in getattr(value, "__dict__", ()):
            return self._parts_of_function(inspect.unwrap(value))
        if _is_own_module(type(value).__module__):
            return {"class": type(value)} | _attributes(value)
        if isinstance(value, SimpleNamespace) or dataclasses.is_dataclass(value):
            return _attributes(value)
        if type(value).__module__ == "trialkit.models.client":
            return _attributes(value)
        for client in (value, getattr(value, "__dict__", {}).get("_client")):
            if hasattr(type(client), "base_url"):  # The client of an HTTP API, or one of its resources.
                return {"url": str(client.base_url)}  # type: ignore[union-attr]
        return None

    def _parts_of_function(self, function: Any) -> dict[str, Any]:
        parts: dict[str, Any] = {"name": getattr(function, "__qualname__", "")}
        if not (inspect.isfunction(function) and _is_own_module(function.__module__)):
            return parts
        parts |= {"source": source_digest(function), "defaults": (function.__defaults__, function.__kwdefaults__)}
        parts["closure"] = held_by(function)
        if self._with_code:
            parts["globals"] = globals_read_by(function)
        return parts

    def _code_of_class(self, kind: type) -> dict[str, Any]:
        if not self._with_code:
            return {}
        members: dict[str, Any] = {}
        for parent in reversed(kind.__mro__):
            if _is_own_module(parent.__module__):
                members |= {name: getattr(member, "__func__", member) for name, member in vars(parent).items()}
                members[f"source of {parent.__qualname__}"] = source_digest(parent)
        return {name: member for name, member in members.items() if inspect.isfunction(member) or name[0] != "_"}


def _may_be_large(value: object) -> bool:
    """Whether a value is, or could hold, an array or a tensor, and so must not be copied whole as JSON."""
    if isinstance(value, Mapping | list | tuple) or dataclasses.is_dataclass(value):
        return True
    return hasattr(type(value), "tolist")


def source_digest(definition: Any) -> str:
    """Empty for a function or a class that has no source."""
    with suppress(OSError, TypeError):
        return digest(inspect.getsource(definition).encode())
    return ""


def globals_read_by(function: FunctionType) -> dict[str, Any]:
    """The globals that a function names, and the attributes that it names of the project's modules."""
    names = sorted(set(_names_in(function.__code__)))
    found = {name: function.__globals__[name] for name in names if name in function.__globals__}
    modules = [value for value in found.values() if isinstance(value, ModuleType)]
    for module in modules:  # The list grows as `package.module.NAME` is followed.
        if not _is_own_module(module.__name__):
            continue
        for name in names:
            if name in vars(module):
                value = found[f"{module.__name__}.{name}"] = vars(module)[name]
                if isinstance(value, ModuleType) and value not in modules:
                    modules.append(value)
    return {name: value for name, value in found.items() if not name.endswith("__")}


def _names_in(code: CodeType) -> Iterator[str]:
    yield from code.co_names
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _names_in(constant)


def _attributes(value: object) -> dict[str, Any]:
    state = object.__getstate__(value)
    dictionaries = state if isinstance(state, tuple) else (state,)  # With slots, it is a pair.
    attributes = {name: item for each in dictionaries if isinstance(each, dict) for name, item in each.items()}
    return {name: item for name, item in attributes.items() if not _is_secret(name, item)}


def _is_secret(name: object, value: object) -> bool:
    """A new API key, or none, does not make another client."""
    return isinstance(name, str) and name.lower() != "key" and is_secret_name(name) and isinstance(value, str | None)


def _identifying_fields(value: object) -> str:
    """The fields by which libraries usually tell one index, table or model from another."""
    fields = {}
    for name in ("name", "collection_name", "index_name", "model_name", "model", "path"):
        with suppress(Exception):
            if isinstance(field := getattr(value, name), str):
                fields[name] = field
    return canonical_json(to_jsonable(fields))


def _portable(path: PurePath) -> str:
    current = Path.cwd()
    return str(path.relative_to(current) if path.is_relative_to(current) else path)


def _is_own_module(name: str | None) -> bool:
    """Whether a module is the project's, rather than Python's, trialkit's or an installed library's."""
    package = (name or "").partition(".")[0]
    if package in sys.stdlib_module_names or package == "trialkit":
        return False
    file = getattr(sys.modules.get(name or ""), "__file__", None) or ""
    return {"site-packages", "dist-packages"}.isdisjoint(PurePath(file).parts)
