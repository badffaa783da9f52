"""The timed steps inside a trial."""

from collections.abc import Iterable
from typing import Any, Literal

from msgspec.structs import replace

from trialkit.records.usage import Cost, Spend, Usage
from trialkit.values.record import Record

Purpose = Literal["system", "judge", "user", "confirmation", "setup"]
"""Why a trial or a span was run.

- "system": for the app under test.
- "judge": for a scorer.
- "user": for a simulated user.
- "confirmation": to check that a regression repeats.
- "setup": for a fixture that many trials share.
"""


CLOSED_EARLY = "the app closed the stream early"
"""The error on a model span whose stream the app chose to stop reading."""

UNATTRIBUTED_CALL = "unattributed"
"""The kind of a span which says that a shared service made a model call that may have been this trial's."""
UNATTRIBUTED_CALL_ADVICE = (
    "a service made a model call through a shared gateway, and its trial is not known. "
    "Have the service copy the traceparent header of each request to its model calls"
)


class ToolCall(Record):
    """A model's request to call a tool."""

    name: str
    arguments: Any = None
    id: str = ""


class ModelCallInfo(Record):
    """The details of the call in a span of kind `model`. A replayed call keeps the original call's figures."""

    model: str
    provider: str = ""
    usage: Usage = Usage(calls=1)
    cost: Cost = Cost()
    cached: bool = False
    """Whether the reply was replayed from trialkit's cache."""
    tool_calls: tuple[ToolCall, ...] = ()
    finish_reason: str = ""
    """`stop`, `length`, `tool_calls`, `content_filter`, or a word of the provider's own."""
    seconds: float | None = None
    """The time that the successful request took. Waits for rate limits and failed attempts are excluded."""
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
        if not self.seconds or not self.usage.output_tokens:
            return None
        return self.usage.output_tokens / self.seconds

    @property
    def spend(self) -> Spend:
        """What this call adds to a run's usage and cost."""
        usage = self.usage
        paid = self.cost
        if self.cached:
            usage = replace(usage, cached_calls=1)
            paid = Cost(0.0, "reported")
        return Spend(
            usage=usage,
            cost=paid,
            first_cost=self.cost,
            unread_calls=int(self.unread),
            uncounted_calls=0 if self.has_token_counts else self.usage.calls,
        )


class Span(Record):
    """One timed step of a trial, such as a model call or a tool call. Spans form a tree."""

    id: int
    """Unique within the trial."""
    name: str
    kind: str = "step"
    """`step`, `model`, `tool`, `message`, `command`, `http`, `scorer`, or a kind of the user's own."""
    parent: int | None = None
    """The id of the span that contains this one."""
    purpose: Purpose = "system"
    attempt: int = 0
    """The attempt that made it. When a trial is retried, the spans of its earlier attempts are kept."""
    start: float = 0.0
    """Seconds since the epoch."""
    duration: float | None = None
    """Seconds, or None if it had not ended when the trial did."""
    input: Any = None
    output: Any = None
    attributes: dict[str, Any] = {}
    error: str | None = None
    call: ModelCallInfo | None = None
    """Set only on a model span."""


def is_embedding(span: Span) -> bool:
    """Whether a model span is for embedding or reranking, which give neither a reply nor tool calls."""
    names = []
    for attribute in ("url", "gen_ai.operation.name", "openinference.span.kind"):
        # Of a URL, only the last segment of the path names the operation.
        without_query = str(span.attributes.get(attribute)).partition("?")[0]
        names.append(without_query.rpartition("/")[2])
    if span.call:
        names.append(span.call.model)
    return any("embed" in name.lower() or "rerank" in name.lower() for name in names)


def spend_by_purpose(spans: Iterable[Span]) -> dict[Purpose, Spend]:
    """Add up the usage and cost of the model calls in `spans`, separately for each purpose."""
    totals: dict[Purpose, Spend] = {}
    for span in spans:
        if span.call:
            totals[span.purpose] = totals.get(span.purpose, Spend()) + span.call.spend
    return totals
