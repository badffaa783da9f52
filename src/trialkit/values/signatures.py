"""Read the parameters and annotations of a user's function, which may name types that do not exist at run time."""

import inspect
import sys
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any, ForwardRef, get_args, get_type_hints


def read_signature(function: Callable[..., Any], *, follow_wrapped: bool = True) -> inspect.Signature:
    """Like `inspect.signature`, but a name that is imported only under TYPE_CHECKING is not an error.

    Python 3.14 evaluates annotations when they are first read. Such a name then becomes a `ForwardRef`.
    """
    if sys.version_info >= (3, 14):
        from annotationlib import Format

        return inspect.signature(function, follow_wrapped=follow_wrapped, annotation_format=Format.FORWARDREF)
    return inspect.signature(function, follow_wrapped=follow_wrapped)


def has_forward_reference(annotation: Any) -> bool:
    """Return whether any part of an annotation is a name that has not been looked up."""
    if isinstance(annotation, ForwardRef):
        return True
    parts = annotation if isinstance(annotation, list) else get_args(annotation)  # `Callable` holds a list.
    return any(has_forward_reference(part) for part in parts)


def resolve_annotation(annotation: Any, function: Callable[..., Any]) -> Any:
    """Return the type that one of a function's annotations names, or `Any` if the annotation is empty.

    Raises NameError if the type does not exist at run time. The function's other annotations do not matter.
    """
    if annotation is inspect.Parameter.empty:
        return Any
    namespace = getattr(inspect.unwrap(function), "__globals__", {})
    holder = SimpleNamespace(__annotations__={"value": annotation})
    return get_type_hints(holder, namespace, include_extras=True)["value"]
