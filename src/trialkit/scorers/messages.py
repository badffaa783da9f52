"""Converts the things that users pass to the tool scorers, such as a provider's messages, to a `Transcript`.

Anything unfamiliar raises ValueError. If it were skipped, a tool call inside it would go unnoticed, and
`tool_not_called` would pass.
"""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from trialkit.records.chat_messages import content_text, parse_tool_call
from trialkit.records.span_transcripts import ROLES, build_transcript
from trialkit.records.spans import Span
from trialkit.records.transcripts import Message, ToolUse, Transcript
from trialkit.scorers.reading import quote
from trialkit.values.json_data import Json
from trialkit.values.jsonable import to_jsonable, to_text

_TOOL_CALL_TYPES = ("tool_use", "server_tool_use", "mcp_tool_use", "function_call", "custom_tool_call", "mcp_call")
_TEXT_TYPES = ("text", "input_text", "output_text")
_IGNORED_TYPE = re.compile(r"(redacted_)?thinking|reasoning|refusal|document|(input_)?(image(_url)?|audio|file)")
_TOOL_RESULT_TYPE = re.compile(r"\w*tool_result|\w+_call_output")
_TOOL_RELATED_KEY = re.compile("tool|function|^parts$", re.IGNORECASE)


def read_transcript(source: Any) -> Transcript:
    """Read a transcript (stored or not), a trial, its spans, or messages. Raise ValueError for anything else."""
    source = getattr(source, "transcript", source)
    if isinstance(source, Transcript):
        return source
    if isinstance(source, list | tuple) and source and all(isinstance(span, Span) for span in source):
        return build_transcript(source)
    data = to_jsonable(getattr(source, "message", source))
    if isinstance(data, dict) and "tools_hidden" in data:  # A transcript that was stored as JSON.
        return msgspec.convert(data, Transcript)
    return Transcript(read_messages(extract_messages(data)))


def extract_messages(data: Any) -> list[Any]:
    """Return the messages in plain data: a list of them, a single one, a provider's response, or {"messages": ...}."""
    if isinstance(data, list):
        return data
    if isinstance(data, dict):
        choices = data.get("choices")
        if isinstance(choices, list) and choices and isinstance(choices[0], dict):
            return [choices[0].get("message")]
        if "role" in data or "call" in data:
            # A stored reply of `tk.model` has a "call", and holds its message under "message".
            return [data.get("message", data)]
        for key in ("messages", "output"):
            messages = data.get(key)
            if isinstance(messages, list):
                return messages
    raise ValueError(f"{quote(data)} is not a transcript, a list of messages or spans")


def read_messages(items: list[Any]) -> tuple[Message, ...]:
    """Read messages in the format of OpenAI's Chat Completions or Responses API, or of Anthropic's Messages API."""
    reader = _MessageReader()
    for number, item in enumerate(items, start=1):
        try:
            reader.read(item)
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            problem = f"it has no {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"message {number}, {quote(item)}, is not OpenAI's or Anthropic's: {problem}") from None
    return reader.finish()


class _MessageReader:
    """Reads messages in order, and attaches each tool result to the earlier call that it answers."""

    def __init__(self) -> None:
        # A message's calls stay in a list until the end, because their results arrive in later messages.
        self._messages: list[tuple[Message, list[ToolUse]]] = []
        # For each id, the list that holds the call and its index there. Real logs reuse ids, and the latest call wins.
        self._call_locations: dict[str, tuple[list[ToolUse], int]] = {}

    def read(self, item: Any) -> None:
        texts = []
        calls: list[ToolUse] = []
        for block in _iter_blocks(item):
            block_type = block["type"]
            if block_type in _TOOL_CALL_TYPES:
                call = _read_tool_call(block)
                self._call_locations[call.id] = (calls, len(calls))
                calls.append(call)
            elif _TOOL_RESULT_TYPE.fullmatch(block_type):
                self._attach_result(block)
            elif block_type in _TEXT_TYPES:
                texts.append(to_text(block["text"]))
            elif not _IGNORED_TYPE.fullmatch(block_type):
                raise ValueError(f"its part of type {quote(block_type)} is unknown")

        role = ROLES.get(item.get("role", "assistant"))
        if role and (texts or calls):
            content = "\n".join(text for text in texts if text)
            self._messages.append((Message(role, content), calls))

    def finish(self) -> tuple[Message, ...]:
        return tuple(replace(message, tool_calls=tuple(calls)) for message, calls in self._messages)

    def _attach_result(self, block: Json) -> None:
        if not self._call_locations:
            raise ValueError("it is the result of a tool, and no message before it calls one")
        call_id = to_text(block.get("tool_use_id") or block.get("call_id") or "")
        if call_id not in self._call_locations:
            return

        calls, index = self._call_locations[call_id]
        text = content_text(block.get("content", block.get("output")))
        if block.get("is_error"):
            calls[index] = replace(calls[index], error=text)
        else:
            calls[index] = replace(calls[index], result=text)


def _iter_blocks(item: Any) -> Iterator[Json]:
    """Yield a message's parts as blocks that each have a "type", as they do in Anthropic's format."""
    if not isinstance(item, dict):
        raise ValueError("it is not an object")
    if "role" not in item:
        if "type" not in item:
            raise KeyError("role")
        yield item  # An item of the Responses API is already a block.
    elif item["role"] in ("tool", "function"):
        yield {"type": "tool_result", "tool_use_id": item.get("tool_call_id"), "content": item.get("content")}
    elif item["role"] not in ROLES:
        raise ValueError(f"the role {quote(item['role'])} is unknown")
    else:
        _reject_unknown_tool_keys(item)
        yield from _iter_content_blocks(item)
        yield from _iter_tool_call_blocks(item)


def _reject_unknown_tool_keys(message: Json) -> None:
    """Raise ValueError if a key that is not read might hold tool calls, such as "toolCalls" or Gemini's "parts"."""
    for key in sorted(message.keys() - {"tool_calls", "function_call"}):
        if message[key] and _TOOL_RELATED_KEY.search(key):
            raise ValueError(f"the key {quote(key)} is unknown")


def _iter_content_blocks(message: Json) -> Iterator[Json]:
    content = message.get("content") or ""
    parts = content if isinstance(content, list) else [content]
    for part in parts:
        yield part if isinstance(part, dict) else {"type": "text", "text": part}


def _iter_tool_call_blocks(message: Json) -> Iterator[Json]:
    """Yield the tool calls that Chat Completions keeps beside a message's content."""
    calls = message.get("tool_calls") or []
    if not isinstance(calls, list) or not all(isinstance(call, dict) for call in calls):
        raise ValueError('"tool_calls" is not a list of objects with "name" and "arguments"')
    if message.get("function_call"):  # The API's older form.
        calls = [*calls, message["function_call"]]
    for call in calls:
        name_and_arguments = call.get("function") or call.get("custom") or {}
        yield call | name_and_arguments | {"type": "tool_use"}


def _read_tool_call(block: Json) -> ToolUse:
    name = block["name"]
    if not isinstance(name, str) or not name:
        raise ValueError("a tool call has no name")
    arguments = block.get("arguments", block.get("input"))
    call_id = block.get("call_id") or block.get("id")
    error = block.get("error")
    call = parse_tool_call(name, arguments, to_text(call_id) if call_id else None)
    return ToolUse(call.name, call.arguments, call.id, block.get("result"), to_text(error) if error else None)
