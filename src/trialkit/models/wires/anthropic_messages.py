"""The wire format of Anthropic's Messages API, in which a message's content is a list of typed blocks."""

from trialkit.models.wires.anthropic_schemas import fit_schema
from trialkit.models.wires.prompt_caching import blocks_to_mark
from trialkit.models.wires.usage_fields import read_reported_cost
from trialkit.models.wires.wire_format import ChatFormat, ParsedReply, Prompt, Provider
from trialkit.records.chat_messages import (
    ChatMessage,
    SpanMessage,
    parse_arguments,
    parse_tool_call,
    read_tool_calls,
    span_message,
)
from trialkit.records.usage import Usage
from trialkit.values.json_data import Json, read_count

DEFAULT_MAX_TOKENS = 8192
"""The API requires `max_tokens`, and has no default of its own."""

_ANTHROPIC = Provider(
    name="anthropic",
    base_url="https://api.anthropic.com/v1",
    base_url_envs=("ANTHROPIC_BASE_URL",),
    key_envs=("ANTHROPIC_API_KEY",),
    bearer_token_envs=("ANTHROPIC_AUTH_TOKEN",),
    version_path="/v1",
)
_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "tool_use": "tool_calls",
    "refusal": "content_filter",
}
_STREAMED_FIELDS = ("text", "thinking", "signature", "partial_json")


class AnthropicMessages(ChatFormat):
    """`POST /messages`."""

    path = "/messages"
    prompt_fields = ("messages", "system")
    default_provider = "anthropic"
    providers = {"anthropic": _ANTHROPIC}

    def read_messages(self, body: Json) -> list[SpanMessage]:
        messages = []
        if body.get("system"):
            messages.append(span_message("system", body["system"]))
        for message in body["messages"]:
            messages.extend(_read_message(message))
        return messages

    def body_for_cache_key(self, body: Json) -> Json:
        # `metadata` only identifies the user, and Claude Code changes it each time it starts.
        return {name: value for name, value in body.items() if name != "metadata"}

    def build_request(self, prompt: Prompt) -> Json:
        prompt = fit_schema(prompt)
        system, messages = _build_messages(prompt.messages)
        if prompt.caching:
            for blocks in blocks_to_mark(system, messages):
                blocks[-1] = {"cache_control": {"type": "ephemeral"}} | blocks[-1]
        max_tokens = DEFAULT_MAX_TOKENS if prompt.max_tokens is None else prompt.max_tokens
        body: Json = {"messages": messages, "max_tokens": max_tokens}
        if system:
            body["system"] = system
        if prompt.tools:
            body["tools"] = [_build_tool(tool) for tool in prompt.tools]

        output_config: Json = {}
        if prompt.reasoning_effort:
            output_config["effort"] = prompt.reasoning_effort
        if prompt.schema:
            output_config["format"] = {"type": "json_schema", "schema": prompt.schema}
        if output_config:
            body["output_config"] = output_config
        return body

    def request_headers(self, api_key: str) -> dict[str, str]:
        headers = {"anthropic-version": "2023-06-01"}
        if api_key:
            headers["x-api-key"] = api_key
        return headers

    def read_reply(self, body: Json) -> ParsedReply:
        blocks = body.get("content") or []
        tool_calls = []
        built_in_calls = []
        for block in blocks:
            if block["type"] == "tool_use":
                tool_calls.append(parse_tool_call(block["name"], block["input"], block.get("id")))
            elif block["type"].endswith("_tool_use"):  # `server_tool_use` and `mcp_tool_use`
                built_in_calls.append(parse_tool_call(block["name"], block.get("input"), block.get("id")))

        # A ChatMessage can hold text and tool calls. With any other block, the blocks must go back as they are.
        has_other_blocks = any(block["type"] not in ("text", "tool_use") for block in blocks)
        usage = body.get("usage") or {}
        return ParsedReply(
            model=body.get("model") or "",
            text="".join(block["text"] for block in blocks if block["type"] == "text"),
            reasoning="\n\n".join(block["thinking"] for block in blocks if block["type"] == "thinking"),
            tool_calls=tuple(tool_calls),
            other_tool_calls=tuple(built_in_calls),
            finish_reason=_read_finish_reason(body),
            usage=_read_usage(usage),
            reported_usd=read_reported_cost(usage),
            cache_write_1h=read_count(usage.get("cache_creation"), "ephemeral_1h_input_tokens"),
            searches=read_count(usage.get("server_tool_use"), "web_search_requests"),
            speed=usage.get("speed") or "",
            native=blocks if has_other_blocks else None,
            error=body.get("error") or read_stop_error(body.get("stop_reason")),
        )

    def merge_events(self, events: list[Json]) -> Json:
        body: Json = {"streamed": True}
        for event in events:
            if event.get("type") == "message_start":
                body |= event["message"]
            elif event.get("type") == "message_delta":
                usage = _updated_usage(body.get("usage") or {}, event.get("usage") or {})
                body |= event["delta"]
                body["usage"] = usage
            elif event.get("error"):
                body["error"] = event["error"]
        body["content"] = _merge_blocks(events)
        return body

    def has_token(self, event: Json) -> bool:
        return event.get("type") == "content_block_delta"

    def is_last_event(self, event: Json) -> bool:
        return event.get("type") in ("message_stop", "error")


def read_stop_error(stop_reason: str | None) -> str | None:
    """Return the error that a stop reason stands for, if Anthropic says to discard such a reply and ask again."""
    if stop_reason == "schema_enforcement_failed":
        return "schema_enforcement_failed: the provider could not keep the reply to its schema"
    return None


def _read_message(message: Json) -> list[SpanMessage]:
    """Read one message of a request. Each tool result in it becomes a message of its own."""
    blocks = message["content"]
    if not isinstance(blocks, list):
        return [span_message(message["role"], [{"type": "text", "text": blocks}])]

    messages = []
    tool_calls = []
    content = []
    for block in blocks:
        if block["type"] == "tool_result":
            messages.append(span_message("tool", block.get("content"), tool_call_id=block["tool_use_id"]))
        elif block["type"] == "tool_use":
            tool_calls.append(parse_tool_call(block["name"], block["input"], block["id"]))
        elif block["type"] != "thinking":
            content.append(block)
    if content or tool_calls:
        messages.append(span_message(message["role"], content, tuple(tool_calls)))
    return messages


def _build_messages(messages: list[ChatMessage]) -> tuple[list[Json], list[Json]]:
    """Return the blocks of the system prompt, and the other messages."""
    system: list[Json] = []
    built: list[Json] = []
    for message in messages:
        role = message["role"]
        blocks = _build_blocks(message)
        if role in ("system", "developer"):
            system.extend(blocks)
        elif role != "tool":
            built.append({"role": role, "content": blocks})
        elif built and built[-1]["role"] == "user":
            built[-1]["content"].extend(blocks)  # The results of one turn's tool calls must share one message.
        else:
            built.append({"role": "user", "content": blocks})
    return system, built


def _build_blocks(message: ChatMessage) -> list[Json]:
    native = message.get("native", {}).get(AnthropicMessages.path)
    if native:
        return list(native)

    content = message.get("content")
    blocks: list[Json] = []
    if isinstance(content, list):
        blocks = [_build_block(part) for part in content]
    elif content:
        blocks = [{"type": "text", "text": content}]

    if message["role"] == "tool":
        return [{"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": blocks}]
    for call in read_tool_calls(message):
        arguments = call.arguments if isinstance(call.arguments, dict) else {}
        blocks.append({"type": "tool_use", "id": call.id, "name": call.name, "input": arguments})
    return blocks


def _build_block(part: Json) -> Json:
    """Translate a content part. Only images differ between the two formats."""
    if part.get("type") != "image_url":
        return part
    url = part["image_url"]["url"]
    if not url.startswith("data:"):
        return {"type": "image", "source": {"type": "url", "url": url}}
    media_type, _, data = url.removeprefix("data:").partition(";base64,")
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": data}}


def _build_tool(tool: Json) -> Json:
    renamed = {"parameters": "input_schema"}
    return {renamed.get(name, name): value for name, value in tool.items()}


def _read_finish_reason(body: Json) -> str:
    reason: str = body.get("stop_reason") or ""
    if reason:
        return _FINISH_REASONS.get(reason, reason)
    # Some servers give no reason. That is harmless in a whole body, but in a stream it means that the stream was cut.
    if body.get("content") and "streamed" not in body:
        return "stop"
    return ""


def _read_usage(usage: Json) -> Usage | None:
    if usage.get("input_tokens") is None:
        return None
    cache_read = read_count(usage, "cache_read_input_tokens")
    cache_write = read_count(usage, "cache_creation_input_tokens")
    return Usage(
        calls=1,
        # Anthropic's `input_tokens` leaves out the cached tokens, and ours includes them.
        input_tokens=read_count(usage, "input_tokens") + cache_read + cache_write,
        output_tokens=read_count(usage, "output_tokens"),
        cache_read_tokens=cache_read,
        cache_write_tokens=cache_write,
        reasoning_tokens=read_count(usage.get("output_tokens_details"), "thinking_tokens"),
    )


def _updated_usage(earlier: Json, later: Json) -> Json:
    """A stream's counts are running totals, so a later count replaces an earlier one."""
    return earlier | {name: value for name, value in later.items() if value is not None}


def _merge_blocks(events: list[Json]) -> list[Json]:
    """Assemble the content blocks of a stream."""
    blocks: dict[int, Json] = {}
    pieces: dict[tuple[int, str], list[str]] = {}  # By the block's index and the field's name.
    for event in events:
        if event.get("type") == "content_block_start":
            blocks[event["index"]] = dict(event["content_block"])
        elif event.get("type") == "content_block_delta":
            for field, piece in event["delta"].items():
                if field in _STREAMED_FIELDS:
                    pieces.setdefault((event["index"], field), []).append(piece)

    for (index, field), field_pieces in pieces.items():
        block = blocks[index]
        text = "".join(field_pieces)
        if field == "partial_json":
            block["input"] = parse_arguments(text)
        else:
            block[field] = (block.get(field) or "") + text

    for block in blocks.values():
        if block["type"] == "tool_use":
            block.setdefault("input", {})
    return list(blocks.values())
