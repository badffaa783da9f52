"""`@tk.fixture`, and finding the fixtures that an eval can use."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, get_args

from trialkit.errors import UsageError
from trialkit.evals.parameters import UserFunction
from trialkit.values.record import Record

Scope = Literal["run", "variant", "trial"]
SCOPES: tuple[Scope, ...] = get_args(Scope)
"""From the longest-lived to the shortest-lived."""


class Fixture(Record, eq=False):
    """A function that makes a value for other functions, and how widely that value is shared."""

    call: UserFunction
    """The decorated function, with its name, location and parameters."""
    scope: Scope


def fixture(function: Callable[..., Any] | None = None, /, *, scope: Scope = "trial") -> Any:
    """Make a value that evals, scorers and other fixtures ask for by name.

    It is made once for each trial, variant or run, in each process that needs it. It may be async, and may yield:
    the code after the `yield` cleans up.
    """

    def define(function: Callable[..., Any]) -> Fixture:
        user_function = UserFunction(function, "fixture")
        if scope not in SCOPES:
            raise UsageError(f'{user_function} has scope={scope!r}: give "run", "variant" or "trial"')
        return Fixture(user_function, scope)

    return define if function is None else define(function)


def find_fixtures(namespaces: Iterable[Mapping[str, Any]]) -> dict[str, Fixture]:
    """Return the fixtures that are defined in or imported into these namespaces, by name."""
    fixtures = {}
    for namespace in namespaces:
        for name, value in list(namespace.items()):
            if type(value) is Fixture:
                fixtures[name] = value

    # An imported fixture may ask for others from its own module, which the eval's file did not import.
    pending = list(fixtures.values())
    while pending:
        user_function = pending.pop().call
        module_globals = getattr(user_function.unwrapped, "__globals__", {})
        for name in user_function.parameters:
            if name not in fixtures and type(module_globals.get(name)) is Fixture:
                fixtures[name] = module_globals[name]
                pending.append(module_globals[name])
    return fixtures
