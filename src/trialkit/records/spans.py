"""The timed steps inside a trial."""

from collections.abc import Iterable
from typing import Any, Literal

from msgspec.structs import replace

from trialkit.records.usage import Cost, Spend, Usage
from trialkit.values.record import Record

Purpose = Literal["system", "judge", "user", "confirmation", "setup"]
"""Whom a trial or a span served. Scorers' spans are the judge's, `user` is a simulated user, and `setup` is a
fixture that many trials share."""


CLOSED_EARLY = "the app closed the stream early"
"""The error on a model span whose stream the app chose to stop reading."""


class ToolCall(Record):
    name: str
    arguments: Any = None
    id: str = ""


class ModelCallInfo(Record):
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
    unread: bool = False
    """The request looked like a model call, but its format or its HTTP library is one that trialkit cannot read."""
    tool_calls_known: bool = True
    """False if the reply was not read, and neither the app nor its tracer said which tools the model called."""
    other_tool_calls: tuple[ToolCall, ...] = ()
    """Calls of the provider's built-in tools, and tool calls in choices after the first."""

    @property
    def has_token_counts(self) -> bool:
        return bool(self.usage.input_tokens or self.usage.output_tokens)

    @property
    def tokens_per_second(self) -> float | None:
        """Output tokens over the whole call. Hidden reasoning comes before the first token, so that time counts."""
        return self.usage.output_tokens / self.seconds if self.seconds and self.usage.output_tokens else None

    @property
    def spend(self) -> Spend:
        unread = int(self.unread)
        uncounted = 0 if self.has_token_counts else self.usage.calls
        if self.cached:
            return Spend(replace(self.usage, cached_calls=1), Cost(0.0, "reported"), self.cost, unread, uncounted)
        return Spend(self.usage, self.cost, self.cost, unread, uncounted)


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
    call: ModelCallInfo | None = None


def is_embedding(span: Span) -> bool:
    """Whether a model span is for embedding or reranking, which give neither a reply nor tool calls."""
    marks = [span.attributes.get(name) for name in ("url", "gen_ai.operation.name", "openinference.span.kind")]
    names = [str(mark).partition("?")[0].rpartition("/")[2] for mark in marks]
    if span.call:
        names.append(span.call.model)
    return any("embed" in name.lower() or "rerank" in name.lower() for name in names)


def spend_by_purpose(spans: Iterable[Span]) -> dict[Purpose, Spend]:
    totals: dict[Purpose, Spend] = {}
    for span in spans:
        if span.call:
            totals[span.purpose] = totals.get(span.purpose, Spend()) + span.call.spend
    return totals
