"""Keeps one copy in memory of each message, however many of a trial's spans hold it."""

from typing import Any

import msgspec

from trialkit.records.packed_spans import is_message_list
from trialkit.values.json_data import Json


class MessagePool:
    """The distinct messages that a trial's spans have recorded, by their JSON."""

    def __init__(self) -> None:
        self._messages: dict[bytes, Json] = {}

    def deduplicate(self, data: Any) -> Any:
        """Return equal JSON data, in which each message that was seen before is the same object as before."""
        if type(data) is dict:
            return {key: self.deduplicate(value) for key, value in data.items()}
        if is_message_list(data):
            return [self._messages.setdefault(msgspec.json.encode(message), message) for message in data]
        return data

    def clear(self) -> None:
        self._messages.clear()
