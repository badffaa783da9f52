"""A reply that arrives as server-sent events."""

import re
from contextlib import suppress

from trialkit.models.wires.shapes import Json, Wire, loads

MALFORMED = (AttributeError, LookupError, TypeError, ValueError)
"""What reading JSON of the wrong shape raises."""

_END_OF_EVENT = re.compile(rb"\n\r?\n")


class Events:
    """Takes a stream's pieces, and gives them back in whole events."""

    def __init__(self, wire: Wire, hide_usage: bool = False) -> None:
        """`hide_usage` holds back the event with no choices, which the app did not ask for and may not survive."""
        self._wire = wire
        self._hide_usage = hide_usage
        self._rest = bytearray()
        self.seen: list[Json] = []
        self.raw = bytearray()
        self.has_token = False
        self.ended = False

    def feed(self, piece: bytes) -> bytes:
        """An empty piece ends the stream."""
        self.raw += piece
        searched, start, passed = max(0, len(self._rest) - 2), 0, []
        self._rest += piece
        ends = [found.end() for found in _END_OF_EVENT.finditer(self._rest, searched)] if piece else [len(self._rest)]
        for end in ends:
            if self._note(event := bytes(self._rest[start:end])):
                passed.append(event)
            start = end
        del self._rest[:start]
        return b"".join(passed)

    def _note(self, event: bytes) -> bool:
        data = b"\n".join(line[5:] for line in event.splitlines() if line.startswith(b"data:")).strip()
        if data == b"[DONE]":
            self.ended = True
        elif data and isinstance(parsed := loads(data), dict):
            self.seen.append(parsed)
            with suppress(*MALFORMED):
                self.has_token = self.has_token or self._wire.has_token(parsed)
            self.ended = self.ended or self._wire.is_last(parsed)
            return not (self._hide_usage and parsed.get("usage") and not (parsed.get("choices") or parsed.get("error")))
        return True
