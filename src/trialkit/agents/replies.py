"""Normalise an agent's reply to one turn, which may be text, a message, a list of messages or an API response."""

from typing import Any, NamedTuple

from trialkit.records.transcripts import ToolUse
from trialkit.scorers.messages import extract_messages, read_messages
from trialkit.scorers.reading import quote
from trialkit.values.json_data import Json
from trialkit.values.jsonable import to_jsonable

_STANDARD_KEYS = {"role", "choices", "messages"}
_TEXT_KEYS = ("content", "text", "reply", "message", "response", "answer", "output")


class AgentReply(NamedTuple):
    """An agent's reply to one turn."""

    text: str
    tool_calls: list[ToolUse] | None
    """None if the reply does not say whether tools were called. An empty list means that none were."""
    history: list[Json]
    """The messages that represent this reply when the agent is sent the conversation again."""


def parse_reply(reply: Any) -> AgentReply:
    """Normalise a reply, or raise TypeError if its form is not recognised."""
    if isinstance(reply, str):
        text = to_jsonable(reply)
        return AgentReply(text, None, [_assistant_message(text)])

    if not isinstance(reply, dict):
        reply = getattr(reply, "message", reply)  # The result of `tk.model(...).chat` has its message here.
    data = _to_standard_form(to_jsonable(reply))
    try:
        raw_messages = _after_last_user_message(extract_messages(data))
        messages = [message for message in read_messages(raw_messages) if message.role == "assistant"]
        if not raw_messages:
            raise ValueError("it has no message after the user's")
    except ValueError as error:
        description = f"data that cannot be read ({error})" if isinstance(data, list | dict) else quote(data)
        raise TypeError(
            f'the agent replied with {description}. Reply with text, a list of messages, or {{"content": text}}'
        ) from None

    text = "\n\n".join(message.content for message in messages if message.content)
    tool_calls: list[ToolUse] = []
    for message in messages:
        tool_calls += message.tool_calls

    is_message_list = isinstance(data, list) or "messages" in data
    # Providers reject a history in which a tool call has no result. In that case, and for a single message, the agent
    # is later shown only the text.
    all_calls_answered = all(call.result is not None or call.error is not None for call in tool_calls)
    history = raw_messages if is_message_list and all_calls_answered else [_assistant_message(text)]
    if tool_calls or is_message_list or any("tool_calls" in message for message in raw_messages):
        return AgentReply(text, tool_calls, history)
    return AgentReply(text, None, history)


def _assistant_message(content: Any) -> Json:
    return {"role": "assistant", "content": content}


def _to_standard_form(data: Any) -> Any:
    """Turn an ad hoc dict, such as `{"answer": "..."}`, into an assistant message. Other data is returned as it is."""
    if not isinstance(data, dict) or not _STANDARD_KEYS.isdisjoint(data):
        return data
    for key in _TEXT_KEYS:
        if isinstance(data.get(key), str):
            return data | _assistant_message(data[key])
    if "tool_calls" in data:
        return data | _assistant_message(data.get("content"))
    if isinstance(data.get("message"), dict):
        return data["message"]
    return data


def _after_last_user_message(messages: list[Any]) -> list[Any]:
    """Return this turn's messages. Some agents reply with the whole conversation."""
    for index in reversed(range(len(messages))):
        if _is_from_user(messages[index]):
            return messages[index + 1 :]
    return messages


def _is_from_user(message: Any) -> bool:
    if not isinstance(message, dict) or message.get("role") != "user":
        return False
    # In Anthropic's format, tool results have the role "user" too.
    content = message.get("content")
    if not isinstance(content, list):
        return True
    return not any(isinstance(part, dict) and part.get("type") == "tool_result" for part in content)
