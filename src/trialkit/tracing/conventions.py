"""What the attributes of an OpenTelemetry span say, by the GenAI and the OpenInference conventions."""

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
"""Each field of Usage, with the attributes that may hold it. The first is today's GenAI name."""


def kind_of(attributes: Attributes) -> str:
    """An agent's span may carry a model's name and the total of its calls' tokens, and is no call itself."""
    if kind := attributes.get("openinference.span.kind"):
        return _OPENINFERENCE_KINDS.get(str(kind).upper(), "step")
    if operation := attributes.get("gen_ai.operation.name"):
        return "model" if operation in _MODEL_OPERATIONS else "tool" if operation == "execute_tool" else "step"
    if "gen_ai.tool.name" in attributes:
        return "tool"
    return "model" if _first(attributes, (*_MODEL, *TOKENS["input_tokens"])) is not None else "step"


def tool_name(attributes: Attributes) -> str:
    return str(_first(attributes, ("gen_ai.tool.name", "tool.name")) or "")


def content_of(attributes: Attributes) -> Attributes:
    """A span's `input`, its `output`, and the `attributes` that are left."""
    keys = [next((key for key in names if key in attributes), "") for names in (_INPUT, _OUTPUT)]
    given, got = (_decoded(attributes.get(key)) if key else None for key in keys)
    return {"input": given, "output": got, "attributes": {k: v for k, v in attributes.items() if k not in keys}}


def call_of(attributes: Attributes) -> ModelCallInfo:
    """Its cost is left unknown."""
    reasons = _first(attributes, ("gen_ai.response.finish_reasons", "llm.finish_reason")) or ""
    finish_reason = str(reasons[0] if isinstance(reasons, list) else reasons)
    tool_calls = _genai_tool_calls(attributes) or _openinference_tool_calls(attributes)
    # Tracers leave out a reply's content unless they are told to record it.
    has_reply = any(key.startswith(("gen_ai.output.messages", "llm.output_messages.")) for key in attributes)
    return ModelCallInfo(
        str(_first(attributes, _MODEL) or ""),
        str(_first(attributes, _PROVIDER) or ""),
        Usage(calls=1, **{field: _count(_first(attributes, names)) for field, names in TOKENS.items()}),
        tool_calls=tool_calls,
        finish_reason=finish_reason,
        tool_calls_known=has_reply or finish_reason in ("stop", "end_turn"),
    )


def _genai_tool_calls(attributes: Attributes) -> tuple[ToolCall, ...]:
    messages = _dicts(_decoded(attributes.get("gen_ai.output.messages")))
    return tuple(
        ToolCall(str(part.get("name", "")), _decoded(part.get("arguments")), str(part.get("id") or ""))
        for message in messages
        for part in _dicts(message.get("parts"))
        if part.get("type") == "tool_call"
    )


def _openinference_tool_calls(attributes: Attributes) -> tuple[ToolCall, ...]:
    pattern = r"(llm\.output_messages\.\d+\.message\.tool_calls\.\d+\.tool_call\.)function\.name"
    return tuple(
        ToolCall(
            str(name),
            _decoded(attributes.get(f"{found[1]}function.arguments")),
            str(attributes.get(f"{found[1]}id", "")),
        )
        for key, name in attributes.items()
        if (found := re.fullmatch(pattern, key))
    )


def _first(attributes: Attributes, names: tuple[str, ...]) -> Any:
    return next((attributes[name] for name in names if name in attributes), None)


def _count(value: Any) -> int:
    with suppress(TypeError, ValueError):
        return min(max(0, int(value)), 10**12)
    return 0


def _dicts(value: Any) -> list[Attributes]:
    return [item for item in value if isinstance(item, dict)] if isinstance(value, list) else []


def _decoded(value: Any) -> Any:
    """Attributes hold structures as JSON text."""
    if isinstance(value, str) and value.startswith(("[", "{")):
        with suppress(msgspec.DecodeError, RecursionError):
            return to_jsonable(msgspec.json.decode(value))
    return value
