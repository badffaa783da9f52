"""The tool calls in a reply that are not among its function calls, which tool scorers must see all the same."""

from trialkit.models.wires.shapes import Json, calls_in, tool_call
from trialkit.records.spans import ToolCall

_FUNCTION_CALLS = ("function_call", "custom_tool_call")


def other_tool_calls(body: Json) -> tuple[ToolCall, ...]:
    calls: list[ToolCall] = []

    # Chat Completions, with `n` over 1
    for choice in (body.get("choices") or [])[1:]:
        calls.extend(calls_in(choice.get("message") or {}))

    # Anthropic's `server_tool_use` and `mcp_tool_use`
    for block in _objects(body.get("content")):
        if block.get("type", "").endswith("_tool_use"):
            calls.append(tool_call(block["name"], block.get("input"), block.get("id")))

    # The Responses API's `mcp_call`, `web_search_call`, `shell_call` and the like
    for item in _objects(body.get("output")):
        kind = item.get("type", "")
        if (kind.endswith("_call") and kind not in _FUNCTION_CALLS) or kind == "mcp_approval_request":
            name = item.get("name") or kind.removesuffix("_call")
            calls.append(tool_call(name, item.get("arguments", item.get("action")), item.get("id")))
    return tuple(calls)


def _objects(items: object) -> list[Json]:
    return [item for item in items if isinstance(item, dict)] if isinstance(items, list) else []
