"""Gives a command a flag for each field of a record of options."""

import inspect
from collections.abc import Callable, Collection
from typing import Annotated, Any, Literal, TypeVar, get_args, get_origin

import msgspec
from cyclopts import Group, Parameter

from trialkit.config.options import Option, flag_options, parse_option

F = TypeVar("F", bound=Callable[..., Any])

GROUPS = {name: Group(name, sort_key=at) for at, name in enumerate(("What", "How", "Gate", "Filters", "Output"))}

ConfigFlag = Annotated[
    str | None, Parameter(metavar="FILE", help="The config file, whose folder is the project's root.")
]

_VALUES = {"keyword": "EXPR", "tag": "EXPR", "case": "ID", "input": "JSON", "failed": "[RUN]", "ray": "[ADDRESS]"}
_VALUES |= {"set": "AXIS=V1,V2", "axis": "AXIS=VALUE", "labels": "K=V", "label": "K=V", "header": "K=V"}
_VALUES |= {"budget": "USD", "max_cost": "USD", "timeout": "SECONDS", "gate": "MEASURE", "matrix": "NAME"}
_VALUES |= {"older_than": "AGE", "stale_after": "AGE", "token_file": "FILE", "output": "PATH"}
"""What help calls a flag's value."""

typed: list[str] | None = None
"""The words of the only command line that this process will parse, where it is known."""


def switch(group: str, help: str, *names: str) -> Parameter:
    return Parameter(name=names or None, negative=(), group=GROUPS[group], help=help)


def flags_of(
    *records: type[msgspec.Struct], only: Collection[str] = (), without: Collection[str] = ()
) -> Callable[[F], F]:
    """Replace the command's `**flags` with the records' flags. `given` then picks each record's values out."""

    def add(command: F) -> F:
        own = [p for p in inspect.signature(command).parameters.values() if p.kind is not p.VAR_KEYWORD]
        options = [
            o for r in records for o in flag_options(r) if o.name not in without and (not only or o.name in only)
        ]
        if (used := _used(options, own)) is not None:
            options = [option for option in options if used.intersection(option.flags)]
            own = [p for p in own if p.kind is not p.KEYWORD_ONLY or p.default is p.empty or _flag_of(p) in used]
        added = [_parameter(option) for option in options]
        positional = [p for p in own if p.kind is not p.KEYWORD_ONLY]
        command.__signature__ = inspect.Signature([*positional, *added, *own[len(positional) :]])  # type: ignore[attr-defined]
        command.__annotations__ = {p.name: p.annotation for p in (*own, *added)}
        return command

    return add


def _used(options: list[Option], own: list[inspect.Parameter]) -> set[str] | None:
    """Declaring a flag takes over a millisecond. All are needed (None) only for help, or to suggest one for a slip."""
    used = {word.partition("=")[0] for word in typed or () if word.startswith("-")}
    known = {flag for option in options for flag in option.flags} | set(map(_flag_of, own))
    return None if typed is None or used - known else used


def _flag_of(parameter: inspect.Parameter) -> str:
    return f"--{parameter.name.replace('_', '-')}"


def _parameter(option: Option) -> inspect.Parameter:
    """Values stay text here, so that flags, variables and the config file are all checked in one place."""
    first = option.types[0]
    inner = get_args(first)[0] if get_origin(first) is list else first
    kind: Any = inner if get_origin(inner) is Literal or inner is bool else str
    shown = f" [default: {option.default}]" if option.default and first is not bool else ""
    turns_off = option.default is True
    parameter = Parameter(
        name=option.flags,
        group=GROUPS[option.group],
        help=option.help + shown,
        negative=None if turns_off else (),
        metavar=_VALUES.get(option.name) or {int: "N", float: "X"}.get(first),
    )
    annotation = Annotated[(list[kind] if option.repeatable else kind) | None, parameter]  # type: ignore[valid-type]
    return inspect.Parameter(option.name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=annotation)


def given(record: type[msgspec.Struct], flags: dict[str, Any]) -> dict[str, Any]:
    """The values of one record's flags that were used."""
    used = [option for option in flag_options(record) if flags.get(option.name) is not None]
    return {option.name: parse_option(option, flags[option.name], option.flags[0]) for option in used}
