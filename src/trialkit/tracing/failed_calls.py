"""Finds a model call that failed and was never retried successfully, though the code continued.

This reads only spans, so it gives the same result for a live trial, a replayed one and a stored one.
"""

import math
import re
from collections.abc import Iterable
from functools import cached_property

from trialkit.errors import FAILED_CALL
from trialkit.records.failures import Failure
from trialkit.records.spans import CLOSED_EARLY, Span, is_embedding
from trialkit.values.jsonable import to_text

HANDLED_ATTRIBUTE = "handled"
"""Marks a rejected call that trialkit's agent loop has dealt with, by compacting its context or reporting a refusal."""

_FALLBACK_OVERLAP = 0.5
"""The share of its words that a prompt must keep when it is rewritten for another model."""
_SHORTENED_OVERLAP = 0.9
"""The share of a shortened prompt's words that must come from the rejected one."""


def find_unrecovered_failure(spans: Iterable[Span]) -> Failure | None:
    """The first failed model call among these spans that no other call made up for."""
    calls = [_Call(span) for span in spans if span.call and not span.attributes.get(HANDLED_ATTRIBUTE)]
    answered = [call for call in calls if call.answered]
    if len(answered) == len(calls):
        return None

    calls.sort(key=lambda call: call.span.start)
    recovered: list[_Call] = []
    first_failure = None
    # Going backward lets a chain of fallbacks count: a call is recovered if the call that replaced it was.
    for index in reversed(range(len(calls))):
        call = calls[index]
        following = calls[index + 1] if index + 1 < len(calls) else None
        if call.answered or _was_not_needed(call, answered) or _is_replaced(call, following, recovered):
            recovered.append(call)
        else:
            first_failure = call
    if first_failure is None:
        return None
    return Failure("provider", FAILED_CALL, first_failure.problem)


class _Call:
    """A model call's span, with what is needed to compare it with other calls."""

    def __init__(self, span: Span) -> None:
        assert span.call
        self.span = span
        self.model = span.call.model
        self.end = math.inf if span.duration is None else span.start + span.duration
        # A stream that the app chose to stop reading was answered, whether or not the app closed it.
        self.in_flight = span.duration is None and not span.call.usage.calls and span.error is None
        self.answered = span.error in (None, CLOSED_EARLY) and not self.in_flight

    @property
    def problem(self) -> str:
        error = (self.span.error or "no reply had arrived").rstrip(": ")
        if self.model in error:
            return error
        return f"{self.model}: {error}"

    @cached_property
    def role(self) -> tuple[str, bool]:
        """The call's purpose, and whether it is an embedding. Only a call with the same role can replace another."""
        return self.span.purpose, is_embedding(self.span)

    @cached_property
    def words(self) -> set[str]:
        """The words of the instructions and of the latest turn. Earlier turns are history, which every call repeats."""
        prompt = self.span.input
        if isinstance(prompt, list) and all(isinstance(message, dict) for message in prompt):
            instructions = []
            turn = []
            for position, message in enumerate(prompt, 1):
                content = to_text(message.get("content") or message.get("parts") or "")
                if message.get("role") in ("system", "developer"):
                    instructions.append(content)
                elif message.get("role") != "assistant":
                    turn.append(content)
                elif position < len(prompt):  # A last message from the assistant is a prefill.
                    turn.clear()
            prompt = " ".join(instructions + turn)
        return set(re.findall(r"\w+", to_text(prompt or "")))


def _was_not_needed(call: _Call, answered: list[_Call]) -> bool:
    """Whether the app seems not to have needed this call's answer."""
    peers = (other for other in answered if other.role == call.role)
    if call.in_flight:  # It is taken for background work if another call with its role was answered.
        return any(peers)
    if (call.span.error or "").startswith("CancelledError"):  # The loser of a race between two calls.
        return any(other.end >= call.span.start and _asks_the_same(call, other) for other in peers)
    return False


def _is_replaced(failed: _Call, following: _Call | None, recovered: list[_Call]) -> bool:
    """Whether a retry or a fallback began after the failure, and led to an answer."""
    for later in reversed(recovered):
        if later.span.start < failed.end or later.role != failed.role or later.in_flight:
            continue
        if _asks_the_same(failed, later):
            return True
        # The very next call, made inside an `except` block, is a fallback whatever it asks.
        # `while_handling` identifies the exception that was being handled when a call was made.
        handling = later.span.attributes.get("while_handling")
        if later is following and handling and handling != failed.span.attributes.get("while_handling"):
            return True
    return False


def _asks_the_same(failed: _Call, other: _Call) -> bool:
    """Whether two calls have much the same prompt, going by the words that they share."""
    shorter = min(len(failed.words), len(other.words))
    shared = len(failed.words & other.words)
    if other.model != failed.model:
        return shared >= shorter * _FALLBACK_OVERLAP
    if len(other.words) < len(failed.words) * _SHORTENED_OVERLAP:
        return shared >= shorter * _SHORTENED_OVERLAP
    # Prompts from one template may differ by a single word, so a retry may only add words or drop them.
    return shared == shorter
