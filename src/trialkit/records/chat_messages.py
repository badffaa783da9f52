"""The two forms of a chat message, and functions that read and build them.

`ChatMessage` is what `tk.model` sends, and `SpanMessage` is what a span stores. Both are plain dicts at run time.
"""

from collections.abc import Mapping
from typing import Any, Literal, NotRequired, TypedDict

from trialkit.records.spans import ToolCall
from trialkit.values.json_data import Json, try_parse_json
from trialkit.values.jsonable import to_text


class FunctionCall(TypedDict):
    """The function that a model asks to call. `arguments` is JSON text."""

    name: str
    arguments: str


class ChatToolCall(TypedDict):
    """A tool call in a `ChatMessage`."""

    id: str
    type: Literal["function"]
    function: FunctionCall


class ChatMessage(TypedDict):
    """A message in the form of OpenAI's Chat Completions. Each wire format translates it to its own form."""

    role: str
    content: str | list[Json] | None
    """Text, or a list of parts such as `{"type": "text", ...}` and `{"type": "image_url", ...}`."""
    tool_calls: NotRequired[list[ChatToolCall]]
    tool_call_id: NotRequired[str]
    """For the role "tool": the id of the call that this message answers."""
    native: NotRequired[dict[str, Any]]
    """What a provider needs back unchanged, such as signed reasoning, under the path of its wire format."""


class SpanToolCall(TypedDict):
    """A tool call in a `SpanMessage`. `arguments` is parsed JSON, or text if it could not be parsed."""

    id: str
    name: str
    arguments: Any


class SpanMessage(TypedDict):
    """A message as the span of a model call stores it, whichever wire format it was sent in."""

    role: str
    content: str
    tool_calls: NotRequired[list[SpanToolCall]]
    tool_call_id: NotRequired[str]
    tool_name: NotRequired[str]
    """For the role "tool", in a wire format whose tool calls need not have ids: the tool whose result this is."""


def span_message(
    role: str, content: Any, tool_calls: tuple[ToolCall, ...] = (), tool_call_id: str | None = None
) -> SpanMessage:
    """Build a message for a span. `content` is reduced to its text."""
    message: SpanMessage = {"role": role, "content": content_text(content)}
    if tool_calls:
        message["tool_calls"] = [{"id": call.id, "name": call.name, "arguments": call.arguments} for call in tool_calls]
    if tool_call_id:
        message["tool_call_id"] = tool_call_id
    return message


def content_text(content: Any) -> str:
    """Return the text of a message's content. A part with no text appears as its type, such as `[image_url]`."""
    if content is None:
        return ""
    if not isinstance(content, list):
        return to_text(content)
    return "\n".join(_part_text(part) for part in content)


def _part_text(part: str | Json) -> str:
    if isinstance(part, str):
        return part
    text: str = part.get("text", f"[{part.get('type')}]")
    return text


def parse_tool_call(name: str, arguments: Any, id: str | None) -> ToolCall:
    """Build a tool call, and parse its arguments if they are JSON text."""
    return ToolCall(name, parse_arguments(arguments), id or "")


def parse_arguments(arguments: Any) -> Any:
    """Parse a tool call's arguments. Blank text means no arguments, and text that is not JSON stays text."""
    if not isinstance(arguments, str):
        return arguments
    if not arguments.strip():
        return {}
    parsed = try_parse_json(arguments)
    return arguments if parsed is None else parsed


def read_tool_calls(message: Mapping[str, Any]) -> tuple[ToolCall, ...]:
    """Return the tool calls of a Chat Completions message, or of a `SpanMessage`."""
    entries = list(message.get("tool_calls") or ())
    if message.get("function_call"):  # The reply to a request that uses the older `functions` parameter.
        entries.append(message["function_call"])

    calls = []
    for entry in entries:
        function = entry.get("function") or entry.get("custom") or entry
        arguments = function.get("arguments", function.get("input", {}))
        calls.append(parse_tool_call(function["name"], arguments, entry.get("id")))
    return tuple(calls)


def to_chat_tool_call(call: ToolCall) -> ChatToolCall:
    return {"id": call.id, "type": "function", "function": {"name": call.name, "arguments": to_text(call.arguments)}}
