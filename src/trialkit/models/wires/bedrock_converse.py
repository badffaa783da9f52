"""The wire format of Amazon Bedrock's Converse API, in which each content block is an object with one field."""

from trialkit.models.clouds import aws
from trialkit.models.wires import bedrock_prompts
from trialkit.models.wires.anthropic_messages import read_stop_error
from trialkit.models.wires.bedrock_embeddings import BedrockEmbeddings
from trialkit.models.wires.bedrock_runtime import BedrockFormat
from trialkit.models.wires.wire_format import ChatFormat, ParsedReply, Prompt, Provider
from trialkit.records.chat_messages import SpanMessage, parse_arguments, parse_tool_call, span_message
from trialkit.records.spans import ToolCall
from trialkit.records.usage import Usage
from trialkit.values.json_data import Json, read_count
from trialkit.values.jsonable import to_text

_BEDROCK = Provider(
    name="bedrock",
    base_url="",
    base_url_envs=("AWS_ENDPOINT_URL_BEDROCK_RUNTIME", "AWS_ENDPOINT_URL"),
    key_envs=("AWS_BEARER_TOKEN_BEDROCK",),
    max_embedding_batch=1,
    cloud=aws.Aws(),
    hosts=aws.HOSTS,
)
_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "tool_use": "tool_calls",
    "guardrail_intervened": "content_filter",
    "content_filtered": "content_filter",
    "refusal": "content_filter",
}


class BedrockConverse(BedrockFormat, ChatFormat):
    """`POST /model/MODEL/converse` and `/converse-stream`."""

    path = "/converse"
    action = "converse"
    stream_action = "converse-stream"
    prompt_fields = ("messages", "system")
    providers = {"bedrock": _BEDROCK}
    embedding_format = BedrockEmbeddings()

    def is_model_call(self, body: Json) -> bool:
        return "messages" in body or "promptVariables" in body  # The second fills in a prompt stored at Bedrock.

    def read_messages(self, body: Json) -> list[SpanMessage]:
        messages = []
        if body.get("system"):
            messages.append(span_message("system", _read_content(body["system"])))
        for message in body.get("messages") or ():
            messages.extend(_read_message(message))
        return messages

    def body_for_cache_key(self, body: Json) -> Json:
        # `requestMetadata` only labels the request in Bedrock's logs.
        return {name: value for name, value in body.items() if name != "requestMetadata"}

    def build_request(self, prompt: Prompt) -> Json:
        return bedrock_prompts.build_request(prompt, native_key=self.path)

    def translate_options(self, options: Json) -> Json:
        return bedrock_prompts.translate_options(options)

    def read_reply(self, body: Json) -> ParsedReply:
        message = (body.get("output") or {}).get("message") or {}
        blocks = message.get("content") or []
        texts = []
        reasoning = []
        tool_calls = []
        built_in_calls = []
        for block in blocks:
            if "text" in block:
                texts.append(block["text"])
            elif "citationsContent" in block:
                texts.extend(part.get("text", "") for part in block["citationsContent"].get("content") or ())
            elif "reasoningText" in block.get("reasoningContent", ()):
                reasoning.append(block["reasoningContent"]["reasoningText"]["text"])
            elif "toolUse" in block and block["toolUse"].get("type") == "server_tool_use":
                built_in_calls.append(_read_tool_call(block["toolUse"]))
            elif "toolUse" in block:
                tool_calls.append(_read_tool_call(block["toolUse"]))

        usage = body.get("usage") or {}
        reason = body.get("stopReason") or ""
        has_reasoning = any("reasoningContent" in block for block in blocks)
        return ParsedReply(
            text="".join(texts),
            reasoning="\n\n".join(reasoning),
            tool_calls=tuple(tool_calls),
            other_tool_calls=tuple(built_in_calls),
            finish_reason=_FINISH_REASONS.get(reason, reason),
            usage=_read_usage(usage),
            cache_write_1h=_count_one_hour_writes(usage),
            service_tier=(body.get("serviceTier") or {}).get("type") or "",
            native=blocks if has_reasoning else None,
            error=body.get("error") or read_stop_error(reason),
        )

    def merge_events(self, events: list[Json]) -> Json:
        body: Json = {}
        pieces_by_block: dict[int, list[Json]] = {}
        for event in events:
            body |= event.get("messageStop") or event.get("metadata") or {}
            if "error" in event:
                body["error"] = event["error"]
            block_event = event.get("contentBlockStart") or event.get("contentBlockDelta")
            if block_event:
                piece = block_event.get("start") or block_event.get("delta") or {}
                pieces_by_block.setdefault(block_event.get("contentBlockIndex", 0), []).append(piece)

        blocks = []
        for pieces in pieces_by_block.values():
            blocks.extend(_merge_block(pieces))
        body["output"] = {"message": {"content": blocks}}
        return body

    def has_token(self, event: Json) -> bool:
        return "contentBlockDelta" in event

    def is_last_event(self, event: Json) -> bool:
        return "metadata" in event or "error" in event  # The token counts follow `messageStop`.


def _read_message(message: Json) -> list[SpanMessage]:
    """Read one message of a request. Each tool result in it becomes a message of its own."""
    messages = []
    tool_calls = []
    other_blocks = []
    for block in message["content"]:
        if "toolResult" in block:
            result = block["toolResult"]
            messages.append(span_message("tool", _read_content(result["content"]), tool_call_id=result["toolUseId"]))
        elif "toolUse" in block:
            tool_calls.append(_read_tool_call(block["toolUse"]))
        else:
            other_blocks.append(block)
    content = _read_content(other_blocks)
    if content or tool_calls:
        messages.append(span_message(message["role"], content, tuple(tool_calls)))
    return messages


def _read_content(blocks: list[Json]) -> list[str]:
    """Return the text of each block. One with no text appears as its kind, such as `[image]`."""
    texts = []
    for block in blocks:
        [(kind, value)] = block.items()
        if kind in ("text", "json"):
            texts.append(to_text(value))
        elif kind == "guardContent" and "text" in value:
            texts.append(value["text"]["text"])
        elif kind not in ("cachePoint", "reasoningContent"):
            texts.append(f"[{kind}]")
    return texts


def _read_tool_call(tool_use: Json) -> ToolCall:
    return parse_tool_call(tool_use["name"], tool_use.get("input", {}), tool_use.get("toolUseId"))


def _read_usage(usage: Json) -> Usage | None:
    if usage.get("inputTokens") is None:
        return None
    # Converse gives each count under both names, and Nova's own format only under the second.
    cache_read = read_count(usage, "cacheReadInputTokens") or read_count(usage, "cacheReadInputTokenCount")
    cache_write = read_count(usage, "cacheWriteInputTokens") or read_count(usage, "cacheWriteInputTokenCount")
    return Usage(
        calls=1,
        # Bedrock's `inputTokens` leaves out the cached tokens, and ours includes them.
        input_tokens=read_count(usage, "inputTokens") + cache_read + cache_write,
        output_tokens=read_count(usage, "outputTokens"),
        cache_read_tokens=cache_read,
        cache_write_tokens=cache_write,
    )


def _count_one_hour_writes(usage: Json) -> int:
    writes = usage.get("cacheDetails") or ()
    return sum(read_count(write, "inputTokens") for write in writes if write.get("ttl") == "1h")


def _merge_block(pieces: list[Json]) -> list[Json]:
    """Assemble the streamed pieces that share an index. They make one block, or none if they are empty."""
    blocks: list[Json] = []
    reasoning = [piece["reasoningContent"] for piece in pieces if "reasoningContent" in piece]
    redacted = _join_field(reasoning, "redactedContent")
    if redacted:
        blocks.append({"reasoningContent": {"redactedContent": redacted}})
    elif reasoning:
        reasoning_text = {"text": _join_field(reasoning, "text")}
        signature = _join_field(reasoning, "signature")
        if signature:
            reasoning_text["signature"] = signature
        blocks.append({"reasoningContent": {"reasoningText": reasoning_text}})

    text = _join_field(pieces, "text")
    if text:
        blocks.append({"text": text})

    tool_use = [piece["toolUse"] for piece in pieces if "toolUse" in piece]
    if tool_use:  # The first piece has the tool's name and the call's id.
        blocks.append({"toolUse": tool_use[0] | {"input": parse_arguments(_join_field(tool_use, "input"))}})
    return blocks


def _join_field(pieces: list[Json], name: str) -> str:
    return "".join(piece.get(name) or "" for piece in pieces)
