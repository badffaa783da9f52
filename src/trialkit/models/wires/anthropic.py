"""Anthropic Messages."""

from typing import Any

from trialkit.models.schemas import each_schema
from trialkit.models.wires.shapes import (
    Answer,
    Json,
    Prompt,
    calls_in,
    count,
    reported_cost,
    shown,
    text_in,
    tool_call,
)
from trialkit.records.usage import Usage
from trialkit.values.jsonable import to_text

PATH = "/messages"
FIELDS: tuple[str, ...] = ("messages", "system")
MAX_TOKENS = 8192
"""This format has no default of its own."""

_FINISHES = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "tool_use": "tool_calls",
    "refusal": "content_filter",
}
_REFUSED = {
    *("minimum", "maximum", "exclusiveMinimum", "exclusiveMaximum", "multipleOf"),
    *("minLength", "maxLength", "minItems", "maxItems", "uniqueItems"),
}


def build(prompt: Prompt) -> Json:
    turns: list[Json] = []
    system: list[Json] = []
    for message in prompt.messages:
        if message["role"] in ("system", "developer"):
            system += _blocks(message)
        elif message["role"] == "tool" and turns and turns[-1]["role"] == "user":
            turns[-1]["content"] += _blocks(message)  # The results of one turn's calls go in one message.
        else:
            turns.append(
                {"role": "user" if message["role"] == "tool" else message["role"], "content": _blocks(message)}
            )
    config: Json = {"effort": prompt.effort} if prompt.effort else {}
    if prompt.schema:
        config["format"] = {"type": "json_schema", "schema": each_schema(prompt.schema, _described)}
    extras = {"system": system, "tools": list(map(_tool, prompt.tools)), "output_config": config}
    most = MAX_TOKENS if prompt.max_tokens is None else prompt.max_tokens
    return {"messages": turns, "max_tokens": most} | {name: value for name, value in extras.items() if value}


def _described(schema: Json) -> Json:
    """Bounds that the provider would refuse are told in words. The reply is still checked against them."""
    if not (bounds := {name: value for name, value in schema.items() if name in _REFUSED}):
        return schema
    kept = {name: value for name, value in schema.items() if name not in bounds}
    return kept | {"description": f"{schema.get('description', '')} {to_text(bounds)}".strip()}


def _tool(tool: Json) -> Json:
    return {"input_schema" if name == "parameters" else name: value for name, value in tool.items()}


def _blocks(message: Json) -> list[Json]:
    if native := message.get("native", {}).get(PATH):
        return list(native)
    content = message.get("content")
    parts = content if isinstance(content, list) else [{"type": "text", "text": content}] if content else []
    blocks = [_image(part["image_url"]["url"]) if part.get("type") == "image_url" else part for part in parts]
    if message["role"] == "tool":
        return [{"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": blocks}]
    return blocks + [
        {"type": "tool_use", "id": c.id, "name": c.name, "input": c.arguments if isinstance(c.arguments, dict) else {}}
        for c in calls_in(message)
    ]


def _image(url: str) -> Json:
    if not url.startswith("data:"):
        return {"type": "image", "source": {"type": "url", "url": url}}
    media_type, _, data = url.removeprefix("data:").partition(";base64,")
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}


def messages(body: Json) -> list[Json]:
    seen = [shown("system", body["system"])] if body.get("system") else []
    for message in body["messages"]:
        content = message["content"]
        blocks = content if isinstance(content, list) else [{"type": "text", "text": content}]
        seen += [
            shown("tool", b.get("content"), answers=b["tool_use_id"]) for b in blocks if b["type"] == "tool_result"
        ]
        calls = tuple(tool_call(b["name"], b["input"], b["id"]) for b in blocks if b["type"] == "tool_use")
        rest = [block for block in blocks if block["type"] not in ("tool_result", "tool_use", "thinking")]
        if rest or calls:
            seen.append(shown(message["role"], text_in(rest), calls))
    return seen


def read(body: Json) -> Answer:
    blocks, usage, stop = body.get("content") or [], body.get("usage") or {}, body.get("stop_reason") or ""
    return Answer(
        body.get("model") or "",
        "".join(block["text"] for block in blocks if block["type"] == "text"),
        "\n\n".join(block["thinking"] for block in blocks if block["type"] == "thinking"),
        tuple(tool_call(b["name"], b["input"], b.get("id")) for b in blocks if b["type"] == "tool_use"),
        _FINISHES.get(stop, stop) or ("stop" if blocks and "unfinished" not in body else ""),
        _usage(usage),
        reported_cost(usage),
        cache_write_1h=count(usage.get("cache_creation"), "ephemeral_1h_input_tokens"),
        searches=count(usage.get("server_tool_use"), "web_search_requests"),
        speed=usage.get("speed") or "",
        native=blocks if any(block["type"] not in ("text", "tool_use") for block in blocks) else None,
        error=body.get("error"),
    )


def _usage(usage: Json) -> Usage | None:
    if usage.get("input_tokens") is None:
        return None
    cached, written = count(usage, "cache_read_input_tokens"), count(usage, "cache_creation_input_tokens")
    thinking = count(usage.get("output_tokens_details"), "thinking_tokens")
    return Usage(
        1, 0, count(usage, "input_tokens") + cached + written, count(usage, "output_tokens"), cached, written, thinking
    )


def fold(events: list[Json]) -> Json:
    body: Json = {"unfinished": True}
    blocks: dict[int, Json] = {}
    pieces: dict[tuple[int, str], list[str]] = {}
    for event in events:
        match event.get("type"):
            case "message_start":
                body |= event["message"]
            case "content_block_start":
                blocks[event["index"]] = dict(event["content_block"])
            case "content_block_delta":
                for name in event["delta"].keys() & {"text", "thinking", "signature", "partial_json"}:
                    pieces.setdefault((event["index"], name), []).append(event["delta"][name])
            case "message_delta":  # Later counts replace earlier ones.
                later = {name: value for name, value in (event.get("usage") or {}).items() if value is not None}
                body |= event["delta"] | {"usage": (body.get("usage") or {}) | later}
            case _ if event.get("error"):
                body["error"] = event["error"]
    for (index, name), texts in pieces.items():
        _complete(blocks[index], name, "".join(texts))
    return body | {"content": [{"input": {}} | b if b["type"] == "tool_use" else b for b in blocks.values()]}


def _complete(block: dict[str, Any], name: str, text: str) -> None:
    if name == "partial_json":
        block["input"] = tool_call("", text, "").arguments
    else:
        block[name] = (block.get(name) or "") + text


def has_token(event: Json) -> bool:
    return event.get("type") == "content_block_delta"


def is_last(event: Json) -> bool:
    return event.get("type") in ("message_stop", "error")
