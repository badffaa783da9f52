"""Converts JSON data to the type that a parameter's annotation names."""

from contextlib import suppress
from pathlib import PurePath
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

import msgspec

from trialkit.values.literals import parse_container

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def convert(data: Any, annotation: Any) -> Any:
    """Convert `data` to the annotated type, or raise ValueError.

    Text is read leniently, because it may come from a spreadsheet: "yes" is a bool, "[1, 2]" a list, and "" is None.
    """
    if type(data) is annotation or annotation in (Any, object):
        return data
    is_union = get_origin(annotation) in (Union, UnionType)
    allowed_types = get_args(annotation) if is_union else (annotation,)
    if type(data) in allowed_types:
        return data
    with suppress(ValueError, TypeError):
        return _convert_with_msgspec(data, annotation)

    is_blank = isinstance(data, str) and not data.strip()
    if is_blank and NoneType in allowed_types:
        return None
    errors = []
    for allowed_type in allowed_types:
        try:
            return _convert_leniently(data, allowed_type)
        except (ValueError, TypeError) as error:
            errors.append(str(error))
    raise ValueError(errors[0])


def _convert_with_msgspec(data: Any, annotation: Any) -> Any:
    return msgspec.convert(data, annotation, strict=False, str_keys=True, dec_hook=_build_custom_type)


def _build_custom_type(target: Any, data: Any) -> Any:
    """Build the types that msgspec does not know: pydantic models and paths."""
    if hasattr(target, "model_validate"):
        # A stored model has its fields' names, not their aliases.
        if _supports_by_name(target):
            return target.model_validate(data, by_name=True)
        return target.model_validate(data)
    if isinstance(target, type) and issubclass(target, PurePath):
        return target(data)
    raise TypeError(f"{getattr(target, '__name__', target)} cannot be built from JSON data")


def _supports_by_name(model: Any) -> bool:
    """Whether `model_validate` has the `by_name` argument, which pydantic added in 2.11."""
    keyword_defaults = getattr(model.model_validate, "__kwdefaults__", None) or {}
    return "by_name" in keyword_defaults


def _convert_leniently(data: Any, target: Any) -> Any:
    if target is str and type(data) in (int, float):
        return str(data)
    if not isinstance(data, str):
        return _convert_with_msgspec(data, target)

    word = data.strip().lower()
    if target in (int, float):
        with suppress(ValueError):
            return target(data)
    elif target is bool and word in _BOOLEANS:
        return _BOOLEANS[word]
    else:
        container = parse_container(data)
        if container is not None:
            return _convert_with_msgspec(container, target)
    return _convert_with_msgspec(data, target)
