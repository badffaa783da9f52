"""Attributes a long-running service's model calls to trials, through the W3C `traceparent` header.

A trial's request to the service carries the header, and the service passes it on with its model calls. The gateway
that receives those calls looks up the header's trace id here. See https://www.w3.org/TR/trace-context/.
"""

import os
import re
import threading
from contextvars import Context, copy_context
from typing import NamedTuple

from trialkit.records.spans import UNATTRIBUTED_CALL
from trialkit.tracing.spans import OpenSpan
from trialkit.tracing.state import CURRENT_PURPOSE, Step, current_step

HEADER = "traceparent"
SHARED_GATEWAYS: set[object] = set()
"""This process's open gateways that serve more than one trial. While there are none, nothing is attributed."""

# The fields are the version, the trace id, the parent's id and the flags. Later versions may add more.
_HEADER_VALUE = re.compile(r"[0-9a-f]{2}-(?P<trace_id>[0-9a-f]{32})-[0-9a-f]{16}-[0-9a-f]{2}(-.*)?")
_OWN_TRACE_ID_PREFIX = os.urandom(4).hex()
"""Starts each trace id that is made here, so that one can be recognised after its trial has been forgotten."""

_lock = threading.Lock()
_contexts_by_step: dict[Step, dict[str, Context]] = {}
"""For each step that has sent the header, the context in which it sent each trace id."""


class Attribution(NamedTuple):
    """Where a model call belongs."""

    context: Context | None
    """The context of the trial that caused the call, or None if it belongs to no running trial."""
    possible_senders: tuple[Context, ...] = ()
    """If it is not known which trial caused the call, a context of each that may have."""


def issue_traceparent() -> str:
    """Return a new value for the header. Model calls that carry its trace id will belong to the current trial."""
    trace_id = _OWN_TRACE_ID_PREFIX + os.urandom(12).hex()
    _remember(trace_id)
    return f"00-{trace_id}-{os.urandom(8).hex()}-01"


def prepare_request(own_traceparent: str | None) -> str | None:
    """Return the header's value to add to one of the app's requests, or None if the request should stay as it is.

    If the app has set the header itself, its trace id is used.
    """
    if not SHARED_GATEWAYS or _find_trial_step() is None:
        return None
    if own_traceparent is None:
        return issue_traceparent()
    trace_id = _parse_trace_id(own_traceparent)
    if trace_id:
        _remember(trace_id)
    return None


def attribute_call(traceparent: str) -> Attribution:
    """Find the trial that a model call with this header belongs to. The header may be empty or invalid."""
    trace_id = _parse_trace_id(traceparent)
    with _lock:
        _forget_closed_steps()
        senders = {step: contexts[trace_id] for step, contexts in _contexts_by_step.items() if trace_id in contexts}
        if len({step.trial_state for step in senders}) == 1:
            return Attribution(next(iter(senders.values())).copy())
        if senders:  # Several trials have used one trace id.
            return Attribution(None, tuple(senders.values()))
        if trace_id.startswith(_OWN_TRACE_ID_PREFIX):  # Its trial has ended.
            return Attribution(None)
        return Attribution(None, tuple(next(iter(contexts.values())) for contexts in _contexts_by_step.values()))


def record_unattributed_call(context: Context) -> None:
    """Note in a trial's trace that one of its model calls may be missing, so that no scorer assumes there was none."""
    context.copy().run(_add_notice)


def _add_notice() -> None:
    step = current_step()
    if step is None:
        return
    state = step.trial_state
    for span in list(state.spans.values()):
        if (span.kind, span.attempt, span.purpose) == (UNATTRIBUTED_CALL, state.attempt, CURRENT_PURPOSE.get()):
            return
    notice = OpenSpan("a service made a model call whose trial is not known", UNATTRIBUTED_CALL).start()
    notice.end()


def _find_trial_step() -> Step | None:
    """Return the current step, unless it is a shared fixture's."""
    return None if CURRENT_PURPOSE.get() == "setup" else current_step()


def _remember(trace_id: str) -> None:
    step = _find_trial_step()
    if step is None or not SHARED_GATEWAYS:
        return
    with _lock:
        _forget_closed_steps()
        _contexts_by_step.setdefault(step, {})[trace_id] = copy_context()


def _forget_closed_steps() -> None:
    for step in [step for step in _contexts_by_step if step.closed]:
        del _contexts_by_step[step]


def _parse_trace_id(traceparent: str) -> str:
    """Return the trace id in a header's value, or "" if the value is invalid."""
    match = _HEADER_VALUE.fullmatch(traceparent.strip())
    return match["trace_id"] if match else ""
