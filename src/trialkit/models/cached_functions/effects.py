"""The side effects of a `tk.cached` function on its trial, which are recorded with its result and replayed with it.

Without them, a cache hit would lose the function's spans, outputs, metrics and checks, and could change the score.
"""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from time import monotonic
from typing import Any

import msgspec
from msgspec.structs import replace

from trialkit.records.outputs import Check
from trialkit.records.spans import Span
from trialkit.tracing.checks import metric
from trialkit.tracing.outputs import attach, record
from trialkit.tracing.state import CURRENT_PURPOSE, EFFECT_LOGS, Step, TrialState
from trialkit.values.record import Record

Write = tuple[str, str, Any, dict[str, Any]]
"""One call of `tk.record`, `tk.attach`, `tk.metric` or `tk.check`: its kind, name, value and keyword arguments."""


class Effects(Record):
    """What one call of a cached function did to its trial."""

    seconds: float = 0.0
    """How long the call took."""
    spans: tuple[Span, ...] = ()
    """Their start times count from the start of the call. The purpose `system` stands for the caller's purpose."""
    writes: tuple[Write, ...] = ()


@contextmanager
def record_effects(step: Step, parent_id: int) -> Iterator[Callable[[], Effects]]:
    """Record the effects of the block, which runs under the span `parent_id`. Yields a function that returns them."""
    state = step.trial_state
    writes: list[Any] = []
    start_in_trial = state.now()
    started_at = monotonic()

    def get_effects() -> Effects:
        spans = _collect_descendants(state, parent_id, start_in_trial)
        return Effects(monotonic() - started_at, spans, tuple(writes))

    # Cached functions can nest, and a write goes to the log of every one that is running.
    outer_logs = EFFECT_LOGS.get()
    EFFECT_LOGS.set((*outer_logs, writes))
    try:
        yield get_effects
    finally:
        EFFECT_LOGS.set(outer_logs)


def _collect_descendants(state: TrialState, parent_id: int, start: float) -> tuple[Span, ...]:
    """Return the spans under `parent_id`, without what ties them to this trial and this caller."""
    descendants: dict[int, Span] = {}
    # A span's id is higher than its parent's, so in this order each parent comes before its children.
    later_spans = {span_id: span for span_id, span in state.spans.copy().items() if span_id > parent_id}
    for span_id in sorted(later_spans):
        span = later_spans[span_id]
        if span.parent == parent_id or span.parent in descendants:
            purpose = "system" if span.purpose == CURRENT_PURPOSE.get() else span.purpose
            descendants[span_id] = replace(span, start=span.start - start, attempt=0, purpose=purpose)
    return tuple(descendants.values())


def replay_effects(step: Step, parent_id: int, effects: Effects) -> None:
    """Apply recorded effects to the current trial, under the span `parent_id`."""
    _replay_spans(step.trial_state, parent_id, effects.spans)
    for write in effects.writes:
        _replay_write(step, write)


def _replay_spans(state: TrialState, parent_id: int, spans: tuple[Span, ...]) -> None:
    new_ids = {span.id: next(state.span_ids) for span in spans}
    for span in spans:
        call = span.call
        if call and call.usage.calls:  # This time, the model call cost nothing.
            call = replace(call, cached=True)
        purpose = CURRENT_PURPOSE.get() if span.purpose == "system" else span.purpose
        state.spans[new_ids[span.id]] = replace(
            span,
            id=new_ids[span.id],
            parent=new_ids.get(span.parent or 0, parent_id),
            purpose=purpose,
            attempt=state.attempt,
            start=state.now() + span.start,
            call=call,
        )


def _replay_write(step: Step, write: Write) -> None:
    kind, name, value, options = write
    if kind == "record":
        record(name, value, **options)
    elif kind == "attach":
        attach(name, msgspec.convert(value, bytes), **options)
    elif kind == "metric":
        metric(name, value, **options)
    elif kind == "check":
        # The recorded check is added as it is, so the cached functions around this one must be told of it here.
        check = msgspec.convert(value, Check)
        step.checks.append(check)
        for log in EFFECT_LOGS.get():
            log.append((kind, name, check, options))
