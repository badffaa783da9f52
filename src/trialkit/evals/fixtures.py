"""`@tk.fixture`."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, get_args

from trialkit.errors import UsageError
from trialkit.evals.parameters import UserFunction
from trialkit.values.record import Record

Scope = Literal["run", "variant", "trial"]
SCOPES: tuple[Scope, ...] = get_args(Scope)


class Fixture(Record, eq=False):
    call: UserFunction
    scope: Scope


def fixture(function: Callable[..., Any] | None = None, /, *, scope: Scope = "trial") -> Any:
    """Make a value that evals, scorers and other fixtures ask for by name.

    It is made once for each trial, variant or run, in each process that needs it. It may be async, and may yield:
    the code after the `yield` cleans up.
    """

    def define(function: Callable[..., Any]) -> Fixture:
        call = UserFunction(function, "fixture")
        if scope not in SCOPES:
            raise UsageError(f'{call} has scope={scope!r}: give "run", "variant" or "trial"')
        return Fixture(call, scope)

    return define if function is None else define(function)


def fixtures_in(namespaces: Iterable[Mapping[str, Any]]) -> dict[str, Fixture]:
    """Those defined in or imported into these namespaces, and those that they in turn ask for at home."""
    found = {name: value for space in namespaces for name, value in list(space.items()) if type(value) is Fixture}
    pending = list(found.values())
    while pending:
        call = pending.pop().call
        home = getattr(call.inner, "__globals__", {})
        for name in call.parameters:
            if name not in found and type(home.get(name)) is Fixture:
                found[name] = home[name]
                pending.append(home[name])
    return found
