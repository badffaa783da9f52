"""The wire format of OpenAI's Chat Completions API, which most other providers offer too."""

from trialkit.models.clouds.azure import Azure
from trialkit.models.wires import azure_urls
from trialkit.models.wires.logprobs import read_openai_logprobs
from trialkit.models.wires.openai_embeddings import OpenAIEmbeddings
from trialkit.models.wires.openai_schemas import isolate_references
from trialkit.models.wires.usage_fields import read_openai_usage, read_reported_cost
from trialkit.models.wires.wire_format import ChatFormat, ParsedReply, Prompt, Provider
from trialkit.records.chat_messages import (
    ChatMessage,
    SpanMessage,
    content_text,
    read_tool_calls,
    span_message,
    to_chat_tool_call,
)
from trialkit.records.spans import ToolCall
from trialkit.values.json_data import Json

OPENAI = Provider(
    name="openai",
    base_url="https://api.openai.com/v1",
    base_url_envs=("OPENAI_BASE_URL",),
    key_envs=("OPENAI_API_KEY",),
    renamed_fields={"max_tokens": "max_completion_tokens"},
)
AZURE = Provider(
    name="azure",
    base_url="",
    base_url_envs=("AZURE_OPENAI_ENDPOINT",),
    key_envs=("AZURE_OPENAI_API_KEY",),
    bearer_token_envs=("AZURE_OPENAI_AD_TOKEN",),
    renamed_fields={"max_tokens": "max_completion_tokens"},
    key_header="api-key",
    cloud=Azure(),
    hosts=azure_urls.HOSTS,
)
_OPENROUTER = Provider(
    name="openrouter",
    base_url="https://openrouter.ai/api/v1",
    base_url_envs=("OPENROUTER_BASE_URL",),
    key_envs=("OPENROUTER_API_KEY",),
)
_GEMINI = Provider(
    name="gemini",
    base_url="https://generativelanguage.googleapis.com/v1beta/openai",
    base_url_envs=("GEMINI_BASE_URL",),
    key_envs=("GEMINI_API_KEY", "GOOGLE_API_KEY"),
    max_embedding_batch=100,
)
_OLLAMA = Provider(
    name="ollama",
    base_url="http://localhost:11434/v1",
    base_url_envs=("OLLAMA_BASE_URL", "OLLAMA_HOST"),
    key_envs=("OLLAMA_API_KEY",),
    needs_key=False,
    version_path="/v1",
    default_port=11434,
)

_TEXT_FIELDS = ("content", "refusal", "reasoning", "reasoning_content")
"""The fields of a message that a stream sends in pieces."""


class OpenAIChat(ChatFormat):
    """`POST /chat/completions`."""

    path = "/chat/completions"
    prompt_fields = ("messages",)
    providers = {"openai": OPENAI, "openrouter": _OPENROUTER, "gemini": _GEMINI, "ollama": _OLLAMA, "azure": AZURE}
    embedding_format = OpenAIEmbeddings()

    def is_model_call(self, body: Json) -> bool:
        return "messages" in body  # Azure and llama.cpp need no model.

    def read_model(self, url: str, body: Json) -> str:
        return super().read_model(url, body) or azure_urls.read_deployment(url)

    def read_messages(self, body: Json) -> list[SpanMessage]:
        return [
            span_message(message["role"], message.get("content"), read_tool_calls(message), message.get("tool_call_id"))
            for message in body["messages"]
        ]

    def build_request(self, prompt: Prompt) -> Json:
        body: Json = {"messages": [_build_message(message) for message in prompt.messages]}
        if prompt.tools:
            body["tools"] = [_build_tool(tool) for tool in prompt.tools]
        if prompt.schema:
            schema = isolate_references(prompt.schema) if prompt.strict else prompt.schema
            json_schema = {"name": "reply", "schema": schema, "strict": prompt.strict}
            body["response_format"] = {"type": "json_schema", "json_schema": json_schema}
        if prompt.reasoning_effort:
            body["reasoning_effort"] = prompt.reasoning_effort
        if prompt.max_tokens is not None:
            body["max_tokens"] = prompt.max_tokens
        if prompt.caching and prompt.model.startswith("anthropic/"):  # OpenRouter places the breakpoint itself.
            body["cache_control"] = {"type": "ephemeral"}
        return body

    def with_usage_requested(self, body: Json) -> Json | None:
        # In this format, a stream has token counts only if the request asks for them.
        if not body.get("stream"):
            return None
        options = body.get("stream_options") or {}
        if not isinstance(options, dict) or options.get("include_usage"):
            return None
        return body | {"stream_options": options | {"include_usage": True}}

    def read_reply(self, body: Json) -> ParsedReply:
        choice, *other_choices = body.get("choices") or [{}]
        message = choice.get("message") or {}
        tool_calls = read_tool_calls(message)
        other_tool_calls: list[ToolCall] = []
        for other in other_choices:
            other_tool_calls.extend(read_tool_calls(other.get("message") or {}))

        usage = body.get("usage")
        return ParsedReply(
            model=body.get("model") or "",
            text=_read_text(message),
            reasoning=message.get("reasoning") or message.get("reasoning_content") or "",
            tool_calls=tool_calls,
            other_tool_calls=tuple(other_tool_calls),
            finish_reason=_read_finish_reason(choice, has_tool_calls=bool(tool_calls), streamed="streamed" in body),
            usage=read_openai_usage(usage, "prompt_tokens", "completion_tokens"),
            reported_usd=read_reported_cost(usage),
            service_tier=body.get("service_tier") or "",
            logprobs=read_openai_logprobs((choice.get("logprobs") or {}).get("content")),
            native=_read_native_fields(message),
            error=body.get("error") or _read_choice_error(choice),
        )

    def merge_events(self, events: list[Json]) -> Json:
        body: Json = {"streamed": True}
        pieces_by_choice: dict[int, list[Json]] = {0: []}
        for event in events:
            _copy_filled_fields(event, body, ("model", "usage", "error", "service_tier"))
            for piece in event.get("choices") or ():
                index = piece.get("index") or 0
                pieces_by_choice.setdefault(index, []).append(piece)
        choices = [_merge_choice(pieces_by_choice[index]) for index in sorted(pieces_by_choice)]

        # The first choice stands for the whole reply, which is complete only if every choice is.
        first, *others = choices
        for choice in others:
            if choice.get("error"):
                first.setdefault("error", choice["error"])
            if choice.get("finish_reason") in (None, "error"):
                first.pop("finish_reason", None)
        body["choices"] = choices
        return body

    def has_token(self, event: Json) -> bool:
        for choice in event.get("choices") or ():
            delta = choice.get("delta") or {}
            if any(delta.get(name) for name in (*_TEXT_FIELDS, "tool_calls")):
                return True
        return False

    def is_last_event(self, event: Json) -> bool:
        return bool(event.get("error"))  # Otherwise the stream ends with `[DONE]`, which the decoder recognizes.

    def is_usage_event(self, event: Json) -> bool:
        if event.get("choices") or event.get("error"):
            return False
        return bool(event.get("usage"))

    def has_every_choice(self, request_body: Json, merged_events: Json) -> bool:
        requested = request_body.get("n")
        return not isinstance(requested, int) or len(merged_events["choices"]) >= requested


def _build_message(message: ChatMessage) -> Json:
    built: Json = {name: value for name, value in message.items() if name not in ("native", "tool_calls")}
    tool_calls = read_tool_calls(message)
    if tool_calls:
        built["tool_calls"] = [to_chat_tool_call(call) for call in tool_calls]
    built.update(message.get("native", {}).get(OpenAIChat.path, {}))
    return built


def _build_tool(tool: Json) -> Json:
    if "type" in tool:  # One of the provider's built-in tools.
        return tool
    return {"type": "function", "function": tool}


def _read_text(message: Json) -> str:
    content = message.get("content")
    if isinstance(content, list):  # Mistral's reasoning models mix "thinking" parts with the text.
        content = [part for part in content if part.get("type") == "text"]
    return content_text(content) or message.get("refusal") or ""


def _read_finish_reason(choice: Json, *, has_tool_calls: bool, streamed: bool) -> str:
    message = choice.get("message") or {}
    reason: str = choice.get("finish_reason") or ""
    # Servers that translate another API pass on its word, or add a cause: "content_filter: PROHIBITED_CONTENT".
    is_filtered = reason.startswith("content_filter") or "refusal" in (reason, choice.get("native_finish_reason"))
    if is_filtered or message.get("refusal"):
        return "content_filter"
    # Some servers give no reason. That is harmless in a whole body, but in a stream it means that the stream was cut.
    if not reason and message and not streamed:
        reason = "stop"
    if reason == "stop" and has_tool_calls:
        return "tool_calls"
    return reason


def _read_choice_error(choice: Json) -> object:
    if choice.get("error"):
        return choice["error"]
    if choice.get("finish_reason") == "error":
        return "the reply ended in an error"
    return None


def _read_native_fields(message: Json) -> Json:
    """Return the fields of a reply that the provider needs back on the next turn."""
    native: Json = {}
    _copy_filled_fields(message, native, ("reasoning_details", "reasoning_content"))
    # Gemini signs its reasoning, and puts the signature in a tool call.
    if any("extra_content" in call for call in message.get("tool_calls") or ()):
        native["tool_calls"] = message["tool_calls"]
    return native


def _merge_choice(pieces: list[Json]) -> Json:
    """Combine the streamed pieces of one choice."""
    choice: Json = {}
    texts: dict[str, list[str]] = {name: [] for name in _TEXT_FIELDS}
    tool_calls: dict[object, Json] = {}
    logprobs: list[Json] = []
    for piece in pieces:
        _copy_filled_fields(piece, choice, ("finish_reason", "error"))
        logprobs.extend((piece.get("logprobs") or {}).get("content") or ())
        delta = piece.get("delta") or {}
        for name in _TEXT_FIELDS:
            if delta.get(name):
                texts[name].append(content_text(delta[name]))
        for call_piece in delta.get("tool_calls") or ():
            _add_tool_call_piece(tool_calls, call_piece)
        if delta.get("function_call"):
            _add_tool_call_piece(tool_calls, {"index": "function_call", "function": delta["function_call"]})

    message: Json = {name: "".join(parts) for name, parts in texts.items()}
    message["tool_calls"] = list(tool_calls.values())
    choice["message"] = message
    choice["logprobs"] = {"content": logprobs}
    return choice


def _add_tool_call_piece(calls_by_index: dict[object, Json], piece: Json) -> None:
    index = piece.get("index", len(calls_by_index))  # Gemini sends each call whole, with no index.
    call = calls_by_index.setdefault(index, {"function": {"name": "", "arguments": ""}})
    _copy_filled_fields(piece, call, ("id", "type", "extra_content"))
    function = piece.get("function") or {}
    if function.get("name"):
        call["function"]["name"] = function["name"]
    call["function"]["arguments"] += function.get("arguments") or ""


def _copy_filled_fields(source: Json, target: Json, names: tuple[str, ...]) -> None:
    """Copy the named fields, except those that are missing, null or empty."""
    for name in names:
        if source.get(name):
            target[name] = source[name]
