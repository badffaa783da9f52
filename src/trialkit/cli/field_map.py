"""The `--map` flag of `rescore --with` and `add --from`."""

from typing import Annotated

from cyclopts import Parameter

from trialkit.errors import UsageError

MapFlag = Annotated[
    list[str] | None,
    Parameter(metavar="NAME=FIELD", negative=(), help="Give the eval's parameter NAME the run's FIELD. Repeatable."),
]


def parse_field_map(arguments: list[str] | None) -> dict[str, str]:
    """Return the name of a stored field for each of the eval's parameters that `--map` names."""
    field_map = {}
    for argument in arguments or []:
        parameter, _, field = argument.partition("=")
        if not parameter or not field:
            raise UsageError(f"--map {argument}: write NAME=FIELD, as in --map question=input")
        field_map[parameter] = field
    return field_map
