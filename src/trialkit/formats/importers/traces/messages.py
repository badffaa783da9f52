"""Finding chat messages in what a tracer recorded.

Tracers keep the shape of whichever library the app used: OpenAI's Chat Completions and Responses, Anthropic, Gemini,
LangChain, ShareGPT, or OpenTelemetry's own messages. All of these are read into `SpanMessage`.
"""

from typing import Any

from trialkit.records.chat_messages import SpanMessage, parse_tool_call, read_tool_calls, span_message
from trialkit.records.spans import ToolCall
from trialkit.values.json_data import Json, try_parse_json
from trialkit.values.jsonable import to_text

_ROLES = {
    "system": "system",
    "developer": "system",
    "user": "user",
    "human": "user",
    "assistant": "assistant",
    "ai": "assistant",
    "aimessagechunk": "assistant",
    "model": "assistant",
    "gpt": "assistant",
    "tool": "tool",
    "function": "tool",
}
_CONTENT_KEYS = ("content", "parts", "value", "refusal", "tool_calls", "function_call")
_WRAPPER_KEYS = (
    "messages",
    "conversations",
    "choices",
    "generations",
    "candidates",
    "contents",
    "message",
    "kwargs",
    "content",
    "output",
    "input",
)
"""The keys under which a request, a response or a serialized object keeps its messages."""
_TOOL_CALL_PARTS = ("tool_call", "tool_use", "function_call", "tool-call")
_TOOL_RESULT_PARTS = ("tool_call_response", "tool_result", "function_call_output", "tool-result")
_REASONING_PARTS = ("thinking", "reasoning", "redacted_thinking")


def decode_json_text(value: Any) -> Any:
    """Parse text that holds a JSON object, array or string, even if it was encoded twice. Other values are kept."""
    while isinstance(value, str) and value.startswith(("{", "[", '"')):
        parsed = try_parse_json(value)
        if parsed is None:
            break
        value = parsed
    return value


def find_messages(value: Any) -> list[SpanMessage]:
    """Return the chat messages in a recorded input or output. The list is empty if it holds none."""
    if isinstance(value, list):
        if _is_role_and_text(value):
            return [span_message(_ROLES[value[0]], value[1])]
        return [message for item in value for message in find_messages(item)]
    if not isinstance(value, dict):
        return []

    role = _find_role(value)
    if role is not None:
        return _read_message(role, value)
    # In OpenAI's Responses, a tool call or its result stands beside the messages.
    if value.get("type") in ("function_call", "function_call_output"):
        return _read_message("assistant", {"content": [value]})
    for key in _WRAPPER_KEYS:
        messages = find_messages(value.get(key))
        if messages:
            return messages
    return []


def find_tool_calls(messages: list[SpanMessage]) -> tuple[ToolCall, ...]:
    return tuple(call for message in messages for call in read_tool_calls(message))


def _is_role_and_text(items: list[Any]) -> bool:
    """LangChain accepts a message as a pair, such as ("user", "Hello")."""
    return len(items) == 2 and all(isinstance(item, str) for item in items) and items[0] in _ROLES


def _find_role(value: Json) -> str | None:
    """Return the role of a message, or None if the value is not a message."""
    if not any(key in value for key in _CONTENT_KEYS):
        return None
    name = value.get("role") or value.get("from") or value.get("type")
    return _ROLES.get(str(name).strip().lower())


def _read_message(role: str, message: Json) -> list[SpanMessage]:
    """Return a message, after one "tool" message for each tool result that it carries as a part."""
    content = message.get("content")
    if content is None:
        content = message.get("parts") or message.get("value") or message.get("refusal") or ""

    texts = []
    calls = []
    results = []
    for part in content if isinstance(content, list) else [content]:
        if not isinstance(part, dict):
            texts.append(to_text(part))
        elif part.get("type") in _TOOL_CALL_PARTS or _get_first(part, "function_call", "functionCall"):
            calls.append(_read_tool_call(part))
        elif part.get("type") in _TOOL_RESULT_PARTS or _get_first(part, "function_response", "functionResponse"):
            results.append(_read_tool_result(part))
        elif part.get("type") not in _REASONING_PARTS and not part.get("thought"):
            texts.append(_read_text(part))

    # LangChain repeats a call that is in the content under "tool_calls".
    calls = calls or [_read_tool_call(entry) for entry in _list_tool_call_entries(message)]
    if results and not texts and not calls:
        return results
    return [*results, span_message(role, "\n".join(texts), tuple(calls), message.get("tool_call_id"))]


def _list_tool_call_entries(message: Json) -> list[Json]:
    for holder in (message, message.get("additional_kwargs") or {}):
        if holder.get("tool_calls"):
            return list(decode_json_text(holder["tool_calls"]))
        if holder.get("function_call"):
            return [holder["function_call"]]
    return []


def _read_tool_call(entry: Json) -> ToolCall:
    entry = entry.get("tool_call") or entry
    function = _get_first(entry, "function", "function_call", "functionCall", "custom") or entry
    name = _get_first(function, "name", "toolName") or ""
    arguments = _get_first(function, "arguments", "args", "input")
    call_id = _get_first(entry, "call_id", "id", "toolCallId") or function.get("id")
    return parse_tool_call(name, {} if arguments is None else arguments, call_id)


def _read_tool_result(part: Json) -> SpanMessage:
    result = _get_first(part, "function_response", "functionResponse") or part
    content = _get_first(result, "response", "result", "output", "content")
    call_id = _get_first(result, "call_id", "tool_use_id", "toolCallId", "id")
    return span_message("tool", "" if content is None else to_text(content), tool_call_id=call_id)


def _read_text(part: Json) -> str:
    """Return a part's text. A part of another kind, such as an image, appears as its type."""
    part = part.get("message_content") or part
    kind = part.get("type")
    if isinstance(part.get("text"), str):
        return str(part["text"])
    if kind in ("text", "refusal"):
        return to_text(_get_first(part, "content", "refusal") or "")
    return f"[{kind}]" if kind else to_text(part)


def _get_first(value: Json, *keys: str) -> Any:
    """Return the value of the first of these keys that is present and not null."""
    return next((value[key] for key in keys if value.get(key) is not None), None)
