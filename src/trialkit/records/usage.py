"""The token usage and the cost of model calls."""

from collections.abc import Iterable
from operator import add
from typing import Any, Literal

import msgspec

from trialkit.values.record import Record


class Usage(Record, omit_defaults=False):
    """`input_tokens` includes cache reads and writes, and `output_tokens` includes reasoning."""

    calls: int = 0
    cached_calls: int = 0
    """How many of `calls` were replayed from trialkit's cache."""
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    """This and `cache_write_tokens` refer to the provider's prompt cache."""
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        sums = map(add, msgspec.structs.astuple(self), msgspec.structs.astuple(other))
        return Usage(*sums)


class IncompleteUsage(Usage):
    """Usage with some token counts missing. Reading a count raises, so that no limit passes on a partial sum."""

    def __getattribute__(self, name: str) -> Any:
        if name.endswith("_tokens"):
            raise ValueError(
                f"usage.{name} is unknown, because a model call in this trial has no token counts. For a call that "
                'trialkit cannot read, give them: tk.span(name, kind="model", input_tokens=..., output_tokens=...)'
            )
        return super().__getattribute__(name)


class Cost(Record, omit_defaults=False):
    """US dollars. An unknown price is None, never 0."""

    usd: float | None = None
    source: Literal["reported", "estimated", "mixed", "unknown"] = "unknown"
    """"reported" by the provider, "estimated" from the price list, or "mixed" for a sum of both."""

    def __str__(self) -> str:
        if self.usd is None:
            return "n/a"
        decimals = 2 if self.usd >= 1 else 4
        # Show more decimals if a tiny cost would otherwise look free.
        while self.usd != 0 and round(self.usd, decimals) == 0 and decimals < 10:
            decimals += 1
        amount = f"${self.usd:,.{decimals}f}"
        return amount if self.source == "reported" else f"~{amount}"


def total_cost(costs: Iterable[Cost]) -> Cost:
    """Add costs up. The total is unknown if any of them is, or if there are none."""
    parts = list(costs)
    if not parts or any(part.usd is None for part in parts):
        return Cost()
    total_usd = sum(part.usd or 0 for part in parts)
    # A part that cost nothing, such as a cached call, does not make the source "mixed".
    sources = {part.source for part in parts if part.usd}
    if not sources:
        return Cost(total_usd, parts[0].source)
    if len(sources) == 1:
        return Cost(total_usd, sources.pop())
    return Cost(total_usd, "mixed")


class Spend(Record):
    """The combined usage and cost of some model calls."""

    usage: Usage = Usage()
    cost: Cost = Cost()
    """What this run paid: a replayed call adds nothing."""
    first_cost: Cost = Cost()
    """What the calls cost when they were made, replayed ones included."""
    unread_calls: int = 0
    """Requests that looked like model calls and could not be read, including those that failed or were refused."""
    uncounted_calls: int = 0
    """Answered calls with no token counts. If there are any, the tokens in `usage` are only a part of the total."""

    def __add__(self, other: "Spend") -> "Spend":
        unread_calls = self.unread_calls + other.unread_calls
        if self.usage.calls == 0 or other.usage.calls == 0:
            # A side with no calls has an unknown cost, which must not make the total unknown.
            answered = self if self.usage.calls else other
            return msgspec.structs.replace(answered, unread_calls=unread_calls)
        return Spend(
            usage=self.usage + other.usage,
            cost=total_cost([self.cost, other.cost]),
            first_cost=total_cost([self.first_cost, other.first_cost]),
            unread_calls=unread_calls,
            uncounted_calls=self.uncounted_calls + other.uncounted_calls,
        )
