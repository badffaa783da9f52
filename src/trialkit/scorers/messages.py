"""Reads a transcript from whatever holds one. What might hide a tool call is refused, never passed over."""

import re
from collections.abc import Iterator
from typing import Any

import msgspec
from msgspec.structs import replace

from trialkit.models.wires.shapes import Json, text_in, tool_call
from trialkit.records.span_transcripts import ROLES, build_transcript
from trialkit.records.spans import Span
from trialkit.records.transcripts import Message, ToolUse, Transcript
from trialkit.scorers.reading import shown
from trialkit.values.jsonable import to_jsonable, to_text

_CALLS = ("tool_use", "server_tool_use", "mcp_tool_use", "function_call", "custom_tool_call", "mcp_call")
_TEXTS = ("text", "input_text", "output_text")
_UNSPOKEN = re.compile(r"(redacted_)?thinking|reasoning|refusal|document|(input_)?(image(_url)?|audio|file)")
_RESULT = re.compile(r"\w*tool_result|\w+_call_output")
_ABOUT_TOOLS = re.compile("tool|function|^parts$", re.IGNORECASE)


def read_transcript(source: Any) -> Transcript:
    """From a transcript, stored or not; a trial or its spans; or messages. Raises ValueError for anything else."""
    source = getattr(source, "transcript", source)
    if isinstance(source, Transcript):
        return source
    if isinstance(source, list | tuple) and source and all(isinstance(span, Span) for span in source):
        return build_transcript(source)
    data = to_jsonable(getattr(source, "message", source))
    if isinstance(data, dict) and "tools_hidden" in data:
        return msgspec.convert(data, Transcript)
    return Transcript(read_messages(listed(data)))


def listed(data: Any) -> list[Any]:
    """The messages in plain data: a list of them, one, a provider's response, or an object with `messages`."""
    if isinstance(data, dict):
        if isinstance(choices := data.get("choices"), list) and choices and isinstance(choices[0], dict):
            return [choices[0].get("message")]
        if "role" in data or "call" in data:
            return [data.get("message", data)]  # A reply of `tk.model` that has been stored holds its message.
        data = next((data[key] for key in ("messages", "output") if isinstance(data.get(key), list)), data)
    if not isinstance(data, list):
        raise ValueError(f"{shown(data)} is not a transcript, a list of messages or spans")
    return data


def read_messages(items: list[Any]) -> tuple[Message, ...]:
    """Messages of OpenAI's Chat Completions or Responses, or of Anthropic's Messages."""
    read: list[tuple[Message, list[ToolUse]]] = []
    # Real logs use an id again, so a result belongs to the latest call that has it.
    latest: dict[str, tuple[list[ToolUse], int]] = {}
    for number, item in enumerate(items, 1):
        try:
            role, texts, calls = None, [], list[ToolUse]()
            for block in _blocks(item):
                role = ROLES.get(item.get("role", "assistant"))
                if (kind := block["type"]) in _CALLS:
                    calls.append(_use(block))
                    latest[calls[-1].id] = calls, len(calls) - 1
                elif _RESULT.fullmatch(kind):
                    _note_result(block, latest)
                elif kind in _TEXTS:
                    texts.append(to_text(block["text"]))
                elif not _UNSPOKEN.fullmatch(kind):
                    raise ValueError(f"its part of type {shown(kind)} is unknown")
        except (AttributeError, KeyError, TypeError, ValueError) as error:
            why = f"it has no {error}" if isinstance(error, KeyError) else error
            raise ValueError(f"message {number}, {shown(item)}, is not OpenAI's or Anthropic's: {why}") from None
        if role and (texts or calls):
            read.append((Message(role, "\n".join(filter(None, texts))), calls))
    return tuple(replace(message, tool_calls=tuple(calls)) for message, calls in read)


def _blocks(item: Any) -> Iterator[Json]:
    """A message as typed parts, which Anthropic's messages and the items of Responses already are."""
    if not isinstance(item, dict):
        raise ValueError("it is not an object")
    if "role" not in item:
        if "type" not in item:
            raise KeyError("role")
        yield item
    elif item["role"] in ("tool", "function"):
        yield {"type": "tool_result", "tool_use_id": item.get("tool_call_id"), "content": item.get("content")}
    elif item["role"] not in ROLES:
        raise ValueError(f"the role {shown(item['role'])} is unknown")
    else:
        for key in sorted(item.keys() - {"tool_calls", "function_call"}):
            if item[key] and _ABOUT_TOOLS.search(key):
                raise ValueError(f"the key {shown(key)} is unknown")
        content = item.get("content") or ""
        for part in content if isinstance(content, list) else [content]:
            yield part if isinstance(part, dict) else {"type": "text", "text": part}
        calls = item.get("tool_calls") or []
        if not (isinstance(calls, list) and all(isinstance(call, dict) for call in calls)):
            raise ValueError('"tool_calls" is not a list of objects with "name" and "arguments"')
        for call in [*calls, *filter(None, [item.get("function_call")])]:
            yield call | (call.get("function") or call.get("custom") or {}) | {"type": "tool_use"}


def _use(block: Json) -> ToolUse:
    if not (isinstance(block["name"], str) and block["name"]):
        raise ValueError("a tool call has no name")
    id, error = block.get("call_id") or block.get("id"), block.get("error")
    call = tool_call(block["name"], block.get("arguments", block.get("input")), id and to_text(id))
    return ToolUse(call.name, call.arguments, call.id, block.get("result"), to_text(error) if error else None)


def _note_result(block: Json, latest: dict[str, tuple[list[ToolUse], int]]) -> None:
    if not (found := latest.get(to_text(block.get("tool_use_id") or block.get("call_id") or ""))):
        if latest:
            return
        raise ValueError("it is the result of a tool, and no message before it calls one")
    calls, index = found
    text = text_in(block.get("content", block.get("output")))
    calls[index] = replace(calls[index], **{"error" if block.get("is_error") else "result": text})
