"""Python functions as tools. The signature gives the schema, and the docstring gives the description."""

import re
from collections.abc import Callable
from functools import partial, wraps
from typing import Any

from trialkit.agents.invoker import Invoker
from trialkit.agents.tools.tool import Tool, ToolResult, require_object, tool_span
from trialkit.errors import UsageError
from trialkit.models.schemas import FunctionArguments, tool_definition
from trialkit.records.spans import ToolCall
from trialkit.values.jsonable import to_jsonable, to_text
from trialkit.values.signatures import read_signature

_VALID_NAME = re.compile(r"[a-zA-Z0-9_-]{1,64}")
"""The names that every provider accepts."""


class FunctionTool:
    """A user's function, described once for all the conversations that use it."""

    def __init__(self, function: Callable[..., Any]) -> None:
        """Raise UsageError if the function cannot be described to a model."""
        described = _without_bound_arguments(function) if isinstance(function, partial) else function
        self.name: str = getattr(described, "__name__", "")
        if not _VALID_NAME.fullmatch(self.name):
            raise UsageError(
                f"the tool {function!r:.80} needs a name of up to 64 ASCII letters, digits and underscores: "
                "define it with `def`"
            )
        for parameter in read_signature(described).parameters.values():
            if parameter.kind is parameter.POSITIONAL_ONLY:
                raise UsageError(f'the tool "{self.name}" must take "{parameter.name}" by name: wrap it in a function')
        self._function = function
        self._definition = tool_definition(described)
        self._arguments = FunctionArguments(described)

    def bind(self, invoker: Invoker) -> Tool:
        """Return the tool for one conversation, whose `invoker` calls the function."""

        async def run(call: ToolCall) -> ToolResult:
            with tool_span(self.name, call) as span:
                value = await invoker.call(self._function, **self._arguments.convert(call.arguments))
                result = to_jsonable(value)
                span.set(result)
            return ToolResult("" if result is None else to_text(result))

        return Tool(self._definition, run, self._check_arguments)

    def _check_arguments(self, arguments: Any) -> str | None:
        if not isinstance(arguments, dict):
            return require_object(arguments)
        try:
            self._arguments.convert(arguments)
        except ValueError as error:
            return f"The arguments of `{self.name}` are wrong: {error}."
        return None


def _without_bound_arguments(bound: partial[Any]) -> Callable[..., Any]:
    """Return a stand-in with the function's name and docstring, and only the parameters that the model may set."""

    @wraps(bound.func)
    def stand_in() -> None: ...

    signature = read_signature(bound)
    free = [parameter for name, parameter in signature.parameters.items() if name not in bound.keywords]
    stand_in.__signature__ = signature.replace(parameters=free)  # type: ignore[attr-defined]
    return stand_in
