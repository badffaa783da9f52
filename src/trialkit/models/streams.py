"""Read a provider's reply, streamed or whole, without raising if it is malformed."""

from contextlib import suppress

from msgspec.structs import replace

from trialkit.models.wires.wire_format import ParsedReply, WireFormat
from trialkit.values.json_data import WRONG_SHAPE_ERRORS, Json


def read_whole_reply(wire: WireFormat, body: object) -> ParsedReply:
    """Read a parsed response body. If it is not in the wire format, the result has no finish reason."""
    try:
        if isinstance(body, list) and wire.streams_json_array:
            body = wire.merge_events(body)
        if not isinstance(body, dict):
            return ParsedReply()
        return wire.read_reply(body)
    except WRONG_SHAPE_ERRORS:
        return ParsedReply()


class StreamReader:
    """Collects the events of a streamed reply while its bytes pass through to the app."""

    def __init__(self, wire: WireFormat, hide_usage: bool = False) -> None:
        """`hide_usage` holds back the event with the token counts. An app that did not ask for it may crash on it."""
        self._wire = wire
        self._hide_usage = hide_usage
        self._decoder = wire.new_stream_decoder()
        self._events: list[Json] = []
        self.raw = bytearray()
        """Every byte received so far."""
        self.has_token = False
        """Whether any generated output has arrived."""
        self.ended = False
        """Whether the last event has arrived."""

    def feed(self, chunk: bytes) -> bytes:
        """Take the next chunk, and return the whole events to pass on to the app. An empty chunk ends the stream."""
        self.raw += chunk
        to_pass_on = []
        for event in self._decoder.decode(chunk):
            if event.ends_stream:
                self.ended = True
            if event.data is not None:
                self._add_event(event.data)
                if self._hide_usage and self._wire.is_usage_event(event.data):
                    continue
            to_pass_on.append(event.raw)
        return b"".join(to_pass_on)

    def _add_event(self, event: Json) -> None:
        self._events.append(event)
        if not self.has_token:
            with suppress(*WRONG_SHAPE_ERRORS):
                self.has_token = self._wire.has_token(event)
        if self._wire.is_last_event(event):
            self.ended = True

    def read_reply(self, request_body: Json) -> ParsedReply:
        """Return the reply so far. It has no finish reason if it is incomplete or malformed."""
        try:
            body = self._wire.merge_events(self._events)
            reply = self._wire.read_reply(body)
            if self.ended or self._wire.has_every_choice(request_body, body):
                return reply
            return replace(reply, finish_reason="")
        except WRONG_SHAPE_ERRORS:
            return ParsedReply()
