"""Shorten a conversation that no longer fits the model's context window.

The model summarizes the older messages. Its latest reply stays, together with the results of that reply's tool calls.
"""

from collections.abc import Awaitable, Callable

from msgspec.structs import replace

from trialkit.models.client import Reply
from trialkit.models.provider_errors import ContextWindowError
from trialkit.records.chat_messages import ChatMessage, content_text
from trialkit.tracing.failed_calls import HANDLED_ATTRIBUTE
from trialkit.tracing.spans import OpenSpan, current_parent
from trialkit.tracing.state import current_step
from trialkit.values.text import truncate_middle

_CallModel = Callable[[list[ChatMessage]], Awaitable[Reply]]

_MIN_CHARACTERS = 500
"""A text is not halved once it is this short."""

_SUMMARY_REQUEST = """Below is the record of your work so far. It is too long to keep, and your summary will replace it.
Say what was asked, what you did and found, and what is left to do. Keep the names, paths and values that you need.
Be brief, and reply with the summary alone.

<record>
{record}
</record>"""
_AFTER_COMPACTION = """{instruction}

The earlier messages no longer fit. This is your own summary of them:

{summary}"""


async def compact(messages: list[ChatMessage], instruction: str, call_model: _CallModel) -> list[ChatMessage] | None:
    """Return a shorter conversation that still has the current `instruction`, or None if there is no shorter one."""
    older, recent = _split(messages, instruction)
    with OpenSpan("compaction", attributes={"messages": len(messages)}) as span:
        has_earlier_reply = any(message["role"] == "assistant" for message in older)
        if not has_earlier_reply:  # There is nothing to summarize, so the latest results must be too long.
            return _halve_results(messages)
        summary = await _summarize(older, call_model)
        span.set(summary)
    if not summary:
        return None
    opening = _AFTER_COMPACTION.format(instruction=instruction, summary=summary)
    return [{"role": "user", "content": opening}, *recent]


def mark_rejection_as_handled() -> None:
    """Mark the model call that the provider has just rejected, so that it is not taken for an ignored failure."""
    step = current_step()
    if step is None:
        return
    state = step.trial_state
    parent = current_parent(state)
    for span in reversed(list(state.spans.values())):
        if span.call and span.error and span.parent == parent:
            state.spans[span.id] = replace(span, attributes=span.attributes | {HANDLED_ATTRIBUTE: True})
            return


def _split(messages: list[ChatMessage], instruction: str) -> tuple[list[ChatMessage], list[ChatMessage]]:
    """Return the messages to summarize, and those to keep. Results follow their reply, so none is parted from it."""
    if messages[-1] == {"role": "user", "content": instruction}:
        return messages[:-1], []  # The model has not replied to this instruction yet.
    for index in reversed(range(len(messages))):
        if messages[index]["role"] == "assistant":
            return messages[:index], messages[index:]
    return messages, []


async def _summarize(messages: list[ChatMessage], call_model: _CallModel) -> str:
    """Return the model's summary, or "" if it gives none. If even this request is too long, its middle is left out."""
    # As plain text, the calls need no tool definitions, and the model cannot answer with another call.
    record = "\n\n".join(_as_text(message) for message in messages)
    size = len(record)
    while True:
        request = _SUMMARY_REQUEST.format(record=truncate_middle(record, size))
        try:
            reply = await call_model([{"role": "user", "content": request}])
        except ContextWindowError:
            mark_rejection_as_handled()
            if size <= _MIN_CHARACTERS:
                return ""
            size //= 2
        else:
            return reply.text.strip()


def _as_text(message: ChatMessage) -> str:
    lines = [f"[{message['role']}] {content_text(message['content'])}"]
    for call in message.get("tool_calls", ()):
        lines.append(f"[call] {call['function']['name']} {call['function']['arguments']}")
    return "\n".join(lines)


def _halve_results(messages: list[ChatMessage]) -> list[ChatMessage] | None:
    """Cut the middle out of each long tool result. Return None if none is long."""
    shortened = []
    for message in messages:
        text = content_text(message["content"])
        if message["role"] == "tool" and len(text) > _MIN_CHARACTERS:
            message = message.copy()
            message["content"] = truncate_middle(text, len(text) // 2)
        shortened.append(message)
    return None if shortened == messages else shortened
