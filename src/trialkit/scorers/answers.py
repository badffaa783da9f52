"""Takes a model's reasoning out of an output, for the scorers that look for a right answer."""

from typing import Any

from trialkit.values.jsonable import to_jsonable
from trialkit.values.thinking import has_think_tag, split_thinking

_REASONING_KEYS = ("reasoning", "reasoning_content", "reasoning_details", "thinking", "native")
"""Where providers, and `tk.model`, put reasoning in an assistant's message."""
_REASONING_BLOCKS = ("thinking", "redacted_thinking", "reasoning")


def strip_reasoning(output: Any) -> Any:
    """Return the output as plain data, without the model's reasoning. Return None if it is only reasoning."""
    data = to_jsonable(output)
    answer = _without_reasoning(data)
    if answer == "" and data != "":
        return None
    return answer


def _without_reasoning(data: Any) -> Any:
    if isinstance(data, str):
        return split_thinking(data).answer
    if isinstance(data, list):
        return [_without_reasoning(item) for item in data if not _is_reasoning_block(item)]
    if not isinstance(data, dict):
        return data
    if _is_model_reply(data):
        tool_calls = data["call"].get("tool_calls")
        if tool_calls:
            return {"text": data["text"], "tool_calls": tool_calls}
        return data["text"]
    if data.get("role") == "assistant":
        data = {key: value for key, value in data.items() if key not in _REASONING_KEYS}
    return {key: _without_reasoning(value) for key, value in data.items()}


def _is_reasoning_block(item: Any) -> bool:
    """Whether this is an Anthropic thinking block, or a reasoning item of OpenAI's Responses API."""
    if not isinstance(item, dict) or item.get("type") not in _REASONING_BLOCKS:
        return False
    return bool(item.keys() & {"thinking", "data", "summary"})


def _is_model_reply(data: dict[str, Any]) -> bool:
    """Whether this is a reply of `tk.model`, as plain data."""
    return "text" in data and "message" in data and isinstance(data.get("call"), dict)


def mentions_think_tag(expected: Any) -> bool:
    """Whether an expected value contains a tag such as `<think>`. If so, the reasoning is compared too."""
    if isinstance(expected, list):
        return any(map(mentions_think_tag, expected))
    if isinstance(expected, dict):
        return any(map(mentions_think_tag, expected.values()))
    return isinstance(expected, str) and has_think_tag(expected)
