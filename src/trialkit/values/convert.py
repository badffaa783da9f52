"""Plain data back into the type that an annotation names."""

from contextlib import suppress
from pathlib import PurePath
from types import NoneType, UnionType
from typing import Any, Union, get_args, get_origin

import msgspec

from trialkit.values.literals import parse_container

_BOOLEANS = {"true": True, "yes": True, "1": True, "false": False, "no": False, "0": False}


def convert(data: Any, annotation: Any) -> Any:
    """Rebuild `data` as `annotation`, reading text as a spreadsheet's cell. Raises ValueError if it is not one."""
    if type(data) is annotation or annotation in (Any, object):
        return data
    options = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else (annotation,)
    if type(data) in options:
        return None if data == "" and NoneType in options and str not in options else data
    with suppress(ValueError, TypeError):
        return _rebuild(data, annotation)
    if isinstance(data, str) and not data.strip() and NoneType in options:
        return None
    problems = []
    for option in options:
        try:
            return _coerce(data, option)
        except (ValueError, TypeError) as error:
            problems.append(str(error))
    raise ValueError(problems[0])


def _rebuild(data: Any, annotation: Any) -> Any:
    return msgspec.convert(data, annotation, strict=False, str_keys=True, dec_hook=_custom)


def _custom(kind: Any, data: Any) -> Any:
    if hasattr(kind, "model_validate"):
        return kind.model_validate(data, by_name=True) if _takes_names(kind) else kind.model_validate(data)
    if isinstance(kind, type) and issubclass(kind, PurePath):
        return kind(data)
    raise TypeError(f"{getattr(kind, '__name__', kind)} cannot be built from JSON data")


def _takes_names(model: Any) -> bool:
    """Stored models have their fields' names, not their aliases. Pydantic reads both from 2.11 on."""
    return "by_name" in (getattr(model.model_validate, "__kwdefaults__", None) or {})


def _coerce(data: Any, kind: Any) -> Any:
    if kind is str and type(data) in (int, float):
        return str(data)
    if isinstance(data, str):
        if kind in (int, float):
            with suppress(ValueError):
                return kind(data)
        elif kind is bool and data.strip().lower() in _BOOLEANS:
            return _BOOLEANS[data.strip().lower()]
        elif (container := parse_container(data)) is not None:
            data = container
    return _rebuild(data, kind)
