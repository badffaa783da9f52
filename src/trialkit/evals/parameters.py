"""A function of the user's, with what it asks for."""

import ast
import inspect
import os
import re
import textwrap
from collections.abc import Callable
from contextlib import suppress
from functools import cached_property
from types import CodeType, FunctionType
from typing import Any, NamedTuple

from trialkit.errors import UsageError
from trialkit.values.jsonable import digest, to_jsonable


class Parameter(NamedTuple):
    annotation: Any
    """`Any` where there is none, or where it names something that is not there at run time."""
    default: Any

    @property
    def required(self) -> bool:
        return self.default is inspect.Parameter.empty


class UserFunction:
    """A function whose parameters bind by name. `role` names it in messages: eval, scorer, fixture or aggregate."""

    def __init__(self, function: Callable[..., Any], role: str, name: str = "") -> None:
        if not callable(function):
            raise UsageError(f"the {role} decorator got {function!r} in place of a function. Give options by name.")
        self.function = function
        self.role = role
        self.name: str = to_jsonable(name or getattr(function, "__name__", ""))
        self.inner = inspect.unwrap(getattr(function, "func", function))
        code = getattr(self.inner, "__code__", None)
        self.where = f"{shown_path(code.co_filename)}:{code.co_firstlineno}" if code else repr(function)
        self.is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)
        if not isinstance(self.name, str) or self.name in ("", "<lambda>"):
            raise UsageError(f"{self.where}: this {role} has no name. Give it one with name=.")
        if role != "fixture" and (inspect.isgeneratorfunction(self.inner) or inspect.isasyncgenfunction(self.inner)):
            raise UsageError(f'{self.where}: {role} "{self.name}" yields, so it would never run. Return a value.')

    def __str__(self) -> str:
        return f'{self.where}: {self.role} "{self.name}"'

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        found = {}
        for name, parameter in inspect.signature(self.function).parameters.items():
            if parameter.kind is parameter.POSITIONAL_ONLY:
                raise UsageError(
                    f'{self} takes "{name}" by position only, and parameters bind by name. Remove the "/".'
                )
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                found[name] = Parameter(self._resolved(parameter.annotation), parameter.default)
        return found

    def _resolved(self, annotation: Any) -> Any:
        if isinstance(annotation, str):
            with suppress(Exception):
                return eval(annotation, getattr(self.inner, "__globals__", {}))
        return Any if isinstance(annotation, str) or annotation is inspect.Parameter.empty else annotation

    @property
    def doc(self) -> str:
        return str(to_jsonable(inspect.getdoc(self.inner) or ""))

    @cached_property
    def digest(self) -> str:
        """Of its code, without comments, layout or decorators."""
        return digest(_code_of(self.inner))

    @cached_property
    def deep_digest(self) -> str:
        """Also of the constants and the functions of its own module that it uses."""
        parts: dict[str, Any] = {"": [_code_of(self.inner), repr(getattr(self.function, "keywords", ""))]}
        _gather(self.inner, parts)
        return digest(to_jsonable(parts))


def shown_path(file: str | os.PathLike[str]) -> str:
    """A path as the user would type it from here."""
    with suppress(ValueError):
        if not (relative := os.path.relpath(file)).startswith(os.pardir):
            return relative
    return os.fspath(file)


def _code_of(function: Any) -> str:
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    except (OSError, TypeError, SyntaxError):
        code = getattr(function, "__code__", None)
        constants = [each for each in code.co_consts if not isinstance(each, CodeType)] if code else []
        return repr((code.co_code, code.co_names, constants)) if code else type(function).__qualname__
    if isinstance(tree.body[0], ast.FunctionDef | ast.AsyncFunctionDef):
        tree.body[0].decorator_list = []
    return ast.unparse(tree)


def _gather(function: Any, parts: dict[str, Any]) -> None:
    if not isinstance(function, FunctionType):
        return
    used = {name: function.__globals__.get(name) for name in _names(function.__code__)}
    with suppress(ValueError):
        used |= inspect.getclosurevars(function).nonlocals
    for name, value in used.items():
        if name in parts:
            continue
        if isinstance(value, str | int | float | tuple | frozenset | re.Pattern):
            parts[name] = value.pattern if isinstance(value, re.Pattern) else value
        elif isinstance(value, FunctionType) and value.__globals__ is function.__globals__:
            parts[name] = _code_of(value)
            _gather(value, parts)


def _names(code: CodeType) -> set[str]:
    nested = (_names(each) for each in code.co_consts if isinstance(each, CodeType))
    return {name for name in code.co_names if not name.startswith("__")}.union(*nested)
