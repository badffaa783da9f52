"""What an agent gave back for one turn."""

from typing import Any, NamedTuple

from trialkit.core.transcripts import ToolUse
from trialkit.core.values import plain
from trialkit.models.wires.shapes import Json
from trialkit.scorers.messages import listed, read_messages
from trialkit.scorers.reading import shown

_TEXT_KEYS = ("content", "text", "reply", "message", "response", "answer", "output")


class Said(NamedTuple):
    text: str
    tool_calls: list[ToolUse] | None
    """None if the reply does not speak of them."""
    history: list[Json]
    """What to show the agent of this turn at the next."""


def said(reply: Any) -> Said:
    data = plain(reply if isinstance(reply, dict) else getattr(reply, "message", reply))
    if isinstance(reply, str):
        return Said(data, None, [{"role": "assistant", "content": data}])
    if isinstance(data, dict) and not data.keys() & {"role", "choices", "messages"}:
        key = next((key for key in _TEXT_KEYS if isinstance(data.get(key), str)), None)
        if key or "tool_calls" in data:
            data = data | {"role": "assistant", "content": data[key] if key else data.get("content")}
        elif isinstance(data.get("message"), dict):
            data = data["message"]
    try:
        items = _since_user(listed(data))
        messages = [message for message in read_messages(items) if message.role == "assistant"]
        if not items:
            raise ValueError("it has no message after the user's")
    except ValueError as error:
        problem = shown(data) if not isinstance(data, list | dict) else f"what cannot be read ({error})"
        raise TypeError(
            f'the agent replied with {problem}. Reply with text, a list of messages, or {{"content": text}}'
        ) from None
    text = "\n\n".join(message.content for message in messages if message.content)
    calls = [call for message in messages for call in message.tool_calls]
    several = isinstance(data, list) or "messages" in data
    told = calls or several or any("tool_calls" in item for item in items)
    # Providers refuse a history in which a tool call has no result, so a lone message is shown again as text.
    whole = several and all(call.result is not None or call.error is not None for call in calls)
    return Said(text, calls if told else None, items if whole else [{"role": "assistant", "content": text}])


def _since_user(items: list[Any]) -> list[Any]:
    """Some agents give back the whole conversation. In Anthropic's, the results of tools have the role `user` too."""
    for index in reversed(range(len(items))):
        if isinstance(item := items[index], dict) and item.get("role") == "user":
            parts = item["content"] if isinstance(item.get("content"), list) else []
            if not any(isinstance(part, dict) and part.get("type") == "tool_result" for part in parts):
                return items[index + 1 :]
    return items
