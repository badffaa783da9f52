"""The timed steps inside a trial."""

from collections.abc import Iterable
from typing import Any, Literal

from msgspec.structs import replace

from trialkit.core.record import Record
from trialkit.core.usage import Cost, Spend, Usage

Purpose = Literal["system", "judge", "user", "confirmation", "setup"]
"""Whom a trial or a span served. Scorers' spans are the judge's, `user` is a simulated user, and `setup` is a
fixture that many trials share."""


class ToolCall(Record):
    name: str
    arguments: Any = None
    id: str = ""


class Call(Record):
    """What a span of kind `model` knows of its call. A replayed call keeps the figures of the first."""

    model: str
    provider: str = ""
    usage: Usage = Usage(calls=1)
    cost: Cost = Cost()
    cached: bool = False
    tool_calls: tuple[ToolCall, ...] = ()
    finish_reason: str = ""
    """`stop`, `length`, `tool_calls`, `content_filter`, or a word of the provider's own."""
    seconds: float | None = None
    """From sending the request that was answered to the end of its reply: no waiting of ours, and no failed tries."""
    first_token: float | None = None
    """Seconds to the first token of a stream."""
    retries: int = 0
    cost_parts: dict[str, float] = {}
    """Dollars by the price list, for `input`, `cache_read`, `cache_write`, `output`, `reasoning` and `searches`."""
    warnings: tuple[str, ...] = ()

    @property
    def tokens_per_second(self) -> float | None:
        """Output tokens over the whole call. Hidden reasoning comes before the first token, so that time counts."""
        return self.usage.output_tokens / self.seconds if self.seconds and self.usage.output_tokens else None

    @property
    def spend(self) -> Spend:
        if self.cached:
            return Spend(replace(self.usage, cached_calls=1), Cost(0.0, "reported"), self.cost)
        return Spend(self.usage, self.cost, self.cost)


class Span(Record):
    id: int
    name: str
    kind: str = "step"
    """`step`, `model`, `tool`, `message`, `command`, `http`, `scorer`, or a kind of the user's own."""
    parent: int | None = None
    purpose: Purpose = "system"
    attempt: int = 0
    """Spans of a try that ended in an outside error are kept, with a lower number than the trial's."""
    start: float = 0.0
    """Seconds since the epoch."""
    duration: float | None = None
    """Seconds, or None if it had not ended when the trial did."""
    input: Any = None
    output: Any = None
    attributes: dict[str, Any] = {}
    error: str | None = None
    call: Call | None = None


def spend_by_purpose(spans: Iterable[Span]) -> dict[Purpose, Spend]:
    totals: dict[Purpose, Spend] = {}
    for span in spans:
        if span.call:
            totals[span.purpose] = totals.get(span.purpose, Spend()) + span.call.spend
    return totals
