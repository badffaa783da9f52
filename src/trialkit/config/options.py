"""Reads the fields of a record of options from the text of flags and environment variables."""

import re
from collections.abc import Mapping
from contextlib import suppress
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, cast, get_args, get_origin

import msgspec

from trialkit.errors import UsageError
from trialkit.values.jsonable import to_jsonable, to_text

T = TypeVar("T")

_EXPECTED = {"`int`": "a whole number", "`float`": "a number", "`str`": "text", "`bool`": "true or false"}
_EXPECTED |= {"`array`": "a list", "`object`": "a table", "`float | object`": "a number, such as 0.8"}
_LIMITS = {"timeout": "For no limit, give 0.", "budget": "For no limit, leave it out."}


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
def flag_options(record: type[msgspec.Struct]) -> list[Option]:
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
    for text in to_jsonable(given):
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
    if endless := next((name for name, value in values.items() if _is_infinite(value) and name in _LIMITS), None):
        raise UsageError(f"{where}{endless} cannot be infinite. {_LIMITS[endless]}")
    texts = {name: stringify_values(values[name]) for name in ("labels", "env") if name in values}
    try:
        return msgspec.convert({**values, **texts}, record, strict=False)
    except msgspec.ValidationError as error:
        problem, _, path = str(error).partition(" - at `$.")
        name = path.rstrip("`").replace("[...]", "")
        for theirs, ours in _EXPECTED.items():
            problem = problem.replace(theirs.removesuffix("`") + " | null`", ours).replace(theirs, ours)
        fields = {option.name: option for option in flag_options(cast(Any, record))}
        if name in fields and get_origin(fields[name].types[0]) is Literal:
            problem = "expected one of " + ", ".join(get_args(fields[name].types[0]))
        problem = re.sub(r", got .*", "", problem)
        shown = f"{name} is {values[name]!r}" if name in values and not isinstance(values[name], dict) else name
        raise UsageError(f"{where}{shown}{': ' if shown else ''}{problem[0].lower()}{problem[1:]}") from None


def _is_infinite(value: Any) -> bool:
    return isinstance(value, float | str) and str(value).lower().lstrip("+") in ("inf", "infinity")


def stringify_values(table: Any) -> Any:
    """Labels and variables are text, though people write `attempt = 2` and `DEBUG = true`."""
    if not isinstance(table, Mapping):
        return table
    return {name: to_text(value) if isinstance(value, int | float) else value for name, value in table.items()}
