"""Generate a command's flags from the fields of an options record, such as Settings, and read their values back."""

import inspect
from collections.abc import Callable, Collection
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import msgspec
from cyclopts import Group, Parameter

from trialkit.config.options import Option, decode_options, flag_options, parse_option

Command = TypeVar("Command", bound=Callable[..., Any])
Options = TypeVar("Options", bound=msgspec.Struct)

GROUPS = {name: Group(name, sort_key=order) for order, name in enumerate(("What", "How", "Gate", "Filters", "Output"))}
"""The sections of a command's help, in order."""

ConfigFlag = Annotated[
    str | None, Parameter(metavar="FILE", help="The config file to use. Its folder is the project's root.")
]

ReviewerFlag = Annotated[
    str | None, Parameter(metavar="NAME", help="The name to store with your grades. [default: git's user.name]")
]

_METAVARS = {
    "axis": "AXIS=VALUE",
    "budget": "USD",
    "case": "ID",
    "failed": "[RUN]",
    "gate": "MEASURE",
    "header": "K=V",
    "input": "JSON",
    "keyword": "EXPR",
    "label": "K=V",
    "labels": "K=V",
    "matrix": "NAME",
    "max_cost": "USD",
    "mount_agent": "DIR",
    "older_than": "AGE",
    "output": "PATH",
    "ray": "[ADDRESS]",
    "set": "AXIS=V1,V2",
    "stale_after": "AGE",
    "suite": "NAME",
    "tag": "EXPR",
    "timeout": "SECONDS",
    "token_file": "FILE",
    "workspace": "DIR",
}
"""The placeholder that help shows for an option's value."""
_METAVARS_BY_TYPE = {int: "N", float: "X"}

command_line: list[str] | None = None
"""The arguments of this process. `main` sets them, so that `flags_of` can skip the flags that are not used."""


def switch(group: str, help: str, *names: str) -> Parameter:
    """Declare a flag that takes no value, and has no `--no-` form."""
    return Parameter(name=names or None, negative=(), group=GROUPS[group], help=help)


def flags_of(
    *records: type[msgspec.Struct], only: Collection[str] = (), without: Collection[str] = ()
) -> Callable[[Command], Command]:
    """Return a decorator that gives a command a flag for each field of the records.

    cyclopts reads flags from a function's signature, so the decorator rewrites that. The values arrive in the
    command's `**flags`, from which `read_given_flags` or `decode_flags` picks out each record's.
    """

    def add_flags(command: Command) -> Command:
        options = [option for record in records for option in flag_options(record) if option.name not in without]
        if only:
            options = [option for option in options if option.name in only]
        parameters = inspect.signature(command).parameters.values()
        declared = [parameter for parameter in parameters if parameter.kind is not inspect.Parameter.VAR_KEYWORD]
        positional = [parameter for parameter in declared if parameter.kind is not inspect.Parameter.KEYWORD_ONLY]
        keywords = [parameter for parameter in declared if parameter.kind is inspect.Parameter.KEYWORD_ONLY]

        # Declaring a flag takes over a millisecond of start-up, so leave out those that the command line lacks.
        used = _used_flags(options, declared)
        if used is not None:
            options = [option for option in options if used.intersection(option.flags)]
            keywords = [keyword for keyword in keywords if _is_required(keyword) or _flag_name(keyword) in used]

        generated = [_to_parameter(option) for option in options]
        set_parameters(command, [*positional, *generated, *keywords])
        return command

    return add_flags


def set_parameters(command: Callable[..., Any], parameters: list[inspect.Parameter]) -> None:
    """Replace the signature that cyclopts sees for a command."""
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}


def _used_flags(options: list[Option], declared: list[inspect.Parameter]) -> set[str] | None:
    """Return the flags on the command line, or None if all must be declared: for help, or to correct a typo."""
    if command_line is None:
        return None
    used = {word.partition("=")[0] for word in command_line if word.startswith("-")}
    known = {flag for option in options for flag in option.flags}
    known.update(_flag_name(parameter) for parameter in declared)
    return used if used <= known else None


def _is_required(parameter: inspect.Parameter) -> bool:
    return parameter.default is parameter.empty


def _flag_name(parameter: inspect.Parameter) -> str:
    return f"--{parameter.name.replace('_', '-')}"


def _to_parameter(option: Option) -> inspect.Parameter:
    """Describe an option as a keyword parameter for cyclopts."""
    field_type = option.types[0]
    item_type = get_args(field_type)[0] if get_origin(field_type) is list else field_type
    # Other values stay text here, so that flags, environment variables and the config file are validated in one place.
    flag_type: Any = str
    if item_type is bool or get_origin(item_type) is Literal:
        flag_type = item_type
    if option.repeatable:
        flag_type = list[flag_type]

    help_text = option.help
    if option.default and field_type is not bool:
        help_text += f" [default: {option.default}]"
    parameter = Parameter(
        name=option.flags,
        group=GROUPS[option.group],
        help=help_text,
        negative=None if option.default is True else (),  # None gives a `--no-` form, and () gives none.
        metavar=_METAVARS.get(option.name) or _METAVARS_BY_TYPE.get(field_type),
    )
    annotation = Annotated[flag_type | None, parameter]
    return inspect.Parameter(option.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def read_given_flags(record: type[msgspec.Struct], flags: dict[str, Any]) -> dict[str, Any]:
    """Return the parsed values of those flags of a record that the user gave, by field name."""
    used = [option for option in flag_options(record) if flags.get(option.name) is not None]
    return {option.name: parse_option(option, flags[option.name], option.flags[0]) for option in used}


def decode_flags(record: type[Options], flags: dict[str, Any], **other_fields: Any) -> Options:
    """Build and validate an options record from its flags. `other_fields` supplies fields that have no flag."""
    return decode_options(read_given_flags(record, flags) | other_fields, record)
