"""Build a trial's transcript from its spans.

A span of kind `message` is a turn: its name is the role, its output is the text, and the tool calls inside it belong to
it. Where there are no such spans, the messages are taken from the prompts and replies of the model calls.
"""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import msgspec
from msgspec.structs import replace

from trialkit.records.spans import UNATTRIBUTED_CALL, UNATTRIBUTED_CALL_ADVICE, Span, ToolCall, is_embedding
from trialkit.records.tool_use_matching import find_same_call, is_same_call, merge_calls
from trialkit.records.transcripts import Ending, Message, Role, ToolUse, Transcript
from trialkit.values.json_data import Json
from trialkit.values.jsonable import copy_jsonable, to_text

ROLES: dict[str, Role] = {"system": "system", "developer": "system", "user": "user", "assistant": "assistant"}
"""The role in a transcript for each role that providers use."""

_CALL_ID_ATTRIBUTES = ("gen_ai.tool.call.id", "tool_call_id")
_MAX_PENDING_CALLS = 200
"""How many unanswered calls of one tool are remembered. The limit keeps matching from taking quadratic time."""


class _Ancestors(NamedTuple):
    """The spans that enclose a span. A conversation or a turn counts as enclosing itself."""

    conversation_id: int = 0
    """The id of the outermost `conversation` span, or 0 if there is none."""
    turn: Span | None = None
    """The outermost `message` span."""
    tool: Span | None = None
    """The innermost `tool` span."""


def build_transcript(spans: Iterable[Span]) -> Transcript:
    """Return the conversation that a trial's spans describe."""
    ordered = _with_ancestors(spans)
    builder = _TranscriptBuilder(turn_roles={_role_of(span) for span, ancestors in ordered if ancestors.turn is span})
    ended: Ending = ""
    with_turns: set[int] = set()  # The ids of the conversations that have turns.
    with_visible_tools: set[int] = set()  # The ids of those in which a tool call would have been seen.

    for span, ancestors in ordered:
        if span.id == ancestors.conversation_id:
            ended = span.attributes.get("ended", "")
        if ancestors.turn is span:
            builder.add_turn(span)
            with_turns.add(ancestors.conversation_id)
            if "tool_calls" in span.attributes:
                with_visible_tools.add(ancestors.conversation_id)
        elif span.kind == "model" and span.call and not is_embedding(span):
            builder.add_model_call(span, ancestors)
            with_visible_tools.add(ancestors.conversation_id)
        elif span.kind == "tool" and not _is_duplicate_tool_span(span, ancestors):
            builder.add_tool_span(span, ancestors)
            with_visible_tools.add(ancestors.conversation_id)

    why_hidden = _explain_hidden_tools([span for span, _ in ordered])
    untraced_conversations = with_turns - with_visible_tools
    tools_hidden = bool(why_hidden or untraced_conversations or builder.has_unreadable_calls)
    return Transcript(messages=builder.messages(), ended=ended, tools_hidden=tools_hidden, why_hidden=why_hidden)


def _with_ancestors(spans: Iterable[Span]) -> list[tuple[Span, _Ancestors]]:
    """Pair each span with its ancestors, in order of starting, but with each conversation's spans kept together."""
    pairs = []
    ancestors_by_parent: dict[int | None, _Ancestors] = {}
    for span in sorted(spans, key=lambda span: span.id):
        ancestors = ancestors_by_parent.get(span.parent, _Ancestors())
        if span.kind == "conversation" and not ancestors.conversation_id:
            ancestors = ancestors._replace(conversation_id=span.id)
        elif span.kind == "message" and not ancestors.turn:
            ancestors = ancestors._replace(turn=span)
        pairs.append((span, ancestors))

        if span.kind == "tool":
            ancestors = ancestors._replace(tool=span)
        ancestors_by_parent[span.id] = ancestors

    def position(pair: tuple[Span, _Ancestors]) -> int:
        span, ancestors = pair
        return ancestors.conversation_id or span.id

    return sorted(pairs, key=position)


def _is_duplicate_tool_span(span: Span, ancestors: _Ancestors) -> bool:
    """A tool span directly inside a matching one is the same call, recorded by a second tracer."""
    return ancestors.tool is not None and is_same_call(_tool_use_of(ancestors.tool), _tool_use_of(span))


def _explain_hidden_tools(spans: list[Span]) -> str:
    """Name a model call whose tool calls were not seen, and say how to fix that. Returns "" if there is none."""
    lists_tools = any(span.kind == "message" and "tool_calls" in span.attributes for span in spans)
    traces_tools = any(span.kind == "tool" for span in spans)
    for span in spans:
        if span.kind == UNATTRIBUTED_CALL and not lists_tools:
            return UNATTRIBUTED_CALL_ADVICE
        call = span.call
        if call is None or call.usage.calls == 0 or call.tool_calls_known:
            continue
        if call.unread:
            return (
                f"trialkit cannot read the model call to {span.attributes.get('url') or call.model}. "
                'Use tk.model, or put the call inside tk.span(name, kind="model", tool_calls=[...])'
            )
        if not (lists_tools or traces_tools or is_embedding(span)):
            return (
                f'the model call "{span.name}" may have called tools that were not seen. '
                'Trace tools with tk.span(name, kind="tool"), or give its span tool_calls=[...]'
            )
    return ""


@dataclass
class _DraftMessage:
    """A message whose tool calls are still being collected."""

    role: Role
    content: str = ""
    call_indexes: list[int] = field(default_factory=list)
    """Its traced tool calls, as indexes into the builder's list of calls."""
    reported_calls: list[ToolUse] = field(default_factory=list)
    """The calls that the agent itself listed in its reply."""


class _TranscriptBuilder:
    """Takes spans in order, and matches the tool calls that models ask for with the results that follow."""

    def __init__(self, turn_roles: set[Role]) -> None:
        """`turn_roles` are the roles that have `message` spans. Their messages are not also taken from model calls."""
        self.has_unreadable_calls = False
        """Whether a user's own span lists tool calls in a form that we cannot read."""
        self._turn_roles = turn_roles
        self._drafts: list[_DraftMessage] = []
        self._drafts_by_turn_id: dict[int, _DraftMessage] = {}
        self._calls: list[ToolUse] = []
        self._pending_by_tool: dict[str, list[int]] = {}
        """The indexes of the calls that a model asked for and that have no result yet."""
        self._index_by_call_id: dict[str, int] = {}
        self._calls_without_ids: dict[str, list[int]] = {}
        """By the tool's name, the indexes of the calls with no id that no "tool" message has answered yet."""
        self._previous_prompt: list[Any] | None = None

    def messages(self) -> tuple[Message, ...]:
        messages = []
        for draft in self._drafts:
            traced_calls = [self._calls[index] for index in draft.call_indexes]
            tool_calls = merge_calls(traced_calls, draft.reported_calls)
            messages.append(Message(draft.role, draft.content, tuple(tool_calls)))
        return tuple(messages)

    def add_turn(self, span: Span) -> None:
        content = span.input if span.output is None else span.output
        draft = self._add_draft(_role_of(span), "" if content is None else to_text(content))
        self._drafts_by_turn_id[span.id] = draft
        reported = copy_jsonable(span.attributes.get("tool_calls") or [])
        try:
            draft.reported_calls = msgspec.convert(reported, list[ToolUse])
        except msgspec.ValidationError:
            self.has_unreadable_calls = True

    def add_model_call(self, span: Span, ancestors: _Ancestors) -> None:
        assert span.call
        prompt = _list_items(span.input)
        for message in _after_last_reply(prompt):
            if message["role"] == "tool":
                self._add_tool_result(message)

        # A model call inside a turn or a tool is the agent's internal work, and not part of the conversation.
        is_internal = ancestors.turn or ancestors.tool or "assistant" in self._turn_roles
        draft = None
        if not is_internal:
            self._add_prompt(prompt)
            draft = self._add_reply(span)

        for call in (*span.call.other_tool_calls, *span.call.tool_calls):
            if draft is None:
                draft = self._draft_for_calls(ancestors)
            self._add_requested_call(draft, call)

    def add_tool_span(self, span: Span, ancestors: _Ancestors) -> None:
        """Give the span's result to the call that a model asked for. If there is no such call, add a new one."""
        executed = _tool_use_of(span)
        pending = self._pending_by_tool.get(span.name, [])
        index = find_same_call(executed, self._calls, pending)
        if index is None:
            self._add_call(self._draft_for_calls(ancestors), executed)
        else:
            pending.remove(index)
            self._calls[index] = replace(self._calls[index], result=executed.result, error=executed.error)

    def _add_prompt(self, prompt: list[Any]) -> None:
        """Add the text of a prompt's new messages. Tool calls in a prompt are examples or history, and are left out."""
        if self._previous_prompt is None:
            new_messages = _find_messages(prompt)
        elif prompt == self._previous_prompt:  # A retry, or another sample.
            new_messages = []
        else:
            new_messages = _after_last_reply(prompt)
        self._previous_prompt = prompt

        for message in new_messages:
            role = ROLES.get(message["role"])
            if role is None or role in self._turn_roles:
                continue
            text = _text_of(message)
            if text:
                self._add_draft(role, text)

    def _add_reply(self, span: Span) -> _DraftMessage | None:
        """Add a model's reply, unless the call failed without one."""
        if span.error and not span.output:
            return None
        if isinstance(span.output, str):
            return self._add_draft("assistant", span.output)
        texts = [_text_of(message) for message in _find_messages(span.output)]
        return self._add_draft("assistant", "".join(texts))

    def _add_requested_call(self, draft: _DraftMessage, call: ToolCall) -> None:
        index = self._add_call(draft, ToolUse(call.name, copy_jsonable(call.arguments), call.id))
        if call.id:
            self._index_by_call_id[call.id] = index
        else:
            self._calls_without_ids.setdefault(call.name, []).append(index)
        pending = self._pending_by_tool.setdefault(call.name, [])
        pending.append(index)
        if len(pending) > _MAX_PENDING_CALLS:
            del pending[0]

    def _add_tool_result(self, message: Json) -> None:
        """Take a call's result from a prompt's "tool" message, unless a tool span has given it already."""
        index = self._take_answered_call(message)
        if index is None:
            return
        call = self._calls[index]
        pending = self._pending_by_tool[call.name]
        if index in pending:
            pending.remove(index)
        if call.result is None:
            self._calls[index] = replace(call, result=_text_of(message))

    def _take_answered_call(self, message: Json) -> int | None:
        """Return the index of the call that a "tool" message answers. Without ids, results come in the calls' order."""
        call_id = to_text(message.get("tool_call_id") or "")
        if call_id in self._index_by_call_id:
            return self._index_by_call_id.pop(call_id)
        waiting = self._calls_without_ids.get(to_text(message.get("tool_name")))
        return waiting.pop(0) if waiting else None

    def _draft_for_calls(self, ancestors: _Ancestors) -> _DraftMessage:
        """Return the message that a span's tool calls belong to: its turn, or else a new message with no text."""
        if ancestors.turn:
            return self._drafts_by_turn_id[ancestors.turn.id]
        return self._add_draft("assistant", "")

    def _add_draft(self, role: Role, content: str) -> _DraftMessage:
        draft = _DraftMessage(role, content)
        self._drafts.append(draft)
        return draft

    def _add_call(self, draft: _DraftMessage, call: ToolUse) -> int:
        """Add a tool call to a message, and return the call's index."""
        index = len(self._calls)
        self._calls.append(call)
        draft.call_indexes.append(index)
        return index


def _after_last_reply(prompt: list[Any]) -> list[Json]:
    """Return the new messages among a prompt's items. An agent sends its history, whole or trimmed, with every call.

    Only the end of the prompt is read, so that a long conversation does not take quadratic time.
    """
    messages = []
    for item in reversed(prompt):
        message = _read_message(item)
        if message is None:
            continue
        if message["role"] == "assistant":
            break
        messages.append(message)
    return messages[::-1]


def _tool_use_of(span: Span) -> ToolUse:
    ids = [span.attributes[name] for name in _CALL_ID_ATTRIBUTES if name in span.attributes]
    return ToolUse(
        name=span.name,
        arguments=copy_jsonable(span.input),
        id=to_text(ids[0]) if ids else "",
        result=copy_jsonable(span.output),
        error=span.error,
    )


def _role_of(turn: Span) -> Role:
    return ROLES.get(turn.name, "assistant")


def _find_messages(data: Any) -> list[Json]:
    """Return the chat messages in a span's input or output, which any tracer may have written."""
    return [message for message in map(_read_message, _list_items(data)) if message is not None]


def _list_items(data: Any) -> list[Any]:
    """Return the items of a span's input or output that may be chat messages."""
    if isinstance(data, dict):  # One message, or a whole request or response, as OpenInference records them.
        data = data.get("messages") or data.get("choices") or [data]
    return data if isinstance(data, list) else []


def _read_message(item: Any) -> Json | None:
    message = item.get("message", item) if isinstance(item, dict) else None
    if isinstance(message, dict) and isinstance(message.get("role"), str):
        return message
    return None


def _text_of(message: Json) -> str:
    """Return a message's text. OpenTelemetry's conventions have "parts" where OpenAI has "content"."""
    content = message.get("content") or message.get("parts") or ""
    if not isinstance(content, list):
        return to_text(content)
    texts = []
    for part in content:
        if isinstance(part, dict) and part.get("type") == "text":
            texts.append(to_text(part.get("text", part.get("content", ""))))
    return "\n".join(texts)
