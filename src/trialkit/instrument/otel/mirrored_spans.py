"""Mirrors one of the app's OpenTelemetry spans as a span of the running trial.

One model call is often seen twice: trialkit captures its HTTP request, and the app's instrumentation makes a span for
it. Most of this module makes sure that its tokens and cost are counted only once.

A trial's span ids rise in the order in which the spans started. An id of 0 means that the span is not being recorded.
"""

import sys
from collections.abc import Iterator
from time import time
from typing import Any
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from trialkit.records.spans import ModelCallInfo, Span
from trialkit.tracing.conventions import read_model_call, read_span_kind, split_span_content, tool_name
from trialkit.tracing.spans import OpenSpan
from trialkit.tracing.state import PARENT_SPAN, TrialState, current_step, unpriced_calls
from trialkit.values.jsonable import to_jsonable, to_text

_NANOSECONDS_PER_SECOND = 1e9

_mirror_ids: WeakKeyDictionary[TrialState, dict[int, int]] = WeakKeyDictionary()
"""For each trial, a map from the id of an OpenTelemetry span to the id of its mirror."""


def find_current_mirror_id(state: TrialState, otel_context: Any = None) -> int | None:
    """Return the id of the span that mirrors the current OpenTelemetry span, if there is one."""
    mirror_ids = _mirror_ids.get(state)
    if not mirror_ids:
        return None
    otel_span = sys.modules["opentelemetry.trace"].get_current_span(otel_context)
    return mirror_ids.get(otel_span.get_span_context().span_id)


def start_mirror(otel_span: Any, otel_context: Any) -> "MirroredSpan | None":
    """Start mirroring a span that has just started. Returns None outside a trial."""
    step = current_step()
    if step is None:
        return None
    return MirroredSpan(step.trial_state, otel_span, otel_context)


class MirroredSpan:
    """The trial's copy of one OpenTelemetry span, which is the SDK's or a `FallbackSpan`."""

    def __init__(self, state: TrialState, otel_span: Any, otel_context: Any) -> None:
        self._state = state
        self._name = otel_span.name
        self._otel_id = otel_span.get_span_context().span_id

        # Both tracers may have a current span. The one that started last is the innermost.
        own_parent = PARENT_SPAN.get() or 0
        otel_parent = find_current_mirror_id(state, otel_context) or 0
        self._parent = max(own_parent, otel_parent) or None

        # The app may give its span a start time in the past.
        seconds_ago = time() - otel_span.start_time / _NANOSECONDS_PER_SECOND
        self._start = state.now() - seconds_ago

        attributes = to_jsonable(otel_span.attributes or {})
        self._span = self._open_span(read_span_kind(attributes))

    def _open_span(self, kind: str) -> OpenSpan:
        span = OpenSpan(self._name, kind).start()
        if kind == "model":
            kind = "step"  # Only when it ends can we tell whether the call was also captured.
        span.update(parent=self._parent, start=self._start, kind=kind)
        if span.id:
            _mirror_ids.setdefault(self._state, {})[self._otel_id] = span.id
        return span

    def end(self, otel_span: Any) -> None:
        """Copy the final name, attributes and status of the OpenTelemetry span, which has just ended."""
        attributes = to_jsonable(otel_span.attributes or {})
        kind = read_span_kind(attributes)
        if not self._span.id and kind != "step":
            # It was dropped as an ordinary step, but its final attributes show that it matters more than that.
            self._span = self._open_span(kind)

        call = None
        if kind == "model":
            call = self._read_uncounted_call(attributes)
            if call is None:
                kind = "step"

        name = to_text(to_jsonable(otel_span.name))
        if kind == "tool":
            name = tool_name(attributes) or name

        self._span.end()
        self._span.update(
            name=name, kind=kind, call=call, error=_read_error(otel_span), **split_span_content(attributes)
        )
        if call and self._span.id:
            # `costs.py` prices the call after the step.
            unpriced_calls.setdefault(self._state, []).append(self._span.id)
        if otel_span.end_time > otel_span.start_time:  # They are equal under a frozen clock.
            self._span.update(duration=(otel_span.end_time - otel_span.start_time) / _NANOSECONDS_PER_SECOND)

    def _read_uncounted_call(self, attributes: dict[str, Any]) -> ModelCallInfo | None:
        """Return the model call that the attributes describe, or None if another span already counts it."""
        call = read_model_call(attributes)
        was_unread = self._replace_unread_calls(call)
        if self._is_already_counted(call):
            return None
        return replace(call, unread=was_unread)

    def _replace_unread_calls(self, call: ModelCallInfo) -> bool:
        """Turn the unread model calls that this span describes into plain HTTP spans. Returns whether there were any.

        trialkit could not read their tokens, so the app's own span is the better record.
        """
        if not self._span.id:
            return False
        mirror_ids = self._get_mirror_ids()
        found = False
        for span, is_descendant in self._walk_spans():
            if span.call is None or not span.call.unread:
                continue
            if span.id <= self._span.id or span.id in mirror_ids:
                continue
            # Some libraries never make their span current, so the request is its sibling.
            is_sibling = span.parent == self._parent and _may_be_same_call(span.call, call)
            if is_descendant or is_sibling:
                self._state.spans[span.id] = replace(span, kind="http", call=None)
                found = True
        return found

    def _is_already_counted(self, call: ModelCallInfo) -> bool:
        """Whether another model span records this call."""
        mirror_ids = self._get_mirror_ids()
        for span, is_descendant in self._walk_spans():
            if span.kind != "model" or span.id == self._span.id:
                continue
            if is_descendant:
                return True
            # Some libraries never make their span current, so the captured call is not a descendant.
            was_captured = span.id not in mirror_ids
            started_later = span.id > self._span.id or span.start > self._start
            if was_captured and started_later and _may_be_same_call(span.call, call):
                return True
        return False

    def _walk_spans(self) -> Iterator[tuple[Span, bool]]:
        """Yield each span of the trial, and whether it is this span or one of its descendants."""
        subtree = {self._span.id}
        for span in list(self._state.spans.values()):  # A parent always comes before its children.
            if span.parent in subtree:
                subtree.add(span.id)
            yield span, span.id in subtree

    def _get_mirror_ids(self) -> set[int]:
        return set(_mirror_ids.get(self._state, {}).values())


def _may_be_same_call(captured: ModelCallInfo | None, reported: ModelCallInfo) -> bool:
    if captured is None:  # It has not ended yet, as may happen with a stream.
        return True
    # Libraries disagree on whether input tokens include cached ones, so only output tokens are compared.
    if captured.usage.output_tokens and reported.usage.output_tokens:
        return captured.usage.output_tokens == reported.usage.output_tokens
    return captured.model in reported.model or reported.model in captured.model


def _read_error(otel_span: Any) -> str | None:
    if otel_span.status.status_code.name != "ERROR":
        return None
    return to_text(to_jsonable(otel_span.status.description or "error"))
