"""OpenAI Responses."""

from typing import Any

from trialkit.models.wires.shapes import Answer, Json, Prompt, calls_in, openai_usage, reported_cost, shown, tool_call
from trialkit.records.spans import ToolCall
from trialkit.values.jsonable import to_text

PATH = "/responses"
FIELDS: tuple[str, ...] = ("input", "instructions")
_CALLS = ("function_call", "custom_tool_call")
_ENDS = ("response.completed", "response.incomplete", "response.failed", "error")


def build(prompt: Prompt) -> Json:
    body: Json = {"input": [item for message in prompt.messages for item in _items(message)]}
    if prompt.tools:
        body["tools"] = [t if "type" in t else {"type": "function", "strict": False} | t for t in prompt.tools]
    if prompt.schema:
        form = {"type": "json_schema", "name": "reply", "schema": prompt.schema, "strict": prompt.strict}
        body["text"] = {"format": form}
    if prompt.effort:
        body["reasoning"] = {"effort": prompt.effort}
    if prompt.max_tokens is not None:
        body["max_output_tokens"] = prompt.max_tokens
    return body


def _items(message: Json) -> list[Json]:
    if native := message.get("native", {}).get(PATH):
        return list(native)
    role, content = message["role"], message.get("content")
    if isinstance(content, list):
        content = [_part(part, role) for part in content]
    if role == "tool":
        return [{"type": "function_call_output", "call_id": message["tool_call_id"], "output": content}]
    calls = [
        {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": to_text(call.arguments)}
        for call in calls_in(message)
    ]
    return calls if calls and not content else [{"type": "message", "role": role, "content": content or ""}, *calls]


def _part(part: Json, role: str) -> Json:
    if part.get("type") == "text":
        return {"type": "output_text" if role == "assistant" else "input_text", "text": part["text"]}
    if part.get("type") == "image_url":
        image = part["image_url"]
        return {"type": "input_image", "image_url": image["url"], "detail": image.get("detail", "auto")}
    return part


def messages(body: Json) -> list[Json]:
    given = body.get("input") or []
    items = [{"role": "user", "content": given}] if isinstance(given, str) else given
    system = [shown("system", body["instructions"])] if body.get("instructions") else []
    return system + [_shown(item) for item in items if item.get("type") != "reasoning"]


def _shown(item: Json) -> Json:
    if item.get("type") in _CALLS:
        return shown("assistant", "", (_call(item),))
    if "output" in item:
        return shown("tool", item["output"], answers=item.get("call_id"))
    return shown(item.get("role", "assistant"), item.get("content", [item]))


def _call(item: Json) -> ToolCall:
    return tool_call(item["name"], item.get("arguments", item.get("input")), item.get("call_id"))


def read(body: Json) -> Answer:
    output, usage = body.get("output") or [], body.get("usage")
    parts = [part for item in output if item["type"] == "message" for part in item["content"]]
    thoughts = [item for item in output if item["type"] == "reasoning"]
    calls = tuple(_call(item) for item in output if item["type"] in _CALLS)
    return Answer(
        body.get("model") or "",
        "".join(part.get("text") or part.get("refusal") or "" for part in parts),
        "\n\n".join(part["text"] for item in thoughts for part in item.get("summary") or item.get("content") or ()),
        calls,
        _finish(body, parts, bool(calls)),
        openai_usage(usage, "input_tokens", "output_tokens"),
        reported_cost(usage),
        searches=sum(item["type"] == "web_search_call" for item in output),
        service_tier=body.get("service_tier") or "",
        native=output if thoughts else None,
        error=body.get("error"),
    )


def _finish(body: Json, parts: list[Json], calls: bool) -> str:
    status = body.get("status") or ("completed" if "output" in body else "")
    if status == "incomplete":
        reason = (body.get("incomplete_details") or {}).get("reason") or "incomplete"
        return "length" if reason == "max_output_tokens" else reason
    if status != "completed":
        return "queued" if body.get("background") and not body.get("error") and "unfinished" not in body else ""
    return "content_filter" if any(part.get("refusal") for part in parts) else "tool_calls" if calls else "stop"


def fold(events: list[Json]) -> Json:
    body: Json = {}
    items: list[Any] = []
    for event in events:
        kind = event.get("type")
        if "response" in event:
            body = event["response"] | ({} if kind in _ENDS else {"status": "in_progress", "unfinished": True})
        elif kind == "response.output_item.done":
            items.append(event["item"])
        elif kind == "error" or event.get("error"):
            body = body | {"error": event.get("error") or event}
    if not (items := body.get("output") or items):
        text = "".join(event["delta"] for event in events if event.get("type") == "response.output_text.delta")
        items = [{"type": "message", "content": [{"text": text}]}]
    return body | {"output": items} if body else {}


def has_token(event: Json) -> bool:
    return bool(event.get("delta"))


def is_last(event: Json) -> bool:
    return event.get("type") in _ENDS or bool(event.get("error"))
