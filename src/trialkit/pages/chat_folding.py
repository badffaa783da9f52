"""Folds what each call in a trace repeats from the call before it.

An agent sends its whole conversation with every call. So that a page grows only as fast as the conversation, a message
is drawn once, under a number, and a fold lists the numbers of its messages. trace.js copies them in when it is opened.
"""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable
from typing import Any, NamedTuple

from trialkit.pages.chat import ChatMessage, read_message, read_reply, split_off_messages
from trialkit.records.spans import Span
from trialkit.values.json_data import Json


class NewMessage(NamedTuple):
    """A message that is drawn in full."""

    number: int
    message: ChatMessage
    answered_tool: str
    """For a tool's result, the tool's name."""


class Fold(NamedTuple):
    """Consecutive messages that an earlier call has already drawn."""

    numbers: list[int]

    @property
    def ranges(self) -> str:
        """The numbers in short, such as `0-0 4-57`."""
        ranges: list[list[int]] = []
        for number in self.numbers:
            if ranges and ranges[-1][1] + 1 == number:
                ranges[-1][1] = number
            else:
                ranges.append([number, number])
        return " ".join(f"{first}-{last}" for first, last in ranges)


class FoldedChat(NamedTuple):
    """A span's input and output as a chat."""

    prompt: list[NewMessage | Fold]
    reply: list[NewMessage | Fold]
    other_input: Any
    """What the input holds besides messages, or None."""
    other_output: Any


class _History:
    """The messages of one call, prompt and reply, for the next call to be compared with."""

    def __init__(self) -> None:
        self.numbers: list[int] = []
        self.positions: defaultdict[Hashable, list[int]] = defaultdict(list)
        """The indexes in `numbers` of the messages with each fingerprint."""

    def add(self, fingerprint: Hashable, number: int) -> None:
        self.positions[fingerprint].append(len(self.numbers))
        self.numbers.append(number)

    def find(self, fingerprint: Hashable, start: int) -> int | None:
        """Return the first index from `start` on that has such a message, or None."""
        positions = self.positions.get(fingerprint, [])
        index = bisect_left(positions, start)
        return positions[index] if index < len(positions) else None


class ChatFolder:
    """Takes the spans of one timeline in the order in which they are drawn."""

    def __init__(self) -> None:
        self._message_count = 0
        self._tool_names: dict[str, str] = {}
        """By the id of the tool call."""
        self._read_messages: dict[int, tuple[ChatMessage, Hashable]] = {}
        """By `id()`. Spans share their message objects, so each is read only once."""
        self._histories: dict[Hashable, _History] = {}
        """The latest call of each kind of span, and the latest of each kind that opened with a given message."""

    def fold(self, span: Span) -> FoldedChat:
        raw_prompt, other_input = split_off_messages(span.input)
        prompt = [self._read(message) for message in raw_prompt]
        if span.kind == "model" and isinstance(other_input, str):
            prompt = [_with_fingerprint(ChatMessage("user", other_input))]
            other_input = None
        if span.kind == "model":
            reply_messages, other_output = read_reply(span)
            reply = [_with_fingerprint(message) for message in reply_messages]
        else:
            raw_reply, other_output = split_off_messages(span.output)
            reply = [self._read(message) for message in raw_reply]
        if not prompt and not reply:
            return FoldedChat([], [], other_input, other_output)

        # Several agents may take turns. Each one's calls open with its own message, usually its system prompt.
        _, opening = (prompt or reply)[0]
        thread = (span.kind, opening)
        previous = self._histories.get(thread) or self._histories.get(span.kind) or _History()
        history = self._histories[thread] = self._histories[span.kind] = _History()
        folded_prompt = self._fold_against(previous, prompt, history)
        if span.kind == "model":
            folded_reply = self._fold_against(_History(), reply, history)
        else:
            # A step of an agent framework often returns the whole conversation, and not only what it added.
            folded_reply = self._fold_against(history if prompt else previous, reply, history)
        return FoldedChat(folded_prompt, folded_reply, other_input, other_output)

    def _fold_against(
        self, previous: _History, messages: list[tuple[ChatMessage, Hashable]], history: _History
    ) -> list[NewMessage | Fold]:
        """Fold the messages that `previous` has in the same order, and add all of them to `history`.

        The order matters: a user who says "yes" for a second time has written a new message.
        """
        items: list[NewMessage | Fold] = []
        start = 0
        for message, fingerprint in messages:
            position = previous.find(fingerprint, start)
            if position is None:
                items.append(self._number(message))
                continue
            start = position + 1
            if not items or not isinstance(items[-1], Fold):
                items.append(Fold([]))
            assert isinstance(items[-1], Fold)
            items[-1].numbers.append(previous.numbers[position])

        # `history` may be `previous` itself, so it changes only after the search.
        numbers = (number for item in items for number in (item.numbers if isinstance(item, Fold) else [item.number]))
        for (_, fingerprint), number in zip(messages, numbers, strict=True):
            history.add(fingerprint, number)
        return items

    def _number(self, message: ChatMessage) -> NewMessage:
        self._tool_names.update((call.id, call.name) for call in message.tool_calls if call.id)
        self._message_count += 1
        return NewMessage(self._message_count, message, self._tool_names.get(message.tool_call_id, ""))

    def _read(self, message: Json) -> tuple[ChatMessage, Hashable]:
        if id(message) not in self._read_messages:
            self._read_messages[id(message)] = _with_fingerprint(read_message(message))
        return self._read_messages[id(message)]


def _with_fingerprint(message: ChatMessage) -> tuple[ChatMessage, Hashable]:
    return message, message.fingerprint()
