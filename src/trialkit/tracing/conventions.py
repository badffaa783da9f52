"""Reads the attributes of an OpenTelemetry span, which follow either the GenAI or the OpenInference conventions."""

import re
from contextlib import suppress
from typing import Any

import msgspec

from trialkit.records.spans import ModelCallInfo, ToolCall
from trialkit.records.usage import Usage
from trialkit.values.jsonable import to_jsonable

Attributes = dict[str, Any]

_MODEL_OPERATIONS = ("chat", "text_completion", "generate_content", "embeddings")
_OPENINFERENCE_KINDS = {"LLM": "model", "EMBEDDING": "model", "TOOL": "tool"}

# Each of these lists the attributes that may hold one value, in order of preference.
_MODEL = ("gen_ai.response.model", "gen_ai.request.model", "llm.model_name", "embedding.model_name")
_PROVIDER = ("gen_ai.provider.name", "gen_ai.system", "llm.provider", "llm.system")
_INPUT = ("gen_ai.input.messages", "gen_ai.tool.call.arguments", "input.value")
_OUTPUT = ("gen_ai.output.messages", "gen_ai.tool.call.result", "output.value")
TOKENS = {
    "input_tokens": ("gen_ai.usage.input_tokens", "gen_ai.usage.prompt_tokens", "llm.token_count.prompt"),
    "output_tokens": ("gen_ai.usage.output_tokens", "gen_ai.usage.completion_tokens", "llm.token_count.completion"),
    "cache_read_tokens": ("gen_ai.usage.cache_read.input_tokens", "llm.token_count.prompt_details.cache_read"),
    "cache_write_tokens": (
        "gen_ai.usage.cache_creation.input_tokens",
        "gen_ai.usage.cache_write.input_tokens",
        "llm.token_count.prompt_details.cache_write",
    ),
    "reasoning_tokens": ("gen_ai.usage.reasoning.output_tokens", "llm.token_count.completion_details.reasoning"),
}
"""Each field of Usage, with the attributes that may hold it. The first is the current GenAI name."""
MAX_TOKEN_COUNT = 10**12


def read_span_kind(attributes: Attributes) -> str:
    """Return "model", "tool" or "step"."""
    # A declared kind comes first: an agent's span may have a model's name and token totals, yet is not a model call.
    openinference_kind = attributes.get("openinference.span.kind")
    if openinference_kind:
        return _OPENINFERENCE_KINDS.get(str(openinference_kind).upper(), "step")

    operation = attributes.get("gen_ai.operation.name")
    if operation in _MODEL_OPERATIONS:
        return "model"
    if operation == "execute_tool":
        return "tool"
    if operation:
        return "step"

    if "gen_ai.tool.name" in attributes:
        return "tool"
    if _first(attributes, (*_MODEL, *TOKENS["input_tokens"])) is not None:
        return "model"
    return "step"


def tool_name(attributes: Attributes) -> str:
    return str(_first(attributes, ("gen_ai.tool.name", "tool.name")) or "")


def split_span_content(attributes: Attributes) -> Attributes:
    """Split the attributes into three fields of a span: `input`, `output`, and the remaining `attributes`."""
    remaining = dict(attributes)
    span_input = _decoded(_pop_first(remaining, _INPUT))
    span_output = _decoded(_pop_first(remaining, _OUTPUT))
    return {"input": span_input, "output": span_output, "attributes": remaining}


def read_model_call(attributes: Attributes) -> ModelCallInfo:
    """Describe the model call that a span stands for. Its cost is left unknown."""
    reasons = _first(attributes, ("gen_ai.response.finish_reasons", "llm.finish_reason")) or ""
    finish_reason = str(reasons[0] if isinstance(reasons, list) else reasons)
    token_counts = {field: _token_count(_first(attributes, names)) for field, names in TOKENS.items()}
    tool_calls = _genai_tool_calls(attributes) or _openinference_tool_calls(attributes)
    # Tracers leave out a reply's content unless they are told to record it.
    has_reply = any(key.startswith(("gen_ai.output.messages", "llm.output_messages.")) for key in attributes)
    return ModelCallInfo(
        str(_first(attributes, _MODEL) or ""),
        str(_first(attributes, _PROVIDER) or ""),
        Usage(calls=1, **token_counts),
        tool_calls=tool_calls,
        finish_reason=finish_reason,
        tool_calls_known=has_reply or finish_reason in ("stop", "end_turn"),
    )


def _genai_tool_calls(attributes: Attributes) -> tuple[ToolCall, ...]:
    """GenAI keeps the reply's messages as JSON in one attribute."""
    tool_calls = []
    for message in _dicts(_decoded(attributes.get("gen_ai.output.messages"))):
        for part in _dicts(message.get("parts")):
            if part.get("type") == "tool_call":
                arguments = _decoded(part.get("arguments"))
                tool_calls.append(ToolCall(str(part.get("name", "")), arguments, str(part.get("id") or "")))
    return tuple(tool_calls)


def _openinference_tool_calls(attributes: Attributes) -> tuple[ToolCall, ...]:
    """OpenInference flattens the reply's messages, so the fields of one tool call are attributes with one prefix."""
    name_pattern = r"(llm\.output_messages\.\d+\.message\.tool_calls\.\d+\.tool_call\.)function\.name"
    tool_calls = []
    for key, name in attributes.items():
        match = re.fullmatch(name_pattern, key)
        if match:
            prefix = match[1]
            arguments = _decoded(attributes.get(f"{prefix}function.arguments"))
            tool_calls.append(ToolCall(str(name), arguments, str(attributes.get(f"{prefix}id", ""))))
    return tuple(tool_calls)


def _first(attributes: Attributes, names: tuple[str, ...]) -> Any:
    """Return the value of the first of these attributes that is present, or None."""
    for name in names:
        if name in attributes:
            return attributes[name]
    return None


def _pop_first(attributes: Attributes, names: tuple[str, ...]) -> Any:
    for name in names:
        if name in attributes:
            return attributes.pop(name)
    return None


def _token_count(value: Any) -> int:
    try:
        count = int(value)
    except (TypeError, ValueError):
        return 0
    return min(max(count, 0), MAX_TOKEN_COUNT)


def _dicts(value: Any) -> list[Attributes]:
    """Return the dicts in a value that ought to be a list of them."""
    if not isinstance(value, list):
        return []
    return [item for item in value if isinstance(item, dict)]


def _decoded(value: Any) -> Any:
    """Parse a list or a dict, which an attribute holds as JSON text. Any other value is returned as it is."""
    if isinstance(value, str) and value.startswith(("[", "{")):
        with suppress(msgspec.DecodeError, RecursionError):
            return to_jsonable(msgspec.json.decode(value))
    return value
