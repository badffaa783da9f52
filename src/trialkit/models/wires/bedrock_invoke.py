"""The wire format of Amazon Bedrock's InvokeModel API, whose bodies are in the format of each model's maker.

A model's name may be an ARN that does not tell the maker, so the format is recognized by the shape of the body.
"""

import re
from typing import Any

from msgspec.structs import replace

from trialkit.models.wires.anthropic_messages import AnthropicMessages
from trialkit.models.wires.bedrock_converse import BedrockConverse
from trialkit.models.wires.bedrock_runtime import BedrockFormat
from trialkit.models.wires.openai_completions import OpenAICompletions
from trialkit.models.wires.wire_format import ParsedReply, WireFormat
from trialkit.records.chat_messages import SpanMessage, parse_tool_call, span_message
from trialkit.records.usage import Usage
from trialkit.values.json_data import Json, read_count

_ANTHROPIC = AnthropicMessages()
_NOVA = BedrockConverse()
_OPENAI = OpenAICompletions()  # It also reads replies in the form of Chat Completions.

_MEDIA_MODELS = re.compile(r"\b(stability|twelvelabs|luma)\.")
"""These take a `prompt` or an `inputText` too, but their replies are not text."""
_METRICS = "amazon-bedrock-invocationMetrics"
"""Bedrock adds this field, with the token counts, to the last event of every model's stream."""
_NOVA_EVENTS = {"messageStart", "contentBlockStart", "contentBlockDelta", "contentBlockStop", "messageStop", "metadata"}

# The names used by the plain text models: Llama, Titan, Mistral, Cohere and the first Claude models.
_RESULT_LISTS = ("results", "outputs", "generations")
_TEXT_FIELDS = ("generation", "outputText", "text", "completion")
_REASON_FIELDS = ("stop_reason", "completionReason", "finish_reason")
_FINISH_REASONS = {
    "finish": "stop",
    "finished": "stop",
    "complete": "stop",
    "stop_sequence": "stop",
    "stop_criteria_met": "stop",
    "max_tokens": "length",
    "content_filtered": "content_filter",
    "refusal": "content_filter",
    "error_toxic": "content_filter",
}


class BedrockInvoke(BedrockFormat):
    """`POST /model/MODEL/invoke` and `/invoke-with-response-stream`."""

    path = "/invoke"
    action = "invoke"
    stream_action = "invoke-with-response-stream"
    prompt_fields = ("messages", "system", "prompt", "inputText", "message", "texts")

    def matches_path(self, path: str) -> bool:
        return super().matches_path(path) and not _MEDIA_MODELS.search(path)

    def is_model_call(self, body: Json) -> bool:
        return any(name in body for name in self.prompt_fields)

    def read_messages(self, body: Json) -> list[SpanMessage]:
        if "messages" not in body:
            texts = body.get("texts") or [body.get("prompt") or body.get("inputText") or body.get("message")]
            return [span_message("user", text) for text in texts]
        if "anthropic_version" in body:
            return _ANTHROPIC.read_messages(body)
        first_content = body["messages"][0].get("content")
        if isinstance(first_content, list) and "type" not in first_content[0]:
            return _NOVA.read_messages(body)
        return _OPENAI.chat.read_messages(body)

    def body_for_cache_key(self, body: Json) -> Json:
        return _ANTHROPIC.body_for_cache_key(body)

    def read_reply(self, body: Json) -> ParsedReply:
        maker = _find_reply_format(body)
        reply = maker.read_reply(body) if maker else _read_plain_reply(body)
        metrics = body.get(_METRICS)
        if reply.usage is None and metrics:
            reply = replace(reply, usage=_read_counts(metrics, "inputTokenCount", "outputTokenCount"))
        return reply

    def merge_events(self, events: list[Json]) -> Json:
        chunks = [event["chunk"] for event in events if "chunk" in event]
        maker = _find_stream_format(chunks[0]) if chunks else None
        body = maker.merge_events(chunks) if maker else _merge_plain_chunks(chunks)
        for chunk in chunks:
            if _METRICS in chunk:
                body[_METRICS] = chunk[_METRICS]
        for event in events:
            if "error" in event:
                body["error"] = event["error"]
        return body

    def has_token(self, event: Json) -> bool:
        chunk = event["chunk"]
        maker = _find_stream_format(chunk)
        return maker.has_token(chunk) if maker else bool(_read_plain_reply(chunk).text)

    def is_last_event(self, event: Json) -> bool:
        return "error" in event or _METRICS in event.get("chunk", ())


def _find_reply_format(body: Json) -> WireFormat | None:
    """Return the format of a reply, or None if it is from a plain text model or an embedding model."""
    if "choices" in body:
        return _OPENAI
    if "output" in body:
        return _NOVA
    if "content" in body:
        return _ANTHROPIC
    return None


def _find_stream_format(chunk: Json) -> WireFormat | None:
    if "choices" in chunk:
        return _OPENAI
    if not _NOVA_EVENTS.isdisjoint(chunk):
        return _NOVA
    if "type" in chunk and "completion" not in chunk:
        return _ANTHROPIC
    return None


def _read_plain_reply(body: Json) -> ParsedReply:
    """Read a reply, or one chunk of a stream, that has only text or embeddings."""
    results = _first_filled(body, _RESULT_LISTS)
    result = results[0] if results else body
    reason = (_first_filled(result, _REASON_FIELDS) or "").lower()
    if "embedding" in body or "embeddings" in body or "embeddingsByType" in body:  # An embedding model named by an ARN.
        reason = "stop"

    calls = body.get("tool_calls") or ()  # Of these models, only Cohere's call tools.
    tool_calls = tuple(parse_tool_call(call["name"], call.get("parameters", {}), None) for call in calls)
    usage = _read_counts(body, "prompt_token_count", "generation_token_count")
    if "inputTextTokenCount" in body:
        usage = _read_counts(body | result, "inputTextTokenCount", "tokenCount")
    return ParsedReply(
        text=_first_filled(result, _TEXT_FIELDS) or "",
        tool_calls=tool_calls,
        finish_reason="tool_calls" if tool_calls and reason else _FINISH_REASONS.get(reason, reason),
        usage=usage,
        error=body.get("error") or ("the reply ended in an error" if reason == "error" else None),
    )


def _merge_plain_chunks(chunks: list[Json]) -> Json:
    texts = []
    reason = ""
    tool_calls = []
    for chunk in chunks:
        piece = _read_plain_reply(chunk)
        reason = piece.finish_reason or reason
        if chunk.get("tool_calls"):
            tool_calls = chunk["tool_calls"]
        else:
            texts.append(piece.text)
    return {"text": "".join(texts), "stop_reason": reason, "tool_calls": tool_calls}


def _read_counts(counts: Json, input_name: str, output_name: str) -> Usage | None:
    if counts.get(input_name) is None:
        return None
    return Usage(calls=1, input_tokens=int(counts[input_name]), output_tokens=read_count(counts, output_name))


def _first_filled(fields: Json, names: tuple[str, ...]) -> Any:
    """Return the value of the first of these fields that is not missing or empty, or else None."""
    for name in names:
        if fields.get(name):
            return fields[name]
    return None
