"""Lays out a trace as a timeline: a row for each span, indented under its parent, with its tokens and its cost."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import islice
from typing import Any, NamedTuple

from trialkit.pages.chat_folding import ChatFolder, FoldedChat, NewMessage
from trialkit.records.spans import Span
from trialkit.records.usage import Spend
from trialkit.values.jsonable import to_text

_Children = dict[int | None, list[Span]]
"""The spans under each span's id. The outermost ones are under None."""


class TimelineRow(NamedTuple):
    """A span's row. `left` and `width` are percentages of the trace's duration."""

    span: Span
    depth: int
    left: float
    width: float
    spend: Spend | None
    """That of the span's own model call and of those inside it, or None if there are none."""
    chat: FoldedChat
    preview: str
    """What the span did, for the row to show while it is closed."""
    attributes: dict[str, Any]
    """The span's attributes, without the definitions of tools and the model's reasoning."""
    tools: Any
    """The tools that the call offered the model. None if there were none, or if the previous call had the same."""


class Timeline(NamedTuple):
    """The rows to draw, which may be only the first of the trace."""

    rows: list[TimelineRow]
    span_count: int
    duration: float


def build_timeline(spans: Sequence[Span], limit: int | None) -> Timeline:
    """Lay out the first `limit` spans, in depth-first order. With no limit, lay out all of them."""
    if not spans:
        return Timeline([], 0, 0)
    trace_start = min(span.start for span in spans)
    trace_duration = max(span.start + (span.duration or 0) for span in spans) - trace_start
    percent_per_second = 100 / trace_duration if trace_duration else 0

    children = _group_by_parent(spans)
    shown = list(islice(_walk(children), limit))
    spends = _add_up_spend(children, {span.id for span, _ in shown})
    folder = ChatFolder()
    previous_tools = None
    rows = []
    for span, depth in shown:
        left = (span.start - trace_start) * percent_per_second
        # A span that never ended reaches the right edge.
        width = 100 - left if span.duration is None else span.duration * percent_per_second
        chat = folder.fold(span)
        attributes = dict(span.attributes)
        new_tools = None
        if span.call:
            attributes.pop("reasoning", None)
            tools = attributes.pop("tools", None)
            new_tools = None if tools == previous_tools else tools
            previous_tools = tools
        spend = spends.get(span.id)
        rows.append(TimelineRow(span, depth, left, width, spend, chat, _preview(span, chat), attributes, new_tools))
    return Timeline(rows, len(spans), trace_duration)


def _group_by_parent(spans: Sequence[Span]) -> _Children:
    span_ids = {span.id for span in spans}
    children: _Children = defaultdict(list)
    for span in spans:
        children[span.parent if span.parent in span_ids else None].append(span)
    return children


def _walk(children: _Children) -> Iterator[tuple[Span, int]]:
    """Yield each span with its depth, before the spans inside it."""
    stack = [(span, 0) for span in reversed(children[None])]
    while stack:
        span, depth = stack.pop()
        yield span, depth
        stack.extend((child, depth + 1) for child in reversed(children[span.id]))


def _add_up_spend(children: _Children, shown_ids: set[int]) -> dict[int | None, Spend]:
    """Return the spend of each shown span that is or contains an answered model call, by the span's id."""
    spans = []
    for span, depth in _walk(children):
        if depth == 0 and span.id not in shown_ids:
            break
        spans.append(span)

    totals: dict[int | None, Spend] = {}
    for span in reversed(spans):  # A span's total is complete before it is added to its parent's.
        if span.call and span.call.usage.calls:
            totals[span.id] = totals.get(span.id, Spend()) + span.call.spend
        if span.id in totals and span.parent is not None:
            totals[span.parent] = totals.get(span.parent, Spend()) + totals[span.id]
    return totals


def _preview(span: Span, chat: FoldedChat) -> str:
    """Return a model's reply or the tools that it called, a tool's arguments, or the text of a turn."""
    for item in reversed(chat.reply):
        if isinstance(item, NewMessage):
            calls = ", ".join(call.name for call in item.message.tool_calls)
            return f"→ {calls}" if calls else item.message.text
    if span.kind == "tool" and chat.other_input is not None:
        return to_text(chat.other_input)
    if span.kind == "message" and chat.other_output is not None:
        return to_text(chat.other_output)
    return ""
