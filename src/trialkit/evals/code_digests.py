"""Digests of a function's code, by which trialkit notices that an eval or a scorer changed between two runs.

Digests are stored with runs. Changing how they are computed would make every stored scorer look edited.
"""

import ast
import inspect
import re
import textwrap
from contextlib import suppress
from types import CodeType, FunctionType
from typing import Any

from trialkit.values.jsonable import digest, to_jsonable


def digest_code(function: Any) -> str:
    """Digest a function's code and docstring, ignoring comments, layout and decorators."""
    return digest(_normalize_source(function))


def digest_code_and_dependencies(function: Any, partial_keywords: object) -> str:
    """Digest a function together with the constants that it uses, and the functions of its own module that it calls."""
    parts: dict[str, Any] = {"": [_normalize_source(function), repr(partial_keywords)]}
    _add_dependencies(function, parts)
    return digest(to_jsonable(parts))


def _normalize_source(function: Any) -> str:
    try:
        tree = ast.parse(textwrap.dedent(inspect.getsource(function)))
    except (OSError, TypeError, SyntaxError):
        return _describe_without_source(function)
    definition = tree.body[0]
    if isinstance(definition, ast.FunctionDef | ast.AsyncFunctionDef):
        definition.decorator_list = []
    return ast.unparse(tree)


def _describe_without_source(function: Any) -> str:
    """Use the bytecode of a function that has no source, or the class name of some other callable."""
    code = getattr(function, "__code__", None)
    if code is None:
        return type(function).__qualname__
    constants = [constant for constant in code.co_consts if not isinstance(constant, CodeType)]
    return repr((code.co_code, code.co_names, constants))


def _add_dependencies(function: Any, parts: dict[str, Any]) -> None:
    """Add to `parts`, by name, each constant and each function of the same module that `function` refers to."""
    if not isinstance(function, FunctionType):
        return
    referenced = {name: function.__globals__.get(name) for name in _referenced_names(function.__code__)}
    with suppress(ValueError):  # A variable of the closure has not been assigned yet.
        referenced |= inspect.getclosurevars(function).nonlocals

    for name, value in referenced.items():
        if name in parts:
            continue
        if isinstance(value, re.Pattern):
            parts[name] = value.pattern
        elif isinstance(value, str | int | float | tuple | frozenset):
            parts[name] = value
        elif isinstance(value, FunctionType) and value.__globals__ is function.__globals__:
            parts[name] = _normalize_source(value)
            _add_dependencies(value, parts)


def _referenced_names(code: CodeType) -> set[str]:
    """Return the global and attribute names in some code, including its nested functions."""
    names = {name for name in code.co_names if not name.startswith("__")}
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            names |= _referenced_names(constant)
    return names
