"""The wire formats of Ollama's own API, for the providers of promptfoo configs.

They are not in the registry, so an app's own calls do not use them: the pipeline cannot relay Ollama's streams, which
are lines of JSON. The caller reads all the lines, and gives the pipeline the result of `merge_lines`.
"""

from trialkit.models.wires.openai_embeddings import read_text_inputs
from trialkit.models.wires.wire_format import ParsedReply, WireFormat
from trialkit.records.chat_messages import SpanMessage
from trialkit.records.spans import ToolCall
from trialkit.records.usage import Usage
from trialkit.values.json_data import Json, read_count, try_parse_json


class OllamaGenerate(WireFormat):
    """`POST /api/generate`."""

    path = "/api/generate"
    prompt_fields = ("prompt",)

    def read_messages(self, body: Json) -> list[SpanMessage]:
        return read_text_inputs(body["prompt"])

    def read_reply(self, body: Json) -> ParsedReply:
        return _read_reply(body, {"content": body.get("response"), "thinking": body.get("thinking")})


class OllamaChat(WireFormat):
    """`POST /api/chat`."""

    path = "/api/chat"
    prompt_fields = ("messages",)
    is_chat = True

    def read_messages(self, body: Json) -> list[SpanMessage]:
        return [{"role": message["role"], "content": message.get("content", "")} for message in body["messages"]]

    def read_reply(self, body: Json) -> ParsedReply:
        return _read_reply(body, body.get("message") or {})


class OllamaEmbed(WireFormat):
    """`POST /api/embed`."""

    path = "/api/embed"
    prompt_fields = ("input",)

    def read_messages(self, body: Json) -> list[SpanMessage]:
        return read_text_inputs(body["input"])

    def read_reply(self, body: Json) -> ParsedReply:
        return _read_reply(body | {"done": bool(body.get("embeddings"))}, {})


def merge_lines(content: bytes) -> Json:
    """Return the reply that Ollama would have given without streaming. One that was cut short is not `done`."""
    whole = try_parse_json(content)
    if isinstance(whole, dict):
        return whole
    merged: Json = {}
    for line in content.strip().splitlines():
        event = try_parse_json(line)
        if not isinstance(event, dict):
            return {"error": f"a line of the reply is not JSON: {line[:200]!r}"}
        message = _append(merged.get("message", {}), event.get("message") or {})
        merged = _append(merged, event) | {"message": message}
    return merged


def _append(earlier: Json, later: Json) -> Json:
    joined = earlier | later
    for field in ("response", "content", "thinking", "tool_calls"):
        if earlier.get(field):
            joined[field] = earlier[field] + later[field] if later.get(field) else earlier[field]
    return joined


def _read_reply(body: Json, message: Json) -> ParsedReply:
    functions = [call["function"] for call in message.get("tool_calls") or ()]
    usage = None
    if "prompt_eval_count" in body or "eval_count" in body:
        input_tokens = read_count(body, "prompt_eval_count")
        usage = Usage(calls=1, input_tokens=input_tokens, output_tokens=read_count(body, "eval_count"))
    return ParsedReply(
        model=body.get("model") or "",
        text=message.get("content") or "",
        reasoning=message.get("thinking") or "",
        tool_calls=tuple(
            ToolCall(name=function["name"], arguments=function.get("arguments")) for function in functions
        ),
        finish_reason=(body.get("done_reason") or "stop") if body.get("done", True) else "",
        usage=usage,
        error=body.get("error"),
    )
