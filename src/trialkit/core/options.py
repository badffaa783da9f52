"""Reads the fields of a record of options from the text of flags and environment variables."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, NamedTuple, TypeVar, cast, get_args, get_origin

import msgspec

from trialkit.core.errors import UsageError

T = TypeVar("T")

_EXPECTED = {"`int`": "a whole number", "`float`": "a number", "`str`": "text", "`bool`": "true or false"}
_EXPECTED |= {"`array`": "a list", "`object`": "a table"}


class Option(NamedTuple):
    name: str
    flags: tuple[str, ...]
    group: str
    help: str
    types: tuple[Any, ...]
    default: Any

    @property
    def repeatable(self) -> bool:
        return any(get_origin(kind) in (list, dict) for kind in self.types)


@cache
def flagged(record: type[msgspec.Struct]) -> list[Option]:
    """The fields that are marked with `settings.flag`."""
    options = []
    for field in msgspec.structs.fields(record):
        if get_origin(field.type) is Annotated:
            kind, meta = get_args(field.type)
            kinds = get_args(kind) if isinstance(kind, UnionType) or NoneType in get_args(kind) else (kind,)
            flags = meta.extra["names"] or ("--" + field.name.replace("_", "-"),)
            default = None if field.default is msgspec.NODEFAULT else field.default
            options.append(Option(field.name, flags, meta.extra["group"], meta.description, kinds, default))
    return options


def parse_option(option: Option, given: Any, where: str) -> Any:
    """One value from its text or, for a repeatable option, from its texts."""
    if not any(get_origin(kind) is dict for kind in option.types):
        return given
    if float in option.types:  # A bare number, alone or beside MEASURE=VALUE, is the pass rate's.
        given = [text if "=" in text else f"pass_rate={text}" for text in given]
    pairs: dict[str, Any] = {}
    for text in given:
        key, equals, value = text.rpartition("=") if float in option.types else text.partition("=")
        if not (key.strip() and equals):
            raise UsageError(f"{where} {text}: write NAME=VALUE")
        key = key.strip()
        if float in option.types and value.endswith("%"):
            with suppress(ValueError):
                value = float(value[:-1]) / 100
        elif float in option.types:
            with suppress(ValueError):
                value = float(value)
        pairs[key] = f"{pairs[key]},{value}" if option.name == "set" and key in pairs else value
    return pairs


def decode_options(values: Mapping[str, Any], record: type[T], where: str = "") -> T:
    """Check and convert options, with an error in a person's words."""
    try:
        return msgspec.convert(values, record, strict=False)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$.")
        name = path.rstrip("`").replace("[...]", "")
        for theirs, ours in _EXPECTED.items():
            problem = problem.replace(theirs.removesuffix("`") + " | null`", ours).replace(theirs, ours)
        fields = {option.name: option for option in flagged(cast(Any, record))}
        if problem.startswith("Invalid enum value") and name in fields:
            problem = "expected one of " + ", ".join(get_args(fields[name].types[0]))
        problem = re.sub(r", got .*", "", problem)
        shown = f"{name} is {values[name]!r}" if name in values else name
        raise UsageError(f"{where}{shown}{': ' if shown else ''}{problem[0].lower()}{problem[1:]}") from None
