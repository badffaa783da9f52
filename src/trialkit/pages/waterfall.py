"""Lays out a trace as a waterfall: one bar for each span, indented under its parent and placed on a time line."""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from trialkit.records.spans import Span

MAX_SPANS = 500


class WaterfallBar(NamedTuple):
    """A span's row in a waterfall. `left` and `width` are percentages of the trace's duration."""

    span: Span
    depth: int
    left: float
    width: float


def build_waterfall(spans: Sequence[Span]) -> list[WaterfallBar]:
    """Return the bars of the first `MAX_SPANS` spans, in depth-first order."""
    if not spans:
        return []
    trace_start = min(span.start for span in spans)
    trace_end = max(span.start + (span.duration or 0) for span in spans)
    trace_duration = (trace_end - trace_start) or 1e-9  # This avoids dividing by zero.

    span_ids = {span.id for span in spans}
    roots = []
    children = defaultdict(list)
    for span in spans:
        if span.parent in span_ids:
            children[span.parent].append(span)
        else:
            roots.append(span)

    bars: list[WaterfallBar] = []
    stack = [(span, 0) for span in reversed(roots)]
    while stack and len(bars) < MAX_SPANS:
        span, depth = stack.pop()
        left = 100 * (span.start - trace_start) / trace_duration
        # A span that never ended reaches the right edge.
        width = 100 - left if span.duration is None else 100 * span.duration / trace_duration
        bars.append(WaterfallBar(span, depth, left, width))
        stack.extend((child, depth + 1) for child in reversed(children[span.id]))
    return bars
