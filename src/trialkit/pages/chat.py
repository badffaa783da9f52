"""Reads the chat messages in a span's input or output, whichever tracer or provider's format wrote them."""

from collections.abc import Iterable
from typing import Any, NamedTuple

from trialkit.records.chat_messages import parse_arguments
from trialkit.records.spans import Span, ToolCall
from trialkit.values.json_data import Json
from trialkit.values.jsonable import canonical_json, to_text

_TOOL_CALL_PARTS = ("tool_call", "tool_use")
_SHOWN_KEYS = ("role", "content", "parts", "tool_calls", "tool_call_id", "tool_name", "name")


class ChatMessage(NamedTuple):
    """A message as a trace shows it."""

    role: str
    text: str
    tool_calls: tuple[ToolCall, ...] = ()
    tool_call_id: str = ""
    """For a tool's result: the id of the call that it answers."""
    name: str = ""
    """The tool or the participant that wrote it, if the message says."""
    extras: Json | None = None
    """Any other fields that the message has."""

    def fingerprint(self) -> tuple[str, ...]:
        """Return a value that is equal for two messages that say the same."""
        calls = (call.name + canonical_json(call.arguments) for call in self.tool_calls)
        return (self.role, self.text, self.tool_call_id, *calls)


def split_off_messages(data: Any) -> tuple[list[Json], Any]:
    """Return the messages in a span's input or output, and whatever else it holds, or None if it holds no more."""
    if _is_message(data):
        return [data], None
    if _is_message_list(data):
        return data, None
    if not isinstance(data, dict):
        return [], data

    # A whole request or response, as OpenInference records them.
    if _is_message_list(data.get("messages")):
        return data["messages"], _without(data, ["messages"])
    choices = data.get("choices")
    if isinstance(choices, list):
        replies: list[Any] = [choice.get("message") if isinstance(choice, dict) else None for choice in choices]
        if _is_message_list(replies):
            return replies, _without(data, ["choices"])
    return [], data


def read_message(message: Json) -> ChatMessage:
    """Read a message of `split_off_messages`. OpenTelemetry's conventions have "parts" where OpenAI has "content"."""
    content = message.get("content") or message.get("parts") or []
    listed_calls = message.get("tool_calls") or []
    calls = [_read_tool_call(call) for call in _as_list(listed_calls)]
    texts = []
    for part in _as_list(content):
        if isinstance(part, dict) and part.get("type") in _TOOL_CALL_PARTS:
            calls.append(_read_tool_call(part))
        elif isinstance(part, dict) and part.get("type") == "text":
            texts.append(to_text(part.get("text", part.get("content", ""))))
        else:
            texts.append(to_text(part))
    return ChatMessage(
        role=message["role"],
        text="\n".join(texts),
        tool_calls=tuple(calls),
        tool_call_id=to_text(message.get("tool_call_id") or ""),
        name=to_text(message.get("tool_name") or message.get("name") or ""),
        extras=_without({key: value for key, value in message.items() if value}, _SHOWN_KEYS),
    )


def read_reply(span: Span) -> tuple[list[ChatMessage], Any]:
    """Return the messages in a span's output, and whatever else it holds.

    trialkit records a model's reply as plain text, and its tool calls apart from it.
    """
    raw_messages, rest = split_off_messages(span.output)
    messages = [read_message(message) for message in raw_messages]
    if span.call is None:
        return messages, rest

    calls = (*span.call.other_tool_calls, *span.call.tool_calls)
    if isinstance(rest, str):
        return [ChatMessage("assistant", rest, calls)], None
    if calls and not any(message.tool_calls for message in messages):
        messages.append(ChatMessage("assistant", "", calls))
    return messages, rest


def _read_tool_call(call: Any) -> ToolCall:
    if not isinstance(call, dict):
        return ToolCall("tool", call)
    function = call["function"] if isinstance(call.get("function"), dict) else call
    arguments = next((function[key] for key in ("arguments", "input", "args") if key in function), call)
    return ToolCall(to_text(function.get("name", "tool")), parse_arguments(arguments), to_text(call.get("id") or ""))


def _is_message(data: Any) -> bool:
    if not isinstance(data, dict) or not isinstance(data.get("role"), str):
        return False
    return "content" in data or "parts" in data or "tool_calls" in data


def _is_message_list(data: Any) -> bool:
    return isinstance(data, list) and len(data) > 0 and all(map(_is_message, data))


def _as_list(data: Any) -> list[Any]:
    return data if isinstance(data, list) else [data]


def _without(data: Json, keys: Iterable[str]) -> Json | None:
    return {key: value for key, value in data.items() if key not in keys} or None
