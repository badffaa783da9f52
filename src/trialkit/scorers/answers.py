"""Takes a model's reasoning out of an output, for the scorers that look for a right answer."""

from typing import Any

from trialkit.values.jsonable import to_jsonable
from trialkit.values.thinking import has_think_tag, split_thinking

_REASONING_KEYS = ("reasoning", "reasoning_content", "reasoning_details", "thinking", "native")
"""Where providers, and `tk.model`, put reasoning in an assistant's message."""
_REASONING_BLOCKS = ("thinking", "redacted_thinking", "reasoning")


def answer_in(output: Any) -> Any:
    """The output as plain data, without reasoning. None if it is text that holds nothing else."""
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
        if tool_calls := data["call"].get("tool_calls"):
            return {"text": data["text"], "tool_calls": tool_calls}
        return data["text"]
    if data.get("role") == "assistant":
        data = {key: value for key, value in data.items() if key not in _REASONING_KEYS}
    return {key: _without_reasoning(value) for key, value in data.items()}


def _is_reasoning_block(item: Any) -> bool:
    """Anthropic's thinking blocks, and the reasoning items of OpenAI's Responses."""
    if not isinstance(item, dict) or item.get("type") not in _REASONING_BLOCKS:
        return False
    return bool(item.keys() & {"thinking", "data", "summary"})


def _is_model_reply(data: dict[str, Any]) -> bool:
    """Whether this is a reply of `tk.model`, as plain data."""
    return "text" in data and "message" in data and isinstance(data.get("call"), dict)


def mentions_think_tag(expected: Any) -> bool:
    """An expected value that names a tag is checking the format of the whole output."""
    if isinstance(expected, list):
        return any(map(mentions_think_tag, expected))
    if isinstance(expected, dict):
        return any(map(mentions_think_tag, expected.values()))
    return isinstance(expected, str) and has_think_tag(expected)
