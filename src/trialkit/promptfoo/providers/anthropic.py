"""Anthropic's Messages API."""

import re
from contextlib import suppress
from typing import Any

from trialkit.models.wires.anthropic_messages import AnthropicMessages
from trialkit.promptfoo.js_values import parse_json, stringify, to_string
from trialkit.promptfoo.provider_protocol import ProviderCall
from trialkit.promptfoo.providers.chat_prompts import find_function, parse_arguments
from trialkit.promptfoo.providers.model_provider import ModelProvider, parse_structured_output, pick, without_none
from trialkit.values.json_data import Json, try_parse_json

_FIXED_SAMPLING_MODEL = re.compile(r"claude-(opus-4-[78](?!\d)|mythos|[a-z]+-([5-9]|[1-9]\d)(?![a-z\d]))")
_DATA_URL = re.compile(r"data:(?P<type>[^;,]+);base64,(?P<data>.*)", re.DOTALL)
_SENT_AS_WRITTEN = ("cache_control", "service_tier", "stop_sequences", "metadata")
_TOOL_CHOICES = {"auto": "auto", "none": "none", "required": "any"}
_STRUCTURED_OUTPUTS_BETA = "structured-outputs-2025-11-13"


def rejects_sampling_options(model: str) -> bool:
    """Whether this is a Claude model that takes no temperature, `top_p` or `top_k`."""
    return _FIXED_SAMPLING_MODEL.search(model) is not None


class AnthropicProvider(ModelProvider):
    """`POST /v1/messages`. A reply is never streamed, since only all of it is graded."""

    wire = AnthropicMessages()
    own_options = {
        *_SENT_AS_WRITTEN,
        *("max_tokens", "temperature", "top_p", "top_k", "thinking", "showThinking", "effort", "stream"),
        *("tools", "tool_choice", "output_format", "extra_body", "beta"),
    }

    def build_url(self) -> str:
        return f"{self.base_url}/v1/messages"

    def build_headers(self, config: Json) -> dict[str, str]:
        headers = super().build_headers(config)
        betas = list(config.get("beta") or ())
        if config.get("output_format"):
            betas.append(_STRUCTURED_OUTPUTS_BETA)
        if betas:
            headers["anthropic-beta"] = ",".join(dict.fromkeys(betas))
        return headers

    def build_body(self, call: ProviderCall, config: Json) -> Json:
        body = {"model": self.model, "stream": False, **_read_prompt(call.prompt)}
        body |= pick(config, "thinking", *_SENT_AS_WRITTEN)
        thinking = body.get("thinking") or {}
        is_thinking = thinking.get("type") in ("enabled", "adaptive")

        max_tokens = self.choose_number(config, "max_tokens", "ANTHROPIC_MAX_TOKENS", 1024)
        if is_thinking or (rejects_sampling_options(self.model) and "-4-" not in self.model and not thinking):
            max_tokens = self.choose_number(config, "max_tokens", "ANTHROPIC_MAX_TOKENS", 2048)
        if max_tokens <= thinking.get("budget_tokens", 0):
            max_tokens = thinking["budget_tokens"] + 1024
        body["max_tokens"] = max_tokens
        body |= self._choose_sampling(config, is_thinking)

        body["tools"] = [_convert_tool(tool) for tool in self.render_option("tools", call, config) or ()] or None
        tool_choice = _convert_tool_choice(config.get("tool_choice"))
        is_forced = bool(tool_choice) and tool_choice["type"] in ("any", "tool")
        if not (is_forced and thinking.get("type") == "enabled"):  # The API refuses that combination.
            body["tool_choice"] = tool_choice
        output_config = {"format": self.render_option("output_format", call, config), "effort": config.get("effort")}
        body["output_config"] = without_none(output_config) or None
        return body | (config.get("extra_body") or {})

    def takes_temperature(self) -> bool:
        is_thinking = (self.config.get("thinking") or {}).get("type") in ("enabled", "adaptive")
        return not (is_thinking or "top_p" in self.config or rejects_sampling_options(self.model))

    def read_output(self, reply: Json, config: Json) -> Any:
        texts = [block["text"] for block in reply["content"] if block["type"] == "text"]
        structured = parse_structured_output("".join(texts), config.get("output_format"))
        if not isinstance(structured, str):
            return structured

        segments: list[str] = []
        previous_type = ""
        for block in reply["content"]:
            if block["type"] == previous_type == "text":
                segments[-1] += block["text"]
            else:
                segments.append(_describe_block(block, config.get("showThinking", True)))
            previous_type = block["type"]
        return "\n\n".join(segment for segment in segments if segment)

    def _choose_sampling(self, config: Json, is_thinking: bool) -> Json:
        """Leave out the options that the model would refuse."""
        top_p = config.get("top_p")
        if rejects_sampling_options(self.model):
            return {}
        if is_thinking:
            return {} if top_p is None else {"top_p": min(max(top_p, 0.95), 1)}
        if top_p is not None:
            return pick(config, "top_p", "top_k")
        temperature = self.choose_number(config, "temperature", "ANTHROPIC_TEMPERATURE", 0)
        return {"temperature": temperature, **pick(config, "top_k")}


def _read_prompt(prompt: str) -> Json:
    """Return the request's "system", "messages" and "thinking"."""
    written = try_parse_json(prompt.encode(errors="replace"))
    if not isinstance(written, list) or not all(isinstance(message, dict) for message in written):
        return _read_text_prompt(prompt)

    system = []
    messages: list[Json] = []
    thinking = None
    previous_role = None
    for message in written:
        role = message.get("role")
        thinking = thinking or message.get("thinking")
        if role in ("system", "developer"):
            system += _to_blocks(message)
        elif role == "tool":
            if previous_role != "tool":
                messages.append({"role": "user", "content": []})
            result = {"type": "tool_result", "tool_use_id": message["tool_call_id"], "content": message["content"]}
            messages[-1]["content"].append(result)
        elif role:
            messages.append({"role": role, "content": _to_blocks(message)})
        previous_role = role
    return {"system": system or None, "messages": messages, "thinking": thinking}


def _read_text_prompt(prompt: str) -> Json:
    """A line may start with a role. Like promptfoo, this strips each line and drops the empty ones."""
    fields: Json = {}
    turns: list[tuple[str, list[str]]] = []
    for line in filter(None, map(str.strip, prompt.split("\n"))):
        role, colon, rest = line.partition(":")
        if colon and role == "system":
            fields["system"] = [_text_block(rest.strip())]
        elif colon and role == "thinking":
            with suppress(ValueError):
                fields["thinking"] = parse_json(rest)
        elif colon and role in ("user", "assistant"):
            turns.append((role, [rest.strip()]))
        elif turns:
            turns[-1][1].append(line)
        else:
            turns.append(("user", [line]))
    if not turns and "system" not in fields:
        turns.append(("user", [prompt.strip()]))
    fields["messages"] = [{"role": role, "content": [_text_block("\n".join(lines))]} for role, lines in turns]
    return fields


def _to_blocks(message: Json) -> list[Json]:
    content = message.get("content")
    tool_calls = message.get("tool_calls") or []
    blocks = []
    if isinstance(content, list):
        blocks = [_unwrap_image(block) for block in content]
    elif content or (content is not None and not tool_calls):
        blocks = [_text_block(to_string(content))]
    for call in tool_calls:
        name = call["function"]["name"]
        blocks.append({"type": "tool_use", "id": call["id"], "name": name, "input": parse_arguments(call)})
    return blocks


def _text_block(text: str) -> Json:
    return {"type": "text", "text": text}


def _unwrap_image(block: Json) -> Json:
    """A variable that names an image's file holds a data URL, and the API wants only the data."""
    source = block.get("source") or {}
    data_url = _DATA_URL.fullmatch(source.get("data", ""))
    if data_url is None:
        return block
    return block | {"source": {"media_type": data_url["type"]} | source | {"data": data_url["data"]}}


def _convert_tool(tool: Any) -> Any:
    function = find_function(tool)
    if function is None:
        return tool
    schema = function.get("parameters") or {"type": "object", "properties": {}}
    return pick(function, "name", "description") | {"input_schema": schema}


def _convert_tool_choice(choice: Any) -> Any:
    if isinstance(choice, str):
        return {"type": _TOOL_CHOICES.get(choice, choice)}
    function = find_function(choice)
    return choice if function is None else {"type": "tool", "name": function["name"]}


def _describe_block(block: Json, show_thinking: bool) -> str:
    if block["type"] == "text":
        return str(block["text"])
    if block["type"] == "tool_use":
        return stringify(block)
    if show_thinking and block["type"] == "thinking" and block["thinking"].strip():
        return f"Thinking: {block['thinking']}\nSignature: {block.get('signature')}"
    if show_thinking and block["type"] == "redacted_thinking":
        return f"Redacted Thinking: {block['data']}"
    return ""
