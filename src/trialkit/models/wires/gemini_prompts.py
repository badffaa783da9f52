"""Translate what `tk.model` asks into a request to Gemini's own API."""

from mimetypes import guess_type
from urllib.parse import urlsplit

from trialkit.errors import UsageError
from trialkit.models.wires.wire_format import Prompt
from trialkit.records.chat_messages import ChatMessage, content_text, read_tool_calls
from trialkit.records.spans import ToolCall
from trialkit.values.json_data import Json

_GENERATION_OPTIONS = {
    "temperature": "temperature",
    "top_p": "topP",
    "top_k": "topK",
    "stop": "stopSequences",
    "seed": "seed",
    "n": "candidateCount",
    "presence_penalty": "presencePenalty",
    "frequency_penalty": "frequencyPenalty",
    "logprobs": "responseLogprobs",
    "top_logprobs": "logprobs",
}
_THINKING_BUDGETS = {"none": 0, "minimal": 1024, "low": 1024, "medium": 8192, "high": 24576}
"""Gemini 2.5 takes a number of tokens in place of a level. Google's OpenAI-compatible API uses these numbers."""
_TOOL_MODES = {"auto": "AUTO", "required": "ANY", "none": "NONE"}


def build_request(prompt: Prompt, native_key: str) -> Json:
    """Return a request's body. `native_key` is where an earlier reply keeps the parts that must go back unchanged."""
    system: list[Json] = []
    contents: list[Json] = []
    unanswered: list[ToolCall] = []
    previous_role = ""
    for message in prompt.messages:
        role = message["role"]
        if role in ("system", "developer"):
            system.extend(_build_parts(message))
        elif role == "tool" and previous_role == "tool":  # The results of one turn's calls must share one turn.
            contents[-1]["parts"].append(_build_result(message, unanswered))
        elif role == "tool":
            contents.append({"role": "user", "parts": [_build_result(message, unanswered)]})
        elif role == "assistant":
            unanswered = list(read_tool_calls(message))
            parts = message.get("native", {}).get(native_key) or _build_parts(message)
            if parts:
                contents.append({"role": "model", "parts": parts})
        else:
            contents.append({"role": "user", "parts": _build_parts(message)})
        previous_role = role

    body: Json = {"contents": contents}
    if system:
        body["systemInstruction"] = {"parts": system}
    if prompt.tools:
        body["tools"] = _build_tools(prompt.tools)
    config = _build_generation_config(prompt)
    if config:
        body["generationConfig"] = config
    return body


def translate_options(options: Json) -> Json:
    """Put the options that OpenAI's format also has where Gemini reads them. The others stay as they are."""
    fields = {name: value for name, value in options.items() if name not in _GENERATION_OPTIONS}
    for name, gemini_name in _GENERATION_OPTIONS.items():
        if name not in options:
            continue
        value = options[name]
        if name == "stop" and isinstance(value, str):
            value = [value]
        fields["generationConfig"] = fields.get("generationConfig", {}) | {gemini_name: value}
    if "tool_choice" in fields:
        fields["toolConfig"] = {"functionCallingConfig": _build_tool_choice(fields.pop("tool_choice"))}
    return fields


def _build_tool_choice(choice: str | Json) -> Json:
    if isinstance(choice, str) and choice in _TOOL_MODES:
        return {"mode": _TOOL_MODES[choice]}
    if isinstance(choice, dict) and "function" in choice:
        return {"mode": "ANY", "allowedFunctionNames": [choice["function"]["name"]]}
    raise UsageError(f'for Gemini, tool_choice is "auto", "required", "none" or a function, not {choice!r}')


def _build_generation_config(prompt: Prompt) -> Json:
    config: Json = {}
    if prompt.max_tokens is not None:
        config["maxOutputTokens"] = prompt.max_tokens
    if prompt.schema:
        config["responseMimeType"] = "application/json"
        config["responseJsonSchema"] = prompt.schema

    effort = prompt.reasoning_effort
    if effort in _THINKING_BUDGETS and (effort == "none" or prompt.model.startswith("gemini-2.")):
        config["thinkingConfig"] = {"thinkingBudget": _THINKING_BUDGETS[effort]}
    elif effort:
        config["thinkingConfig"] = {"thinkingLevel": effort.upper()}
    return config


def _build_parts(message: ChatMessage) -> list[Json]:
    content = message.get("content")
    parts: list[Json] = []
    if isinstance(content, list):
        parts = [_build_part(part) for part in content]
    elif content:
        parts = [{"text": content}]
    for call in read_tool_calls(message):
        arguments = call.arguments if isinstance(call.arguments, dict) else {}
        parts.append({"functionCall": {"name": call.name, "args": arguments} | _id_field(call)})
    return parts


def _build_part(part: Json) -> Json:
    if part.get("type") == "text":
        return {"text": part["text"]}
    if part.get("type") != "image_url":
        return part
    url = part["image_url"]["url"]
    if url.startswith("data:"):
        media_type, _, data = url.removeprefix("data:").partition(";base64,")
        return {"inlineData": {"mimeType": media_type, "data": data}}
    guessed_type, _ = guess_type(urlsplit(url).path)
    return {"fileData": {"mimeType": guessed_type or "image/jpeg", "fileUri": url}}


def _build_result(message: ChatMessage, unanswered: list[ToolCall]) -> Json:
    """A result names its tool. Gemini's calls may all have the same empty id, and are then answered in order."""
    for call in unanswered:
        if call.id == message["tool_call_id"]:
            unanswered.remove(call)
            response = {"output": content_text(message.get("content"))}
            return {"functionResponse": {"name": call.name, "response": response} | _id_field(call)}
    raise UsageError(f'the tool result for "{message["tool_call_id"]}" answers no call in the reply before it')


def _id_field(call: ToolCall) -> Json:
    return {"id": call.id} if call.id else {}


def _build_tools(tools: list[Json]) -> list[Json]:
    built: list[Json] = []
    functions = []
    for tool in tools:
        fields = dict(tool)
        if "type" in fields:  # One of Google's own tools, such as `{"type": "google_search"}`.
            name = fields.pop("type")
            built.append({name: fields})
        else:
            fields["parametersJsonSchema"] = fields.pop("parameters")
            fields.pop("strict", None)
            functions.append(fields)
    if functions:
        built.append({"functionDeclarations": functions})
    return built
