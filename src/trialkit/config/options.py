"""Parses and validates options that come from flags, environment variables or the config file."""

import re
from collections.abc import Mapping
from functools import cache
from types import NoneType, UnionType
from typing import Annotated, Any, Literal, NamedTuple, TypeVar, get_args, get_origin

import msgspec

from trialkit.errors import UsageError
from trialkit.values.jsonable import to_jsonable, to_text

T = TypeVar("T")

_PLAIN_TYPE_NAMES = {
    "int": "a whole number",
    "float": "a number",
    "str": "text",
    "bool": "true or false",
    "array": "a list",
    "object": "a table",
    "float | object": "a number, such as 0.8",
}
"""Our wording for the types that msgspec names in its errors."""

_NO_LIMIT_HINTS = {"timeout": "For no limit, give 0.", "budget": "For no limit, leave it out."}


class Option(NamedTuple):
    """A field of a record that can be set with a command-line flag."""

    name: str
    flags: tuple[str, ...]
    group: str
    """The heading that it appears under in `--help`."""
    help: str
    types: tuple[Any, ...]
    """The members of the field's union type, or its only type."""
    default: Any

    @property
    def repeatable(self) -> bool:
        return any(get_origin(member) in (list, dict) for member in self.types)


@cache
def flag_options(record: type[msgspec.Struct]) -> list[Option]:
    """Return the fields of a record that are annotated with `flag(...)`."""
    options = []
    for field in msgspec.structs.fields(record):
        if get_origin(field.type) is not Annotated:
            continue
        field_type, meta = get_args(field.type)
        default_flag = "--" + field.name.replace("_", "-")
        option = Option(
            name=field.name,
            flags=meta.extra["names"] or (default_flag,),
            group=meta.extra["group"],
            help=meta.description,
            types=_union_members(field_type),
            default=None if field.default is msgspec.NODEFAULT else field.default,
        )
        options.append(option)
    return options


def _union_members(annotation: Any) -> tuple[Any, ...]:
    # `Literal["a"] | None` is a `typing.Union`, not a `UnionType`, so it is recognised by its None.
    if isinstance(annotation, UnionType) or NoneType in get_args(annotation):
        return get_args(annotation)
    return (annotation,)


def parse_option(option: Option, given: Any, where: str) -> Any:
    """Turn the `NAME=VALUE` texts of a dict option into a dict. Any other option's value is returned unchanged.

    `where` is the flag or variable to name in an error.
    """
    if not any(get_origin(member) is dict for member in option.types):
        return given
    texts = to_jsonable(given)
    if float in option.types:
        return _parse_thresholds(texts, where)

    pairs: dict[str, str] = {}
    for text in texts:
        name, equals, value = text.partition("=")
        name = name.strip()
        if not name or not equals:
            raise UsageError(f"{where} {text}: write NAME=VALUE")
        if option.name == "set" and name in pairs:
            # `--set a=1 --set a=2` means `--set a=1,2`.
            value = f"{pairs[name]},{value}"
        pairs[name] = value
    return pairs


def _parse_thresholds(texts: list[str], where: str) -> dict[str, float | str]:
    """Parse `MEASURE=VALUE` texts. A value without a name is the pass rate's."""
    thresholds = {}
    for text in texts:
        # The name of a measure may itself contain "=", as in `judge[model=small]`.
        measure, equals, value = text.rpartition("=")
        measure = measure.strip() if equals else "pass_rate"
        if not measure:
            raise UsageError(f"{where} {text}: write NAME=VALUE")
        thresholds[measure] = _parse_number(value)
    return thresholds


def _parse_number(text: str) -> float | str:
    """Read `0.8` or `80%`. Other text is returned unchanged, for `decode_options` to report."""
    try:
        if text.endswith("%"):
            return float(text.removesuffix("%")) / 100
        return float(text)
    except ValueError:
        return text


def decode_options(values: Mapping[str, Any], record: type[T], where: str = "") -> T:
    """Validate the values and build a record from them. `where` is put at the start of an error message."""
    converted = dict(values)
    for name, value in values.items():
        if name in _NO_LIMIT_HINTS and _is_infinite(value):
            raise UsageError(f"{where}{name} cannot be infinite. {_NO_LIMIT_HINTS[name]}")
        if name in ("labels", "env"):
            converted[name] = stringify_values(value)
    try:
        return msgspec.convert(converted, record, strict=False)
    except msgspec.ValidationError as error:
        raise UsageError(where + _describe_error(error, values, record)) from None


def _describe_error(error: msgspec.ValidationError, values: Mapping[str, Any], record: Any) -> str:
    """Reword an error such as "Expected `int`, got `str` - at `$.repeats`" for a user."""
    problem, _, path = str(error).partition(" - at `$.")
    name = path.rstrip("`").replace("[...]", "")

    for type_name, plain_name in _PLAIN_TYPE_NAMES.items():
        problem = problem.replace(f"`{type_name} | null`", plain_name)
        problem = problem.replace(f"`{type_name}`", plain_name)
    for option in flag_options(record):
        if option.name == name and get_origin(option.types[0]) is Literal:
            problem = "expected one of " + ", ".join(get_args(option.types[0]))
    problem = re.sub(r", got .*", "", problem)
    problem = problem[0].lower() + problem[1:]

    if not name:
        return problem
    if name in values and not isinstance(values[name], dict):
        return f"{name} is {values[name]!r}: {problem}"
    return f"{name}: {problem}"


def _is_infinite(value: Any) -> bool:
    return isinstance(value, float | str) and str(value).lower().lstrip("+") in ("inf", "infinity")


def stringify_values(table: Any) -> Any:
    """Turn a table's numbers and booleans into text.

    Labels and environment variables are text, but people write `attempt = 2` and `DEBUG = true`.
    """
    if not isinstance(table, Mapping):
        return table
    return {name: to_text(value) if isinstance(value, int | float) else value for name, value in table.items()}
