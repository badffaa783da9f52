"""The wire format of Gemini's own API, on Google AI Studio and Vertex AI, in which content is a list of parts."""

import re
from typing import Any
from urllib.parse import quote, unquote, urlsplit

from trialkit.models.clouds import google
from trialkit.models.wires import gemini_prompts
from trialkit.models.wires.gemini_embeddings import GeminiEmbeddings
from trialkit.models.wires.gemini_partial_calls import join_partial_calls
from trialkit.models.wires.google_api import GoogleFormat
from trialkit.models.wires.logprobs import read_gemini_logprobs
from trialkit.models.wires.wire_format import ChatFormat, ParsedReply, Prompt, Provider
from trialkit.records.chat_messages import SpanMessage, parse_tool_call, span_message
from trialkit.records.spans import ToolCall
from trialkit.records.usage import Usage
from trialkit.values.json_data import Json, read_count

VERTEX = Provider(
    name="vertex",
    base_url="",
    base_url_envs=("GOOGLE_VERTEX_BASE_URL",),
    max_embedding_batch=1,
    cloud=google.Google(),
    hosts=google.HOSTS,
)

_PATH = re.compile(r"/(?P<model>[^/]+):(?P<action>generateContent|streamGenerateContent)/?$")
_FILTER_REASONS = re.compile(
    r"(IMAGE_)?(SAFETY|RECITATION|PROHIBITED_CONTENT)|BLOCKLIST|SPII|MODEL_ARMOR|ESCALATION|LANGUAGE"
)
_PART_METADATA = ("thought", "thoughtSignature", "thought_signature")


class GeminiContent(GoogleFormat, ChatFormat):
    """`POST /models/MODEL:generateContent` and `:streamGenerateContent`."""

    path = ":generateContent"
    prompt_fields = ("contents", "systemInstruction", "system_instruction")
    providers = {"vertex": VERTEX}
    embedding_format = GeminiEmbeddings()
    streams_json_array = True

    def matches_path(self, path: str) -> bool:
        return _PATH.search(unquote(path)) is not None

    def is_model_call(self, body: Json) -> bool:
        return "contents" in body

    def read_model(self, url: str, body: Json) -> str:
        match = _PATH.search(unquote(urlsplit(url).path))
        return match["model"] if match else ""

    def read_messages(self, body: Json) -> list[SpanMessage]:
        messages = []
        system = _get_field(body, "systemInstruction", "system_instruction")
        if system:
            messages.extend(_read_content(system, "system"))
        for content in _as_list(body["contents"]):
            role = "assistant" if content.get("role") == "model" else "user"
            messages.extend(_read_content(content, role))
        return messages

    def body_for_cache_key(self, body: Json) -> Json:
        # `labels` only groups requests on the bill.
        return {name: value for name, value in body.items() if name != "labels"}

    def build_request(self, prompt: Prompt) -> Json:
        return gemini_prompts.build_request(prompt, native_key=self.path)

    def translate_options(self, options: Json) -> Json:
        return gemini_prompts.translate_options(options)

    def address_request(self, model: str, body: Json) -> tuple[str, Json]:
        body = dict(body)
        action = "streamGenerateContent?alt=sse" if body.pop("stream", False) else "generateContent"
        return _build_path(model, action), body

    def readdress_request(self, model: str, url: str, body: Json) -> tuple[str, Json]:
        parts = urlsplit(url)
        action = unquote(parts.path).rstrip("/").rpartition(":")[2]
        if "alt=sse" in parts.query.split("&"):
            action += "?alt=sse"
        return _build_path(model, action), {name: value for name, value in body.items() if name != "model"}

    def read_reply(self, body: Json) -> ParsedReply:
        candidate, *other_candidates = body.get("candidates") or [{}]
        parts = _list_parts(candidate)
        tool_calls = _read_tool_calls(parts)
        other_tool_calls = _read_built_in_calls(candidate)
        for other in other_candidates:
            other_tool_calls.extend(_read_tool_calls(_list_parts(other)))
            other_tool_calls.extend(_read_built_in_calls(other))

        usage = body.get("usageMetadata") or {}
        return ParsedReply(
            model=(body.get("modelVersion") or "").removeprefix("models/"),
            text="".join(part.get("text", "") for part in parts if not part.get("thought")),
            reasoning="".join(part.get("text", "") for part in parts if part.get("thought")),
            tool_calls=tool_calls,
            other_tool_calls=tuple(other_tool_calls),
            finish_reason=_read_finish_reason(body, candidate, has_tool_calls=bool(tool_calls)),
            usage=_read_usage(usage),
            searches=_count_billed_searches(body, candidate),
            service_tier=usage.get("serviceTier") or "",
            logprobs=read_gemini_logprobs(candidate.get("logprobsResult")),
            native=parts if any("thoughtSignature" in part for part in parts) else None,
            error=body.get("error") or _read_account_error(candidate),
        )

    def merge_events(self, events: list[Json]) -> Json:
        body: Json = {}
        pieces_by_candidate: dict[int, list[Json]] = {}
        for event in events:
            # The counts are running totals, so the last ones hold. Vertex AI leaves them out of some events.
            usage = event.get("usageMetadata") or {}
            if "promptTokenCount" not in usage:
                usage = body.get("usageMetadata") or {}
            body |= event | {"usageMetadata": usage}
            for piece in event.get("candidates") or ():
                pieces_by_candidate.setdefault(piece.get("index", 0), []).append(piece)

        merged = [_merge_candidate(pieces_by_candidate[index]) for index in sorted(pieces_by_candidate)]
        # The first candidate stands for the whole reply, which is complete only if every candidate is.
        if not all(candidate.get("finishReason") for candidate in merged):
            merged[0].pop("finishReason", None)
        body["candidates"] = merged
        return body

    def has_token(self, event: Json) -> bool:
        return any(_list_parts(candidate) for candidate in event.get("candidates") or ())

    def is_last_event(self, event: Json) -> bool:
        return bool(event.get("error"))  # Otherwise nothing marks the end, and token counts may follow the reply.

    def has_every_choice(self, request_body: Json, merged_events: Json) -> bool:
        if _is_prompt_blocked(merged_events):
            return True
        config = _get_field(request_body, "generationConfig", "generation_config") or {}
        requested = _get_field(config, "candidateCount", "candidate_count") or 1
        return len(merged_events["candidates"]) >= int(requested)


def _build_path(model: str, action: str) -> str:
    return f"/models/{quote(model, safe='@')}:{action}"


def _get_field(fields: Json, camel_case_name: str, snake_case_name: str) -> Any:
    """Google's APIs accept both spellings of each field in a request, and libraries use both."""
    return fields.get(camel_case_name) or fields.get(snake_case_name)


def _as_list(value: Any) -> list[Json]:
    """Google's APIs accept one object in place of a list."""
    return value if isinstance(value, list) else [value]


def _list_parts(candidate: Json) -> list[Json]:
    content = candidate.get("content") or {}
    return content.get("parts") or []


def _merge_candidate(pieces: list[Json]) -> Json:
    """Combine the streamed pieces of one candidate."""
    candidate: Json = {}
    parts = []
    logprobs: Json = {"chosenCandidates": [], "topCandidates": []}
    for piece in pieces:
        candidate |= {name: value for name, value in piece.items() if value}
        parts.extend(_list_parts(piece))
        for name, entries in logprobs.items():
            entries.extend((piece.get("logprobsResult") or {}).get(name) or ())
    return candidate | {"content": {"parts": join_partial_calls(parts)}, "logprobsResult": logprobs}


def _read_content(content: Json, role: str) -> list[SpanMessage]:
    """Read one turn of a request. Each tool result in it becomes a message of its own."""
    parts = _as_list(content.get("parts") or [])
    messages = []
    texts = []
    for part in parts:
        result = _get_field(part, "functionResponse", "function_response")
        if result:
            message = span_message("tool", result.get("response"), tool_call_id=result.get("id"))
            message["tool_name"] = result["name"]
            messages.append(message)
        elif part.get("thought") or _get_field(part, "functionCall", "function_call"):
            continue
        elif "text" in part:
            texts.append(part["text"])
        else:
            texts.extend(f"[{name}]" for name in part if name not in _PART_METADATA)
    tool_calls = _read_tool_calls(parts)
    if texts or tool_calls:
        messages.append(span_message(role, texts, tool_calls))
    return messages


def _read_tool_calls(parts: list[Json]) -> tuple[ToolCall, ...]:
    calls = []
    for part in parts:
        call = _get_field(part, "functionCall", "function_call")
        if call:
            calls.append(parse_tool_call(call["name"], call.get("args") or {}, call.get("id")))
    return tuple(calls)


def _read_built_in_calls(candidate: Json) -> list[ToolCall]:
    """Return the uses of Google's own tools, under the names by which a request turns them on."""
    calls = [ToolCall("google_search", {"query": query}) for query in _list_search_queries(candidate)]
    for page in (candidate.get("urlContextMetadata") or {}).get("urlMetadata") or ():
        calls.append(ToolCall("url_context", {"url": page.get("retrievedUrl")}))
    for part in _list_parts(candidate):
        if "executableCode" in part:
            calls.append(ToolCall("code_execution", part["executableCode"]))
    return calls


def _list_search_queries(candidate: Json) -> list[str]:
    grounding = candidate.get("groundingMetadata") or {}
    return [query for query in grounding.get("webSearchQueries") or () if query]


def _count_billed_searches(body: Json, candidate: Json) -> int:
    """Gemini 3 is billed for each query, and earlier models once for each prompt that searches."""
    queries = len(_list_search_queries(candidate))
    if re.search(r"gemini-[12]\.", body.get("modelVersion") or ""):
        return min(queries, 1)
    return queries


def _read_account_error(candidate: Json) -> Json | None:
    """Google reports a suspended account as a reason for finishing, which says nothing about the model."""
    if candidate.get("finishReason") != "PUP_LIMITED_DISABLED":
        return None
    return {"code": 403, "message": "PUP_LIMITED_DISABLED: Google has limited this account under its usage policy"}


def _is_prompt_blocked(body: Json) -> bool:
    return bool((body.get("promptFeedback") or {}).get("blockReason"))


def _read_finish_reason(body: Json, candidate: Json, *, has_tool_calls: bool) -> str:
    reason: str = candidate.get("finishReason") or ""
    if _is_prompt_blocked(body) or _FILTER_REASONS.fullmatch(reason):
        return "content_filter"
    if reason == "STOP":
        return "tool_calls" if has_tool_calls else "stop"
    if reason == "MAX_TOKENS":
        return "length"
    if reason == "FINISH_REASON_UNSPECIFIED":
        return ""
    return reason.lower()


def _read_usage(usage: Json) -> Usage | None:
    if usage.get("promptTokenCount") is None:
        return None
    reasoning_tokens = read_count(usage, "thoughtsTokenCount")
    return Usage(
        calls=1,
        # The prompt's count includes the cached tokens, but not what Google's own tools added to it.
        input_tokens=read_count(usage, "promptTokenCount") + read_count(usage, "toolUsePromptTokenCount"),
        output_tokens=read_count(usage, "candidatesTokenCount") + reasoning_tokens,
        cache_read_tokens=read_count(usage, "cachedContentTokenCount"),
        reasoning_tokens=reasoning_tokens,
    )
