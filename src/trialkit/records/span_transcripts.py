"""The transcript that spans amount to.

A span of kind `message` is a turn: its name is the role and its output the text, and an assistant's turn has all the
tool calls inside it. With no such spans, the model calls are the conversation.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from trialkit.records.spans import Span, is_embedding
from trialkit.records.transcripts import Message, Role, ToolUse, Transcript
from trialkit.values.jsonable import copy_jsonable, to_text

ROLES: dict[str, Role] = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
_CALL_IDS = ("gen_ai.tool.call.id", "tool_call_id")
_MOST_AWAITED = 200
"""How many of a tool's latest requests a span or a result is looked for among."""


def build_transcript(spans: Iterable[Span]) -> Transcript:
    placed = _placed(spans)
    told = {_role(span) for span, place in placed if place.turn is span}
    builder = _Builder(told)
    observed: set[int] = set()
    for span, place in placed:
        if place.turn is span:
            builder.turn(span)
            if "tool_calls" in span.attributes:
                observed.add(place.conversation)
        elif span.kind == "model" and span.call and not is_embedding(span):
            builder.model(span, place)
            observed.add(place.conversation)
        # A tool span directly around one like it is a second tracer's view of the same call.
        elif span.kind == "tool" and not (place.tool and _same(_use(place.tool), _use(span))):
            builder.tool(span, place)
            observed.add(place.conversation)
    endings = [span.attributes.get("ended", "") for span, place in placed if span.id == place.conversation]
    hidden = builder.unread or any(place.turn and place.conversation not in observed for _, place in placed)
    why_hidden = _why_hidden([span for span, _ in placed])
    messages = tuple(map(builder.finished, builder.drafts))
    return Transcript(messages, endings[-1] if endings else "", hidden or bool(why_hidden), why_hidden)


def _why_hidden(spans: list[Span]) -> str:
    """Name a model call whose tool calls were not seen, if there is one."""
    lists_tools = any(span.kind == "message" and "tool_calls" in span.attributes for span in spans)
    traces_tools = lists_tools or any(span.kind == "tool" for span in spans)
    for span in spans:
        if not (span.call and span.call.usage.calls) or span.call.tool_calls_known:
            continue
        if span.call.unread:
            return (
                f"trialkit cannot read the model call to {span.attributes.get('url') or span.call.model}. "
                'Use tk.model, or put the call inside tk.span(name, kind="model", tool_calls=[...])'
            )
        if not (traces_tools or is_embedding(span)):
            return (
                f'the model call "{span.name}" may have called tools that were not seen. '
                'Trace tools with tk.span(name, kind="tool"), or give its span tool_calls=[...]'
            )
    return ""


class _Place(NamedTuple):
    conversation: int = 0
    turn: Span | None = None
    tool: Span | None = None


def _placed(spans: Iterable[Span]) -> list[tuple[Span, _Place]]:
    """Each span with what it is inside. Conversations that were held at once come one after the other."""
    placed: list[tuple[Span, _Place]] = []
    within: dict[int | None, _Place] = {}
    for span in sorted(spans, key=lambda span: span.id):
        place = within.get(span.parent, _Place())
        if span.kind == "conversation" and not place.conversation:
            place = place._replace(conversation=span.id)
        elif span.kind == "message" and not place.turn:
            place = place._replace(turn=span)
        placed.append((span, place))
        within[span.id] = place._replace(tool=span) if span.kind == "tool" else place
    return sorted(placed, key=lambda each: each[1].conversation or each[0].id)


@dataclass
class _Draft:
    role: Role
    content: str = ""
    calls: list[int] = field(default_factory=list)
    reported: list[ToolUse] = field(default_factory=list)
    """The calls that the agent itself listed in its reply."""


class _Builder:
    def __init__(self, told: set[Role]) -> None:
        self.drafts: list[_Draft] = []
        self.unread = False
        """A span of the user's own lists calls in a form that is not ours."""
        self._told = told
        self._turns: dict[int, _Draft] = {}
        self._calls: list[ToolUse] = []
        self._awaited: dict[str, list[int]] = {}
        """By tool, the calls that a model asked for and that nothing has answered."""
        self._by_id: dict[str, int] = {}
        self._sent: list[dict[str, Any]] | None = None

    def turn(self, span: Span) -> None:
        said = next((to_text(text) for text in (span.output, span.input) if text is not None), "")
        draft = self._turns[span.id] = _Draft(_role(span), said)
        self.drafts.append(draft)
        try:
            draft.reported = msgspec.convert(copy_jsonable(span.attributes.get("tool_calls") or []), list[ToolUse])
        except msgspec.ValidationError:
            self.unread = True

    def model(self, span: Span, place: _Place) -> None:
        assert span.call
        sent = _messages(span.input)
        # An agent sends its history each time, whole or trimmed. Only what follows its own last message is new.
        new = next((index + 1 for index in reversed(range(len(sent))) if sent[index]["role"] == "assistant"), 0)
        for message in sent[new:]:
            if message["role"] == "tool":
                self._answered(message)
        spoken = None if place.turn or place.tool or "assistant" in self._told else self._spoken(span, sent, new)
        tool_calls = (*span.call.other_tool_calls, *span.call.tool_calls)
        holder = spoken or (self._holder(place) if tool_calls else _Draft("assistant"))
        for call in tool_calls:
            self._awaited.setdefault(call.name, []).append(len(self._calls))
            del self._awaited[call.name][:-_MOST_AWAITED]
            self._by_id[call.id] = len(self._calls)
            self._add(holder, ToolUse(call.name, copy_jsonable(call.arguments), call.id))

    def _spoken(self, span: Span, sent: list[dict[str, Any]], new: int) -> _Draft | None:
        """Add a call's new messages and its reply. Tool calls in a prompt are examples or history, and are left out."""
        for message in sent if self._sent is None else [] if sent == self._sent else sent[new:]:
            if (role := ROLES.get(message["role"])) and role not in self._told and (text := _text(message)):
                self.drafts.append(_Draft(role, text))
        self._sent = sent
        if span.error and not span.output:
            return None
        text = span.output if isinstance(span.output, str) else "".join(map(_text, _messages(span.output)))
        self.drafts.append(_Draft("assistant", text))
        return self.drafts[-1]

    def tool(self, span: Span, place: _Place) -> None:
        ran, awaited = _use(span), self._awaited.get(span.name, [])
        if (index := _match(ran, awaited, self._calls)) is None:
            self._add(self._holder(place), ran)
        else:
            awaited.remove(index)
            self._calls[index] = replace(self._calls[index], result=ran.result, error=ran.error)

    def _answered(self, message: dict[str, Any]) -> None:
        if (id := message.get("tool_call_id")) and (index := self._by_id.pop(to_text(id), None)) is not None:
            call = self._calls[index]
            if index in self._awaited[call.name]:
                self._awaited[call.name].remove(index)
            if call.result is None:
                self._calls[index] = replace(call, result=_text(message))

    def _holder(self, place: _Place) -> _Draft:
        if place.turn:
            return self._turns[place.turn.id]
        self.drafts.append(_Draft("assistant"))
        return self.drafts[-1]

    def _add(self, draft: _Draft, call: ToolUse) -> None:
        draft.calls.append(len(self._calls))
        self._calls.append(call)

    def finished(self, draft: _Draft) -> Message:
        traced = [self._calls[index] for index in draft.calls]
        return Message(draft.role, draft.content, tuple(_merged(traced, draft.reported)))


def _merged(traced: list[ToolUse], reported: list[ToolUse]) -> Iterator[ToolUse]:
    """The calls of both lists, once each, and in an order that keeps to both."""
    free, done = list(range(len(traced))), 0
    for call in reported:
        if (index := _match(call, free, traced)) is None:
            yield call
            continue
        free.remove(index)
        if traced[index].result is None:
            traced[index] = replace(traced[index], result=call.result)
        yield from traced[done : index + 1]
        done = max(done, index + 1)
    yield from traced[done:]


def _match(call: ToolUse, candidates: list[int], calls: list[ToolUse]) -> int | None:
    alike = [index for index in candidates if _same(calls[index], call)]
    return min(alike, key=lambda i: (calls[i].arguments != call.arguments, calls[i].id != call.id), default=None)


def _same(a: ToolUse, b: ToolUse) -> bool:
    return a.name == b.name and (bool(a.id and a.id == b.id) or _agree(a.arguments, b.arguments))


def _agree(a: Any, b: Any) -> bool:
    """A function may take more arguments than the model gave, or converted ones. None that both have differs."""
    if isinstance(a, dict) and isinstance(b, dict):
        return all(_agree(a[key], b[key]) for key in a.keys() & b.keys())
    if isinstance(a, list) and isinstance(b, list):
        return len(a) == len(b) and all(map(_agree, a, b))
    if a is None or b is None or isinstance(a, dict) != isinstance(b, dict):
        return True
    return bool(a == b) or to_text(a).strip().casefold() == to_text(b).strip().casefold()


def _use(span: Span) -> ToolUse:
    id = next((to_text(span.attributes[key]) for key in _CALL_IDS if key in span.attributes), "")
    return ToolUse(span.name, copy_jsonable(span.input), id, copy_jsonable(span.output), span.error)


def _role(span: Span) -> Role:
    return ROLES.get(span.name, "assistant")


def _messages(data: Any) -> list[dict[str, Any]]:
    """OpenInference notes a whole request or response."""
    if isinstance(data, dict):
        data = data.get("messages") or data.get("choices") or [data]
    each = [item.get("message", item) for item in data if isinstance(item, dict)] if isinstance(data, list) else []
    return [item for item in each if isinstance(item, dict) and isinstance(item.get("role"), str)]


def _text(message: dict[str, Any]) -> str:
    content = message.get("content") or message.get("parts") or ""
    if not isinstance(content, list):
        return to_text(content)
    texts = [part for part in content if isinstance(part, dict) and part.get("type") == "text"]
    return "\n".join(to_text(part.get("text", part.get("content", ""))) for part in texts)
