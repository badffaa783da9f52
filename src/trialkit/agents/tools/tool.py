"""What the agent loop needs to know of a tool."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

from trialkit.records.spans import ToolCall
from trialkit.tracing.spans import OpenSpan
from trialkit.values.json_data import Json


class ToolResult(NamedTuple):
    """The outcome of one tool call."""

    text: str
    """What the model is shown."""
    then: Literal["continue", "skip other calls", "finish"] = "continue"
    """What the loop does next. The other calls are the later ones in the same reply."""


def require_object(arguments: Any) -> str | None:
    """The least that a tool asks of its arguments. Return the problem, if there is one."""
    if isinstance(arguments, dict):
        return None
    return "The arguments of a tool must be a JSON object."


@dataclass(frozen=True)
class Tool:
    """Something that a model can call. An exception from `run` ends the agent's work, and the model never sees it."""

    definition: Json
    """Its `name`, `description` and `parameters`, as the model sees them."""
    run: Callable[[ToolCall], Awaitable[ToolResult]]
    check_arguments: Callable[[Any], str | None] = require_object
    """Returns what to tell the model if the tool cannot be run with these arguments, and otherwise None."""

    @property
    def name(self) -> str:
        return str(self.definition["name"])


def tool_span(name: str, call: ToolCall) -> OpenSpan:
    """Return the span for running a call. Its id lets scorers count the request and the run as one call."""
    return OpenSpan(name, "tool", call.arguments, {"tool_call_id": call.id})
