"""Google AI Studio's API for Gemini."""

import re
from typing import Any

from trialkit.errors import OutsideError
from trialkit.models.wires.gemini_content import GeminiContent
from trialkit.models.wires.gemini_embeddings import GeminiEmbeddings
from trialkit.promptfoo.js_values import parse_json
from trialkit.promptfoo.provider_protocol import ProviderCall
from trialkit.promptfoo.providers.chat_prompts import find_function, parse_arguments, parse_messages
from trialkit.promptfoo.providers.model_provider import ModelProvider, pick
from trialkit.values.json_data import Json

_GENERATION_OPTIONS = ("temperature", "topP", "topK", "stopSequences", "maxOutputTokens")
_SAMPLING_FIELD = re.compile(r"temperature|top_?[pk]|candidate_?count|(presence|frequency)_?penalty", re.IGNORECASE)
_FIXED_SAMPLING_MODEL = re.compile(
    r"gemini-(4|3\.[678]-flash|3\.5-flash-lite|(3\.5-flash|2\.5-flash|2\.5-pro)$|flash-(lite-)?latest)"
)
_BLOCKED = ("SAFETY", "RECITATION", "PROHIBITED_CONTENT", "BLOCKLIST", "SPII")
_TOOL_MODES = {"auto": "AUTO", "none": "NONE", "required": "ANY"}
_NOT_IN_SCHEMAS = ("additionalProperties", "$schema", "default", "$id", "$ref")
_DATA_URL = re.compile(r"data:(?P<type>[\w/+.-]+);base64,(?P<data>\S+)")


class _GoogleModel(ModelProvider):
    """Google has the model's name in the URL."""

    action: str

    def build_url(self) -> str:
        return f"{self.base_url}/{self.config.get('apiVersion', 'v1beta')}/models/{self.model}:{self.action}"

    def build_headers(self, config: Json) -> dict[str, str]:
        return {"x-goog-api-key": self.api_key} if self.api_key else {}


class GeminiProvider(_GoogleModel):
    """`generateContent`. A reply is never streamed, since only all of it is graded."""

    wire = GeminiContent()
    action = "generateContent"
    own_options = {
        *_GENERATION_OPTIONS,
        *("generationConfig", "safetySettings", "systemInstruction", "responseSchema", "useAssistantRole"),
        *("tools", "toolConfig", "tool_config", "tool_choice", "service_tier", "passthrough", "apiVersion"),
        "streaming",
    }

    def build_body(self, call: ProviderCall, config: Json) -> Json:
        contents, system_parts = _read_prompt(call.prompt, config)
        instruction = self.render_option("systemInstruction", call, config)
        if isinstance(instruction, str):
            instruction = {"parts": [{"text": instruction}]}
        if instruction:
            system_parts = [*instruction["parts"], *system_parts]

        return {
            "contents": contents,
            "generationConfig": self._build_generation_config(call, config),
            "system_instruction": {"parts": system_parts} if system_parts else None,
            "safetySettings": [_read_safety_setting(item) for item in config.get("safetySettings") or ()] or None,
            "tools": _convert_tools(self.render_option("tools", call, config)),
            "toolConfig": config.get("toolConfig") or config.get("tool_config") or _convert_tool_choice(config),
            **pick(config, "service_tier"),
            **(config.get("passthrough") or {}),
        }

    def takes_temperature(self) -> bool:
        return not _FIXED_SAMPLING_MODEL.match(self.model)

    def read_output(self, reply: Json, config: Json) -> Any:
        candidate = reply["candidates"][0]
        if candidate.get("finishReason") in _BLOCKED:
            raise OutsideError("provider", f"{self.id} blocked its reply, for the reason {candidate['finishReason']}")
        parts = candidate["content"]["parts"]
        if all("text" in part for part in parts):
            return "".join(part["text"] for part in parts) or None
        return parts

    def _build_generation_config(self, call: ProviderCall, config: Json) -> Json:
        fields: Json = pick(config, *_GENERATION_OPTIONS) | (config.get("generationConfig") or {})
        if not self.takes_temperature():
            fields = {name: value for name, value in fields.items() if not _SAMPLING_FIELD.fullmatch(name)}
        if schema := self.render_option("responseSchema", call, config):
            fields["response_schema"] = parse_json(schema) if isinstance(schema, str) else schema
            fields["response_mime_type"] = "application/json"
        return fields


class GeminiEmbeddingsProvider(_GoogleModel):
    """`embedContent`."""

    wire = GeminiEmbeddings()
    action = "embedContent"
    own_options = {"taskType", "outputDimensionality", "title", "apiVersion"}

    async def embed(self, text: str) -> list[float]:
        options = pick(self.config, "taskType", "outputDimensionality", "title")
        reply, _ = await self.post({"content": {"parts": [{"text": text}]}, **options}, self.config)
        return list(reply["embedding"]["values"])


def _read_prompt(prompt: str, config: Json) -> tuple[list[Json], list[Json]]:
    """Return the request's contents, and the parts of its system instruction. Messages may be in OpenAI's form."""
    messages = parse_messages(prompt)
    if isinstance(messages, dict):
        if "parts" in messages:
            return [messages], []
        return messages.get("contents", []), messages.get("system_instruction", {}).get("parts", [])

    contents = []
    system_parts = []
    tool_names: dict[str, str] = {}
    for message in messages:
        role = message.get("role")
        parts = _to_parts(message, tool_names)
        if role in ("system", "developer"):
            system_parts += parts
            continue
        if role == "assistant" and not config.get("useAssistantRole"):
            role = "model"
        contents.append(pick({"role": "user" if role == "tool" else role, "parts": parts}, "role", "parts"))
    if not contents:
        return [{"role": "user", "parts": system_parts}], []
    return contents, system_parts


def _to_parts(message: Json, tool_names: dict[str, str]) -> list[Json]:
    """`tool_names` maps the id of each tool call so far to its function, which a result must name."""
    content = message.get("parts", message.get("content"))
    if message.get("role") == "tool":
        call_id = message["tool_call_id"]
        name = tool_names.get(call_id, message.get("name"))
        return [{"functionResponse": {"id": call_id, "name": name, "response": {"result": content}}}]

    if not isinstance(content, list):
        content = [] if content is None else [content]
    parts = []
    for part in content:
        if isinstance(part, str):
            parts += _split_media(part)
        elif part.get("type") == "text" or part.keys() == {"text"}:
            parts += _split_media(part["text"])
        else:
            parts.append(part)
    for call in message.get("tool_calls") or ():
        tool_names[call["id"]] = call["function"]["name"]
        function_call = {"id": call["id"], "name": call["function"]["name"], "args": parse_arguments(call)}
        parts.append({"functionCall": function_call, "thoughtSignature": "skip_thought_signature_validator"})
    return parts


def _split_media(text: str) -> list[Json]:
    """A line that is only a data URL, as a variable that names an image gives, becomes a part of its own."""
    parts: list[Json] = []
    for line in text.split("\n"):
        if media := _DATA_URL.fullmatch(line.strip()):
            parts.append({"inlineData": {"mimeType": media["type"], "data": media["data"]}})
        elif parts and "text" in parts[-1]:
            parts[-1]["text"] += "\n" + line
        else:
            parts.append({"text": line})
    return [part for part in parts if len(parts) == 1 or part.get("text") != ""]


def _read_safety_setting(setting: Json) -> Json:
    return {"category": setting["category"], "threshold": setting.get("threshold") or setting.get("probability", "")}


def _convert_tools(tools: Any) -> Any:
    functions = [function for function in map(find_function, tools or ()) if function]
    if not functions:
        return tools or None
    declarations = []
    for function in functions:
        declaration = pick(function, "name", "description")
        if function.get("parameters"):
            declaration["parameters"] = _convert_schema(function["parameters"])
        declarations.append(declaration)
    return [{"functionDeclarations": declarations}]


def _convert_schema(schema: Json) -> Json:
    converted = {key: value for key, value in schema.items() if key not in _NOT_IN_SCHEMAS}
    if isinstance(schema.get("type"), str):
        converted["type"] = schema["type"].upper()
    if "properties" in schema:
        converted["properties"] = {name: _convert_schema(value) for name, value in schema["properties"].items()}
    if isinstance(schema.get("items"), dict):
        converted["items"] = _convert_schema(schema["items"])
    return converted


def _convert_tool_choice(config: Json) -> Any:
    choice = config.get("tool_choice")
    if isinstance(choice, str):
        return {"functionCallingConfig": {"mode": _TOOL_MODES.get(choice, choice)}}
    if function := find_function(choice):
        return {"functionCallingConfig": {"mode": "ANY", "allowedFunctionNames": [function["name"]]}}
    return choice
