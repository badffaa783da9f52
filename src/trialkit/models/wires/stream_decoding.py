"""Split the bytes of a streamed reply into events."""

import re
from typing import NamedTuple, Protocol

from trialkit.values.json_data import Json, try_parse_json

_BLANK_LINE = re.compile(rb"\n\r?\n")


class StreamEvent(NamedTuple):
    """One whole event of a stream."""

    raw: bytes
    """The event as it arrived, with its framing. This is what the app receives."""
    data: Json | None = None
    """None if the event carries no JSON object, as with a comment that keeps the connection open."""
    ends_stream: bool = False
    """Whether it is an end marker that has no data, such as `[DONE]`."""


class StreamDecoder(Protocol):
    """Splits one stream. A format with its own framing, such as a binary one, has its own decoder."""

    def decode(self, chunk: bytes) -> list[StreamEvent]:
        """Return the events that this chunk completes. An empty chunk ends the stream, and flushes what is left."""


class ServerSentEventDecoder:
    """Splits a stream of server-sent events, in which a blank line ends each event."""

    def __init__(self) -> None:
        self._buffer = bytearray()

    def decode(self, chunk: bytes) -> list[StreamEvent]:
        # The buffer has been searched already, but its last two bytes may be the start of a blank line.
        search_from = max(0, len(self._buffer) - 2)
        self._buffer += chunk
        if chunk:
            ends = [match.end() for match in _BLANK_LINE.finditer(self._buffer, search_from)]
        else:
            ends = [len(self._buffer)]

        events = []
        start = 0
        for end in ends:
            events.append(_parse_event(bytes(self._buffer[start:end])))
            start = end
        del self._buffer[:start]
        return events


def _parse_event(raw: bytes) -> StreamEvent:
    data_lines = [line.removeprefix(b"data:") for line in raw.splitlines() if line.startswith(b"data:")]
    text = b"\n".join(data_lines).strip()
    if not text:
        return StreamEvent(raw)
    if text == b"[DONE]":
        return StreamEvent(raw, ends_stream=True)
    data = try_parse_json(text)
    if not isinstance(data, dict):
        return StreamEvent(raw)
    return StreamEvent(raw, data)
