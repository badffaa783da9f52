"""Reads the reply of an agent that answers with server-sent events.

There is no standard for what the events hold. The streams of OpenAI and Anthropic are read exactly. In any other
stream, each event is a piece of the text unless its type says otherwise.
"""

import re
from typing import Any, NamedTuple

from trialkit.models.streams import StreamReader
from trialkit.models.wires.anthropic_messages import AnthropicMessages
from trialkit.models.wires.openai_chat import OpenAIChat
from trialkit.models.wires.openai_responses import OpenAIResponses
from trialkit.models.wires.wire_format import WireFormat
from trialkit.values.json_data import Json, try_parse_json
from trialkit.values.jsonable import to_text
from trialkit.values.text import truncate

_END_MARKER = "[DONE]"
_EVENT_END = re.compile(rb"\r\n\r\n|\n\n|\r\r")
_LINE_END = re.compile(r"\r\n|\n|\r")
_TEXT_KEYS = ("delta", "token", "chunk", "content", "text", "reply", "message", "response", "answer", "output")

# An event's type is judged by its words, so that `text-delta` and `TEXT_MESSAGE_CONTENT` are both understood.
_TEXT_WORDS = {*_TEXT_KEYS, "data", "assistant"}
_FINAL_WORDS = {"done", "end", "final", "finish", "complete", "completed", "result"}
_ERROR_WORDS = {"error", "failed"}
_TOOL_WORDS = {"tool", "function"}
_ASIDE_WORDS = {"reasoning", "thinking", "thought", "status", "step", "progress", "user", "system"}


class UnreadableStream(Exception):
    """A stream holds no whole reply. The message completes the sentence "the agent ..."."""


class Event(NamedTuple):
    """One server-sent event."""

    name: str
    text: str
    """Its `data` lines."""
    json: Any
    """The text parsed as JSON, or None."""

    @property
    def fields(self) -> Json:
        return self.json if isinstance(self.json, dict) else {}

    @property
    def type(self) -> str:
        """What kind of event this is. Servers say so in the event's name, or in a field of its JSON."""
        if self.name not in ("", "message"):
            return self.name
        return to_text(self.fields.get("type") or self.fields.get("event") or self.fields.get("role") or "message")

    def has_word(self, words: set[str]) -> bool:
        """Whether any of these is a word of the event's type."""
        return not words.isdisjoint(re.findall(r"[a-z]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", self.type).lower()))


class StreamedReply:
    """Collects a stream's events, and assembles the reply from them."""

    def __init__(self) -> None:
        self.has_end_marker = False
        """Whether `[DONE]` has arrived, after which the server need not close the connection."""
        self.ignored_types: set[str] = set()
        """The types of the events that `assemble` left out."""
        self._events: list[Event] = []
        self._buffer = bytearray()

    def feed(self, chunk: bytes) -> None:
        # The buffer has been searched already, but its last three bytes may be the start of a blank line.
        search_from = max(0, len(self._buffer) - 3)
        self._buffer += chunk
        start = 0
        for end in [match.end() for match in _EVENT_END.finditer(self._buffer, search_from)]:
            self._add_event(self._buffer[start:end])
            start = end
        del self._buffer[:start]

    def assemble(self) -> Any:
        """Return the reply, in a form that an agent could have given whole. Raises `UnreadableStream`."""
        # Servers often leave out the last blank line, but a line with no end has been cut.
        rest = self._buffer
        ends_mid_line = bool(rest) and not rest.endswith((b"\n", b"\r"))
        self._add_event(rest)
        if ends_mid_line and not self.has_end_marker:
            raise UnreadableStream("ended its stream in the middle of an event")

        for event in self._events:
            is_error = event.fields.get("error") or event.has_word(_ERROR_WORDS)
            if is_error and not event.has_word(_TOOL_WORDS):
                raise UnreadableStream(f"sent an error in its stream: {truncate(event.text, 300)}")

        wire_format = _detect_wire_format(self._events)
        if wire_format is not None:
            return self._assemble_provider_reply(wire_format)
        return self._assemble_own_reply()

    def _add_event(self, raw: bytearray) -> None:
        name = ""
        data_lines = []
        for line in _LINE_END.split(raw.decode("utf-8-sig", errors="replace")):
            field, _, value = line.partition(":")
            value = value.removeprefix(" ")  # Any further space is part of the text.
            if field == "event":
                name = value.strip()
            elif field == "data":
                data_lines.append(value)
        text = "\n".join(data_lines)
        if text.strip() == _END_MARKER:
            self.has_end_marker = True
        elif (data_lines or name) and not self.has_end_marker:
            self._events.append(Event(name, text, try_parse_json(text)))

    def _assemble_provider_reply(self, wire_format: WireFormat) -> Json:
        reader = StreamReader(wire_format)
        for event in self._events:
            reader.feed(f"data: {to_text(event.fields)}\n\n".encode())
        if self.has_end_marker:
            reader.feed(f"data: {_END_MARKER}\n\n".encode())
        reply = reader.read_reply({})

        calls = (*reply.other_tool_calls, *reply.tool_calls)
        is_complete = reply.finish_reason or (self.has_end_marker and (reply.text or calls))
        if not is_complete:
            raise UnreadableStream("ended its stream before its reply was complete")
        # A service may stream only its final text, so the lack of tool calls does not show that it made none.
        if not calls:
            return {"content": reply.text}
        tool_calls = [{"id": call.id, "name": call.name, "arguments": call.arguments} for call in calls]
        return {"content": reply.text, "tool_calls": tool_calls}

    def _assemble_own_reply(self) -> Any:
        text_events: list[Event] = []
        final_text = None
        tool_calls: list[Any] | None = None
        has_unread_tool_event = False
        for event in self._events:
            is_last = event is self._events[-1] or event.has_word(_FINAL_WORDS)
            if is_last and not text_events and not tool_calls and isinstance(event.fields.get("messages"), list):
                return event.fields  # The whole reply came in one event.
            calls = _read_tool_calls(event)
            if calls is not None:
                # A final event may list again the calls that were sent as they happened.
                earlier = tool_calls or []
                is_summary = event.has_word(_FINAL_WORDS)
                tool_calls = earlier + [call for call in calls if not (is_summary and call in earlier)]

            if event.has_word(_TOOL_WORDS):
                has_unread_tool_event |= calls is None and not event.has_word({"result", "output"})
            elif event.has_word(_ASIDE_WORDS) or not event.has_word(_TEXT_WORDS | _FINAL_WORDS):
                self.ignored_types.add(event.type)
            elif event.has_word(_FINAL_WORDS) or event.fields.get("done") is True:
                final_text = _read_final_text(event, text_events) or final_text
            elif not isinstance(event.json, dict) or _find_text(event.fields) is not None:
                text_events.append(event)

        if final_text is None and not text_events and not tool_calls:
            raise UnreadableStream(
                'sent no text in its stream. Send each piece as plain text or as {"delta": text}, '
                "or read the stream in a function and give that as the agent"
            )
        text = final_text or _join_text(text_events)
        if tool_calls is None or has_unread_tool_event:
            return {"content": text}
        return {"content": text, "tool_calls": tool_calls}


def _detect_wire_format(events: list[Event]) -> WireFormat | None:
    for event in events:
        if "choices" in event.fields:
            return OpenAIChat()
        if event.type == "message_start" and isinstance(event.fields.get("message"), dict):
            return AnthropicMessages()
        if event.type.startswith("response."):
            return OpenAIResponses()
    return None


def _read_tool_calls(event: Event) -> list[Any] | None:
    """Return the tool calls that an event reports, or None if it says nothing about them."""
    listed = event.fields.get("tool_calls")
    if isinstance(listed, list):
        return listed
    fields = event.fields
    if event.has_word(_TOOL_WORDS) and not event.has_word({"result", "output"}) and isinstance(fields.get("name"), str):
        for key in ("arguments", "args", "input"):
            if key in fields:
                return [
                    {name: fields[name] for name in ("id", "name", "result") if name in fields}
                    | {"arguments": fields[key]}
                ]
    return None


def _read_final_text(event: Event, earlier: list[Event]) -> str | None:
    """Return the whole reply, if a closing event has text. That text may be the whole reply, or only its last piece."""
    text = _find_text(event.fields)
    if not isinstance(event.json, dict) and event.has_word({"final", "result"}):
        text = _join_text([event])
    if not text:
        return None
    streamed = _join_text(earlier)
    # Nothing that the user would have seen is dropped, since a scorer may be looking for a leak.
    return text if streamed.strip() in text else streamed + text


def _find_text(fields: Json) -> str | None:
    """Return the text in an event's JSON, as in `{"token": text}` or `{"delta": {"content": text}}`."""
    for key in _TEXT_KEYS:
        value = fields.get(key)
        if isinstance(value, dict):
            value = _find_text(value)
        if isinstance(value, str):
            return value
    return None


def _join_text(events: list[Event]) -> str:
    # One piece of plain text may happen to be in quotes, so pieces are JSON strings only if they all are.
    are_all_json = all(isinstance(event.json, str | dict) for event in events)
    pieces = []
    for event in events:
        if isinstance(event.json, dict):
            pieces.append(_find_text(event.fields) or "")
        else:
            pieces.append(event.json if are_all_json else event.text)
    return "".join(pieces)
