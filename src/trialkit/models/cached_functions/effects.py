"""What a cached operation wrote to its trial, to be written again when it is replayed."""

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
from trialkit.tracing.state import CURRENT_PURPOSE, EFFECT_LOGS, Step
from trialkit.values.record import Record


class Effects(Record):
    seconds: float = 0.0
    spans: tuple[Span, ...] = ()
    """Each starts so many seconds after the operation did. The purpose `system` stands for the caller's own."""
    writes: tuple[tuple[str, str, Any, dict[str, Any]], ...] = ()


@contextmanager
def noting(step: Step, parent: int) -> Iterator[Callable[[], Effects]]:
    """Gives a function that returns the effects so far of the code inside, which runs under the span `parent`."""
    journal: list[Any] = []
    began, started, outer = step.running.now(), monotonic(), EFFECT_LOGS.get()

    def effects() -> Effects:
        inside: dict[int, Span] = {}
        for id, span in sorted(item for item in list(step.running.spans.items()) if item[0] > parent):
            if span.parent == parent or span.parent in inside:
                purpose = "system" if span.purpose == CURRENT_PURPOSE.get() else span.purpose
                inside[id] = replace(span, start=span.start - began, attempt=0, purpose=purpose)
        return Effects(monotonic() - started, tuple(inside.values()), tuple(journal))

    EFFECT_LOGS.set((*outer, journal))
    try:
        yield effects
    finally:
        EFFECT_LOGS.set(outer)


def replay(step: Step, parent: int, effects: Effects) -> None:
    running, ids = step.running, {span.id: next(step.running.span_ids) for span in effects.spans}
    for span in effects.spans:
        running.spans[ids[span.id]] = replace(
            span,
            id=ids[span.id],
            parent=ids.get(span.parent or 0, parent),
            purpose=CURRENT_PURPOSE.get() if span.purpose == "system" else span.purpose,
            attempt=running.attempt,
            start=running.now() + span.start,
            call=replace(span.call, cached=True) if span.call and span.call.usage.calls else span.call,
        )
    for what, name, value, options in effects.writes:
        if what == "record":
            record(name, value, **options)
        elif what == "attach":
            attach(name, msgspec.convert(value, bytes), **options)
        elif what == "metric":
            metric(name, value, **options)
        elif what == "check":
            step.checks.append(check := msgspec.convert(value, Check))
            for journal in EFFECT_LOGS.get():
                journal.append((what, name, check, options))
