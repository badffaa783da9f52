"""Translate what `tk.model` asks into a request to Bedrock's Converse API."""

from trialkit.errors import UsageError
from trialkit.models.wires.anthropic_schemas import fit_schema
from trialkit.models.wires.prompt_caching import blocks_to_mark
from trialkit.models.wires.wire_format import Prompt
from trialkit.records.chat_messages import ChatMessage, read_tool_calls
from trialkit.values.json_data import Json
from trialkit.values.jsonable import to_text

_INFERENCE_OPTIONS = {"temperature": "temperature", "top_p": "topP", "stop": "stopSequences"}
_REQUEST_FIELDS = (
    "additionalModelRequestFields",
    "additionalModelResponseFieldPaths",
    "guardrailConfig",
    "inferenceConfig",
    "outputConfig",
    "performanceConfig",
    "projectIdentifier",
    "promptVariables",
    "requestMetadata",
    "serviceTier",
    "stream",
    "toolConfig",
)


def build_request(prompt: Prompt, native_key: str) -> Json:
    """Return a request's body. `native_key` is where an earlier reply keeps the blocks that must go back unchanged."""
    prompt = fit_schema(prompt)
    system: list[Json] = []
    messages: list[Json] = []
    for message in prompt.messages:
        blocks = list(message.get("native", {}).get(native_key) or _build_blocks(message))
        role = "assistant" if message["role"] == "assistant" else "user"
        if message["role"] in ("system", "developer"):
            system.extend(blocks)
        elif messages and messages[-1]["role"] == role:  # The roles must alternate.
            messages[-1]["content"].extend(blocks)
        elif blocks:
            messages.append({"role": role, "content": blocks})

    if prompt.caching and "anthropic." in prompt.model:  # A model with no prompt cache rejects a cache point.
        for marked in blocks_to_mark(system, messages):
            marked.append({"cachePoint": {"type": "default"}})

    body: Json = {"messages": messages}
    if system:
        body["system"] = system
    if prompt.tools:
        body["toolConfig"] = {"tools": [_build_tool(tool) for tool in prompt.tools]}
    if prompt.max_tokens is not None:
        body["inferenceConfig"] = {"maxTokens": prompt.max_tokens}
    if prompt.reasoning_effort:
        body["outputConfig"] = {"effort": prompt.reasoning_effort}
    if prompt.schema:
        structure = {"jsonSchema": {"name": "reply", "schema": to_text(prompt.schema)}}
        body.setdefault("outputConfig", {})["textFormat"] = {"type": "json_schema", "structure": structure}
    return body


def translate_options(options: Json) -> Json:
    """Put each option where Converse reads it. One that Converse does not know is for the model itself."""
    fields = {name: value for name, value in options.items() if name in _REQUEST_FIELDS}
    for name, value in options.items():
        if name in _REQUEST_FIELDS:
            continue
        if name == "stop" and isinstance(value, str):
            value = [value]
        if name in _INFERENCE_OPTIONS:
            section, name = "inferenceConfig", _INFERENCE_OPTIONS[name]
        elif name == "tool_choice":
            section, name, value = "toolConfig", "toolChoice", _build_tool_choice(value)
        else:
            section = "additionalModelRequestFields"
        fields[section] = fields.get(section, {}) | {name: value}
    return fields


def _build_tool_choice(choice: str | Json) -> Json:
    if choice == "auto":
        return {"auto": {}}
    if choice == "required":
        return {"any": {}}
    if isinstance(choice, dict) and "function" in choice:
        return {"tool": {"name": choice["function"]["name"]}}
    raise UsageError(f'on Bedrock, tool_choice is "auto", "required" or a function, not {choice!r}')


def _build_blocks(message: ChatMessage) -> list[Json]:
    content = message.get("content")
    blocks: list[Json] = []
    if isinstance(content, list):
        blocks = [_build_block(part) for part in content]
    elif content:
        blocks = [{"text": content}]

    if message["role"] == "tool":
        return [{"toolResult": {"toolUseId": message["tool_call_id"], "content": blocks}}]
    for call in read_tool_calls(message):
        arguments = call.arguments if isinstance(call.arguments, dict) else {}
        blocks.append({"toolUse": {"toolUseId": call.id, "name": call.name, "input": arguments}})
    return blocks


def _build_block(part: Json) -> Json:
    if part.get("type") == "text":
        return {"text": part["text"]}
    if part.get("type") != "image_url":
        return part
    url = part["image_url"]["url"]
    if not url.startswith("data:"):
        raise UsageError("Bedrock does not fetch an image from a URL: give the image as a path or as bytes")
    image_format, _, data = url.removeprefix("data:image/").partition(";base64,")
    return {"image": {"format": image_format, "source": {"bytes": data}}}


def _build_tool(tool: Json) -> Json:
    if "type" in tool:  # One of the provider's built-in tools.
        return {"systemTool": {"name": tool["type"]}}
    specification = {"name": tool["name"], "inputSchema": {"json": tool["parameters"]}}
    if tool.get("description"):  # An empty one is refused.
        specification["description"] = tool["description"]
    return {"toolSpec": specification}
