"""Wraps a function that the user wrote, to give its name, location, parameters and digests."""

import inspect
import os
from collections.abc import Callable
from functools import cached_property
from typing import Any, NamedTuple

from trialkit.errors import UsageError
from trialkit.evals.code_digests import digest_code, digest_code_and_dependencies
from trialkit.values.jsonable import to_jsonable
from trialkit.values.signatures import has_forward_reference, read_signature


class Parameter(NamedTuple):
    """One parameter of a user's function."""

    annotation: Any
    """`Any` if there is no annotation, or if it names something that does not exist at run time."""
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
        self.unwrapped = inspect.unwrap(getattr(function, "func", function))
        """The function itself, without a `functools.partial` or the wrappers of decorators."""
        code = getattr(self.unwrapped, "__code__", None)
        self.where = f"{format_path(code.co_filename)}:{code.co_firstlineno}" if code else repr(function)
        """Its location, for messages. An eval loader can point this at the user's file."""
        self.is_async = inspect.iscoroutinefunction(function) or inspect.iscoroutinefunction(type(function).__call__)

        if not isinstance(self.name, str) or self.name in ("", "<lambda>"):
            raise UsageError(f"{self.where}: this {role} has no name. Give it one with name=.")
        is_generator = inspect.isgeneratorfunction(self.unwrapped) or inspect.isasyncgenfunction(self.unwrapped)
        if is_generator and role != "fixture":
            raise UsageError(f"{self} yields, so it would never run. Return a value.")

    def __str__(self) -> str:
        return f'{self.where}: {self.role} "{self.name}"'

    @cached_property
    def parameters(self) -> dict[str, Parameter]:
        """The parameters by name, without `*args` and `**kwargs`."""
        parameters = {}
        for name, parameter in read_signature(self.function).parameters.items():
            if parameter.kind is parameter.POSITIONAL_ONLY:
                raise UsageError(
                    f'{self} takes "{name}" by position only, and parameters bind by name. Remove the "/".'
                )
            if parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD):
                parameters[name] = Parameter(self._resolve_annotation(parameter.annotation), parameter.default)
        return parameters

    def _resolve_annotation(self, annotation: Any) -> Any:
        if annotation is inspect.Parameter.empty or has_forward_reference(annotation):
            return Any
        if not isinstance(annotation, str):
            return annotation
        try:
            return eval(annotation, getattr(self.unwrapped, "__globals__", {}))
        except Exception:  # For example, the name is imported only under TYPE_CHECKING.
            return Any

    @cached_property
    def doc(self) -> str:
        return str(to_jsonable(inspect.getdoc(self.unwrapped) or ""))

    @cached_property
    def digest(self) -> str:
        """A digest of its own code."""
        return digest_code(self.unwrapped)

    @cached_property
    def deep_digest(self) -> str:
        """A digest that also covers the constants, and the functions of its own module, that it uses."""
        return digest_code_and_dependencies(self.unwrapped, getattr(self.function, "keywords", ""))


def format_path(file: str | os.PathLike[str]) -> str:
    """Return a path for a message: relative if it is under the current folder, and otherwise as it is."""
    try:
        relative = os.path.relpath(file)
    except ValueError:
        return os.fspath(file)
    return os.fspath(file) if relative.startswith(os.pardir) else relative
