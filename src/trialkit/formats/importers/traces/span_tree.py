"""The spans of one trace, arranged as a tree in which each model call appears once."""

from collections import defaultdict
from collections.abc import Iterator

from msgspec.structs import replace

from trialkit.formats.importers.traces.messages import find_messages, find_tool_calls
from trialkit.formats.importers.traces.trace import TraceSpan
from trialkit.records.chat_messages import span_message
from trialkit.records.spans import Span, is_embedding


class SpanTree:
    """Orders spans, and knows the parent of each. A span whose parent was not exported is a root."""

    def __init__(self, spans: list[TraceSpan]) -> None:
        # An exporter that retries may send a span twice.
        self._by_id = {span.id: span for span in spans}
        self.spans = list(self._walk())
        """Each span comes before its children, and siblings are in order of starting."""
        if len(self.spans) < len(self._by_id):
            raise ValueError("some of its spans are their own ancestors")

    def get_parent(self, span: TraceSpan) -> TraceSpan | None:
        return self._by_id.get(span.parent_id or "")

    @property
    def roots(self) -> list[TraceSpan]:
        return [span for span in self.spans if self.get_parent(span) is None]

    def _walk(self) -> Iterator[TraceSpan]:
        children: dict[TraceSpan | None, list[TraceSpan]] = defaultdict(list)
        for span in sorted(self._by_id.values(), key=lambda span: span.start):
            children[self.get_parent(span)].append(span)
        stack = children[None][::-1]
        while stack:
            span = stack.pop()
            yield span
            stack.extend(reversed(children[span]))

    def merge_nested_model_calls(self) -> None:
        """Keep only the innermost record of each model call.

        A framework and the SDK under it may each record the same call, one span inside the other. The outer span
        becomes a plain step, or the call and its tokens would be counted twice.
        """
        calls_below: dict[TraceSpan | None, list[TraceSpan]] = defaultdict(list)
        for span in reversed(self.spans):
            inner_calls = calls_below.pop(span, [])
            if span.kind == "tool":  # A call that a tool makes is a different call.
                continue
            if is_chat_call(span) and inner_calls:
                _hand_call_to_inner_spans(span, inner_calls)
            elif is_chat_call(span):
                inner_calls = [span]
            calls_below[self.get_parent(span)].extend(inner_calls)

    def to_records(self) -> tuple[Span, ...]:
        """Return the spans as a trial stores them."""
        numbers: dict[TraceSpan | None, int] = {span: number for number, span in enumerate(self.spans, start=1)}
        return tuple(_to_record(span, numbers[span], numbers.get(self.get_parent(span))) for span in self.spans)


def is_chat_call(span: TraceSpan) -> bool:
    """Whether a span is a model call that gives a reply, unlike a call for embeddings."""
    return span.call is not None and not is_embedding(Span(0, span.name, attributes=span.attributes, call=span.call))


def _hand_call_to_inner_spans(outer: TraceSpan, inner_spans: list[TraceSpan]) -> None:
    """Make `outer` a plain step. Whatever only it recorded is first copied to the last of the calls inside it."""
    last = max(inner_spans, key=lambda span: span.start)
    assert outer.call and last.call
    if not any(span.call and span.call.has_token_counts for span in inner_spans):
        last.call = replace(last.call, usage=outer.call.usage, cost=outer.call.cost)
    if len(inner_spans) == 1 and last.input is None and last.output is None:
        last.input = outer.input
        last.output = outer.output
    outer.kind = "step"
    outer.call = None


def _to_record(span: TraceSpan, number: int, parent: int | None) -> Span:
    span_input = span.input
    span_output = span.output
    call = span.call
    if call is not None and is_chat_call(span):
        # Transcripts are built from these messages, so they are stored in trialkit's own form.
        reply = find_messages(span.output)
        span_input = find_messages(span.input) or span.input
        if isinstance(span_input, str):
            span_input = [span_message("user", span_input)]
        span_output = reply or span.output
        if reply:
            call = replace(call, tool_calls=call.tool_calls or find_tool_calls(reply), tool_calls_known=True)
    return Span(
        id=number,
        name=span.name,
        kind=span.kind,
        parent=parent,
        purpose=span.purpose,
        attempt=span.attempt,
        start=span.start,
        duration=None if span.end is None else max(0.0, span.end - span.start),
        input=span_input,
        output=span_output,
        attributes=span.attributes,
        error=span.error,
        call=call,
    )
