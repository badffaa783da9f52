"""The wire format of OpenAI's Responses API, in which a conversation is a list of typed items."""

import re
from typing import Any

from trialkit.models.wires.logprobs import read_openai_logprobs
from trialkit.models.wires.openai_chat import AZURE, OPENAI
from trialkit.models.wires.openai_embeddings import OpenAIEmbeddings
from trialkit.models.wires.openai_schemas import isolate_references
from trialkit.models.wires.usage_fields import read_openai_usage, read_reported_cost
from trialkit.models.wires.wire_format import ChatFormat, ParsedReply, Prompt
from trialkit.records.chat_messages import ChatMessage, SpanMessage, parse_tool_call, read_tool_calls, span_message
from trialkit.records.spans import ToolCall
from trialkit.values.json_data import Json
from trialkit.values.jsonable import canonical_json, to_text

_FUNCTION_CALL_TYPES = ("function_call", "custom_tool_call")
"""The items that call one of the app's own tools."""
_LAST_EVENT_TYPES = ("response.completed", "response.incomplete", "response.failed", "error")
_CODEX_OUTPUT_HEADER = r'Chunk ID: \w+|Wall time:? [\d.]+ seconds|chunk_id\\*":\\*"\w+|wall_time_seconds\\*":[\d.e-]+'
"""The random id and the duration that Codex puts at the top of each tool's output."""


class OpenAIResponses(ChatFormat):
    """`POST /responses`."""

    path = "/responses"
    prompt_fields = ("input", "instructions")
    providers = {"openai-responses": OPENAI, "azure-responses": AZURE}
    embedding_format = OpenAIEmbeddings()

    def is_model_call(self, body: Json) -> bool:
        # "prompt" refers to a template stored at OpenAI, which can supply both the model and the input.
        if "prompt" in body:
            return True
        return "model" in body and ("input" in body or "previous_response_id" in body)

    def read_messages(self, body: Json) -> list[SpanMessage]:
        messages = []
        if body.get("instructions"):
            messages.append(span_message("system", body["instructions"]))
        items = body.get("input") or []
        if isinstance(items, str):
            items = [{"role": "user", "content": items}]
        messages.extend(_read_input_item(item) for item in items if item.get("type") != "reasoning")
        return messages

    def is_background(self, body: Json) -> bool:
        return bool(body.get("background"))

    def body_for_cache_key(self, body: Json) -> Json:
        # Each time Codex starts, it gives new ids to its session and to every item.
        client = body.get("client_metadata")
        is_codex = isinstance(client, dict) and "x-codex-installation-id" in client
        if not is_codex:
            return body
        stable = {name: value for name, value in body.items() if name not in ("client_metadata", "prompt_cache_key")}
        if isinstance(body.get("input"), list):
            stable["input"] = [_without_codex_ids(item) for item in body["input"]]
        return stable

    def build_request(self, prompt: Prompt) -> Json:
        body: Json = {"input": []}
        for message in prompt.messages:
            body["input"].extend(_build_items(message))
        if prompt.tools:
            body["tools"] = [_build_tool(tool) for tool in prompt.tools]
        if prompt.schema:
            schema = isolate_references(prompt.schema) if prompt.strict else prompt.schema
            text_format = {"type": "json_schema", "name": "reply", "schema": schema, "strict": prompt.strict}
            body["text"] = {"format": text_format}
        if prompt.reasoning_effort:
            body["reasoning"] = {"effort": prompt.reasoning_effort}
        if prompt.max_tokens is not None:
            body["max_output_tokens"] = prompt.max_tokens
        return body

    def translate_options(self, options: Json) -> Json:
        fields = dict(options)
        if fields.pop("logprobs", False):
            fields["include"] = [*fields.get("include", ()), "message.output_text.logprobs"]
        if "max_completion_tokens" in fields:
            fields["max_output_tokens"] = fields.pop("max_completion_tokens")
        if "verbosity" in fields:
            fields["text"] = fields.get("text", {}) | {"verbosity": fields.pop("verbosity")}
        choice = fields.get("tool_choice")
        if isinstance(choice, dict) and "function" in choice:
            fields["tool_choice"] = {"type": "function"} | choice["function"]
        return fields

    def read_reply(self, body: Json) -> ParsedReply:
        output = body.get("output") or []
        message_parts: list[Json] = []
        reasoning_parts: list[Json] = []
        tool_calls = []
        built_in_calls = []
        for item in output:
            kind = item["type"]
            if kind == "message":
                message_parts.extend(item["content"])
            elif kind == "reasoning":
                reasoning_parts.extend(item.get("summary") or item.get("content") or ())
            elif kind in _FUNCTION_CALL_TYPES:
                tool_calls.append(_read_function_call(item))
            elif kind.endswith("_call") or kind == "mcp_approval_request":
                built_in_calls.append(_read_built_in_call(item))

        logprobs = [entry for part in message_parts for entry in part.get("logprobs") or ()]
        kinds = [item["type"] for item in output]
        usage = body.get("usage")
        return ParsedReply(
            model=body.get("model") or "",
            text="".join(part.get("text") or part.get("refusal") or "" for part in message_parts),
            reasoning="\n\n".join(part["text"] for part in reasoning_parts),
            tool_calls=tuple(tool_calls),
            other_tool_calls=tuple(built_in_calls),
            finish_reason=_read_finish_reason(body, message_parts, has_tool_calls=bool(tool_calls)),
            usage=read_openai_usage(usage, "input_tokens", "output_tokens"),
            reported_usd=read_reported_cost(usage),
            searches=kinds.count("web_search_call"),
            service_tier=body.get("service_tier") or "",
            logprobs=read_openai_logprobs(logprobs),
            native=output if "reasoning" in kinds else None,
            error=body.get("error"),
        )

    def merge_events(self, events: list[Json]) -> Json:
        body: Json = {}
        finished_items = []
        for event in events:
            kind = event.get("type")
            if "response" in event:  # A snapshot of the whole response so far.
                body = event["response"].copy()
                if kind not in _LAST_EVENT_TYPES:
                    body |= {"status": "in_progress", "unfinished": True}
            elif kind == "response.output_item.done":
                finished_items.append(event["item"])
            elif kind == "error" or event.get("error"):
                body["error"] = event.get("error") or event
        if not body:
            return {}
        body["output"] = body.get("output") or finished_items or [_partial_message(events)]
        return body

    def has_token(self, event: Json) -> bool:
        return bool(event.get("delta"))

    def is_last_event(self, event: Json) -> bool:
        return event.get("type") in _LAST_EVENT_TYPES or bool(event.get("error"))


def _read_input_item(item: Json) -> SpanMessage:
    if item.get("type") in _FUNCTION_CALL_TYPES:
        return span_message("assistant", "", tool_calls=(_read_function_call(item),))
    if "output" in item:
        return span_message("tool", item["output"], tool_call_id=item.get("call_id"))
    # An item with no content is shown as its type.
    return span_message(item.get("role", "assistant"), item.get("content", [item]))


def _without_codex_ids(item: Any) -> Any:
    if not isinstance(item, dict):
        return item
    if item.get("type") in ("reasoning", "item_reference"):  # These ids refer to content that the provider holds.
        return item
    stable = {name: value for name, value in item.items() if name != "id"}
    if "output" in item:
        stable["output"] = re.sub(_CODEX_OUTPUT_HEADER, "", canonical_json(item["output"]))
    return stable


def _build_items(message: ChatMessage) -> list[Json]:
    """Translate a message into input items. Each tool call is an item of its own."""
    native = message.get("native", {}).get(OpenAIResponses.path)
    if native:
        return list(native)

    role = message["role"]
    content = message.get("content")
    if isinstance(content, list):
        content = [_build_part(part, role) for part in content]
    if role == "tool":
        return [{"type": "function_call_output", "call_id": message["tool_call_id"], "output": content}]

    calls = [
        {"type": "function_call", "call_id": call.id, "name": call.name, "arguments": to_text(call.arguments)}
        for call in read_tool_calls(message)
    ]
    if calls and not content:
        return calls
    return [{"type": "message", "role": role, "content": content or ""}, *calls]


def _build_part(part: Json, role: str) -> Json:
    if part.get("type") == "text":
        kind = "output_text" if role == "assistant" else "input_text"
        return {"type": kind, "text": part["text"]}
    if part.get("type") == "image_url":
        image = part["image_url"]
        return {"type": "input_image", "image_url": image["url"], "detail": image.get("detail", "auto")}
    return part


def _build_tool(tool: Json) -> Json:
    if "type" in tool:  # One of the provider's built-in tools.
        return tool
    return {"type": "function", "strict": False} | tool


def _read_function_call(item: Json) -> ToolCall:
    arguments = item.get("arguments", item.get("input"))
    return parse_tool_call(item["name"], arguments, item.get("call_id"))


def _read_built_in_call(item: Json) -> ToolCall:
    """Read an item such as `mcp_call`, `web_search_call` or `shell_call`."""
    name = item.get("name") or item["type"].removesuffix("_call")
    arguments = item.get("arguments", item.get("action"))
    return parse_tool_call(name, arguments, item.get("id"))


def _read_finish_reason(body: Json, message_parts: list[Json], *, has_tool_calls: bool) -> str:
    status = body.get("status")
    if not status and "output" in body:
        status = "completed"

    if status == "completed":
        if any(part.get("refusal") for part in message_parts):
            return "content_filter"
        return "tool_calls" if has_tool_calls else "stop"
    if status == "incomplete":
        details = body.get("incomplete_details") or {}
        reason = details.get("reason") or "incomplete"
        return "length" if reason == "max_output_tokens" else reason
    if body.get("error") or "unfinished" in body:
        return ""
    return "queued" if body.get("background") else ""


def _partial_message(events: list[Json]) -> Json:
    """Build a message from the text of a stream that ended before any item was finished."""
    text = "".join(event["delta"] for event in events if event.get("type") == "response.output_text.delta")
    return {"type": "message", "content": [{"text": text}]}
