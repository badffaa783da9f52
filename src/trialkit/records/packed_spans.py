"""The form in which a long trace is stored or sent, with each message written once.

An agent sends its whole conversation with every call, so its spans repeat the same messages many times. Here a
"message" is any JSON object in a list of objects, which also covers the definitions of tools.

Packing moves the messages to one table, and describes each list by the parts that it copies from earlier lists.
Unpacking gives equal spans whose lists share their message objects, so it takes little time or memory.
"""

from collections.abc import Sequence
from typing import Annotated, Any

import msgspec
from msgspec.structs import replace

from trialkit.records.spans import Span
from trialkit.values.json_data import Json
from trialkit.values.record import Record

MIN_SAVED_BYTES = 16_000
"""Spans are packed only if their repeated messages take at least this much JSON."""

_DATA_FIELDS = ("input", "output", "attributes")

# A constraint on this `int` would crash msgspec 0.23, so `_join_pieces` checks its sign.
Piece = int | tuple[int, int, int]
"""Part of a list: the index of one message in the table, or a slice of an earlier list as `(list, start, stop)`.

Lists are numbered from 0, in the order in which they appear in the packed spans.
"""


class PackedList(Record):
    """A list of messages that was taken out of a span."""

    path: tuple[str, ...]
    """The span's field, and then the keys that lead to the list. The packed span has None there."""
    length: Annotated[int, msgspec.Meta(ge=0)]
    pieces: tuple[Piece, ...]


class PackedSpan(Record):
    """A span without its lists of messages, and how to put them back."""

    span: Span
    lists: tuple[PackedList, ...] = ()


class PackedSpans(Record):
    """All of a trial's spans."""

    messages: list[Json]
    spans: tuple[PackedSpan, ...]

    @property
    def message_uses(self) -> int:
        """The total length of the lists, which decides how much memory unpacking takes."""
        return sum(packed_list.length for span in self.spans for packed_list in span.lists)


class MissingMessage(ValueError):
    """Packed spans are damaged, so that a list of messages cannot be rebuilt."""


def is_message_list(value: Any) -> bool:
    """Whether JSON data is a list of one or more objects."""
    return type(value) is list and set(map(type, value)) == {dict}


def pack_spans(spans: Sequence[Span]) -> PackedSpans | None:
    """Return the packed form of the spans, or None if they repeat too little for it to matter."""
    if len(spans) < 2:
        return None
    packer = _Packer()
    packed = tuple(packer.pack(span) for span in spans)
    if packer.saved_bytes < MIN_SAVED_BYTES:
        return None
    return PackedSpans(packer.messages, packed)


class _Packer:
    """Packs one trial's spans, in order."""

    def __init__(self) -> None:
        self.messages: list[Json] = []
        self.saved_bytes = 0
        self._sizes: list[int] = []
        self._indexes_by_json: dict[bytes, int] = {}
        self._indexes_by_object_id: dict[int, int] = {}
        """Spans usually share their message objects, and this saves encoding each one again."""
        self._lists: list[list[int]] = []
        """The lists so far, as indexes into `messages`."""
        self._latest_uses: dict[int, tuple[int, int]] = {}
        """For each message, the latest list that has it, and its first position there."""

    def pack(self, span: Span) -> PackedSpan:
        lists: list[PackedList] = []
        fields = {name: self._take_lists(getattr(span, name), (name,), lists) for name in _DATA_FIELDS}
        return PackedSpan(replace(span, **fields), tuple(lists))

    def _take_lists(self, value: Any, path: tuple[str, ...], lists: list[PackedList]) -> Any:
        """Return a copy of `value` with None in place of each list of messages, and add those to `lists`."""
        if type(value) is dict:
            return {key: self._take_lists(item, (*path, key), lists) for key, item in value.items()}
        if not is_message_list(value):
            return value

        indexes = [self._add_message(message) for message in value]
        lists.append(PackedList(path, len(indexes), self._split_into_pieces(indexes)))
        for position in reversed(range(len(indexes))):
            self._latest_uses[indexes[position]] = (len(self._lists), position)
        self._lists.append(indexes)
        return None

    def _add_message(self, message: Json) -> int:
        """Return the message's index in the table, and add it if it is new."""
        index = self._indexes_by_object_id.get(id(message))
        if index is None:
            encoded = msgspec.json.encode(message)
            index = self._indexes_by_json.setdefault(encoded, len(self.messages))
            self._indexes_by_object_id[id(message)] = index
            if index == len(self.messages):
                self.messages.append(message)
                self._sizes.append(len(encoded))
                return index
        self.saved_bytes += self._sizes[index]
        return index

    def _split_into_pieces(self, indexes: list[int]) -> tuple[Piece, ...]:
        pieces: list[Piece] = []
        position = 0
        while position < len(indexes):
            list_number, start, length = self._find_earlier_slice(indexes, position)
            if length > 1:
                pieces.append((list_number, start, start + length))
                position += length
            else:
                pieces.append(indexes[position])
                position += 1
        return tuple(pieces)

    def _find_earlier_slice(self, indexes: list[int], position: int) -> tuple[int, int, int]:
        """Return the list, start and length of a slice that matches `indexes` from `position`. The length may be 0."""
        if indexes[position] not in self._latest_uses:
            return 0, 0, 0
        list_number, start = self._latest_uses[indexes[position]]
        earlier = self._lists[list_number]
        longest = min(len(earlier) - start, len(indexes) - position)
        length = 0
        while length < longest and earlier[start + length] == indexes[position + length]:
            length += 1
        return list_number, start, length


def unpack_spans(packed: PackedSpans) -> tuple[Span, ...]:
    """Return the spans that were packed. Raises `MissingMessage` unless every list can be rebuilt in full."""
    spans = []
    lists: list[list[Json]] = []
    for packed_span in packed.spans:
        span = packed_span.span
        fields = {name: getattr(span, name) for name in _DATA_FIELDS}
        for packed_list in packed_span.lists:
            try:
                messages = _join_pieces(packed_list, packed.messages, lists)
                fields = _put_at(fields, packed_list.path, messages)
            except (LookupError, TypeError):
                raise MissingMessage(f"a message of span {span.id} is missing") from None
            lists.append(messages)
        spans.append(replace(span, **fields))
    return tuple(spans)


def _join_pieces(packed_list: PackedList, table: list[Json], earlier_lists: list[list[Json]]) -> list[Json]:
    """Raises IndexError if the pieces do not add up to the list's length."""
    messages = []
    for piece in packed_list.pieces:
        if isinstance(piece, int):
            if piece < 0:
                raise IndexError
            messages.append(table[piece])
        else:
            list_number, start, stop = piece
            messages.extend(earlier_lists[list_number][start:stop])
        if len(messages) > packed_list.length:
            break
    if len(messages) != packed_list.length:
        raise IndexError
    return messages


def _put_at(data: Json, path: tuple[str, ...], messages: list[Json]) -> Json:
    """Return a copy of `data` with the messages at `path`. Raises LookupError or TypeError if there is no such path."""
    key = path[0]
    inner = data[key]
    return data | {key: _put_at(inner, path[1:], messages) if len(path) > 1 else messages}
