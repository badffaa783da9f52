"""One of the app's OpenTelemetry spans as a span of the running trial."""

import sys
from time import time
from typing import Any
from weakref import WeakKeyDictionary

from msgspec.structs import replace

from trialkit.records.spans import ModelCallInfo
from trialkit.tracing.conventions import call_of, content_of, kind_of, tool_name
from trialkit.tracing.spans import OpenSpan
from trialkit.tracing.state import PARENT_SPAN, TrialState, current_step, unsettled
from trialkit.values.jsonable import to_jsonable, to_text

_ids: WeakKeyDictionary[TrialState, dict[int, int]] = WeakKeyDictionary()
"""For each trial, our id of each OpenTelemetry span, by its own."""


def our_id(running: TrialState, context: Any = None) -> int | None:
    if not (ids := _ids.get(running)):
        return None
    return ids.get(sys.modules["opentelemetry.trace"].get_current_span(context).get_span_context().span_id)


def join(theirs: Any, context: Any) -> "Joined | None":
    step = current_step()
    return Joined(step.running, theirs, context) if step else None


class Joined:
    """Our side of one OpenTelemetry span, which is the SDK's or, with no provider, a stand-in of the same shape."""

    def __init__(self, running: TrialState, theirs: Any, context: Any) -> None:
        self._running = running
        self._name, self._parent = theirs.name, max(PARENT_SPAN.get() or 0, our_id(running, context) or 0) or None
        self._start = running.now() + (theirs.start_time / 1e9 - time())  # A span may be dated back.
        self._their_id = theirs.get_span_context().span_id
        self._opened = self._open(kind_of(to_jsonable(theirs.attributes or {})))

    def _open(self, kind: str) -> OpenSpan:
        opened = OpenSpan(self._name, kind).start()
        # Only at its end can we tell whether a call was also captured.
        opened.update(parent=self._parent, start=self._start, kind="step" if kind == "model" else kind)
        if opened.id:
            _ids.setdefault(self._running, {})[self._their_id] = opened.id
        return opened

    def end(self, theirs: Any) -> None:
        attributes = to_jsonable(theirs.attributes or {})
        kind, call = kind_of(attributes), None
        if not self._opened.id and kind != "step":
            self._opened = self._open(kind)
        if kind == "model":
            call = call_of(attributes)
            call = replace(call, unread=self._take_over_unread_calls(call))
            if self._is_counted(call):
                kind, call = "step", None
        name = (kind == "tool" and tool_name(attributes)) or to_text(to_jsonable(theirs.name))
        self._opened.end()
        self._opened.update(name=name, kind=kind, call=call, error=_error(theirs), **content_of(attributes))
        if call and self._opened.id:
            unsettled.setdefault(self._running, []).append(self._opened.id)
        if theirs.end_time > theirs.start_time:  # They are equal under a frozen clock.
            self._opened.update(duration=(theirs.end_time - theirs.start_time) / 1e9)

    def _take_over_unread_calls(self, call: ModelCallInfo) -> bool:
        """Make plain HTTP spans of the unread requests that this span describes. Returns whether there were any."""
        found = False
        spans = self._running.spans
        inside = {self._opened.id}
        theirs = set(_ids.get(self._running, {}).values())
        for span in list(spans.values()):
            if span.parent in inside:
                inside.add(span.id)
            if span.call and span.call.unread and span.id > self._opened.id > 0 and span.id not in theirs:
                # Some libraries never make their span current, so the request is its sibling.
                is_sibling = span.parent == self._parent and _looks_like(span.call, call)
                if span.id in inside or is_sibling:
                    spans[span.id] = replace(span, kind="http", call=None)
                    found = True
        return found

    def _is_counted(self, call: ModelCallInfo) -> bool:
        """Whether another span has this call: one inside this span or, as some libraries never make theirs current,
        a captured one that began meanwhile and looks the same."""
        inside, theirs = {self._opened.id}, set(_ids.get(self._running, {}).values())
        for span in list(self._running.spans.values()):
            if span.parent in inside:
                inside.add(span.id)
            if span.kind == "model" and span.id != self._opened.id:
                meanwhile = span.id not in theirs and (span.id > self._opened.id or span.start > self._start)
                if span.id in inside or (meanwhile and _looks_like(span.call, call)):
                    return True
        return False


def _looks_like(captured: ModelCallInfo | None, call: ModelCallInfo) -> bool:
    """Libraries differ on whether input counts the cache, so output is compared. A stream may not have ended yet."""
    if captured and captured.usage.output_tokens and call.usage.output_tokens:
        return captured.usage.output_tokens == call.usage.output_tokens
    return captured is None or captured.model in call.model or call.model in captured.model


def _error(theirs: Any) -> str | None:
    if theirs.status.status_code.name != "ERROR":
        return None
    return to_text(to_jsonable(theirs.status.description or "error"))
