"""Tokens and money."""

from collections.abc import Iterable
from operator import add
from typing import Literal

import msgspec

from trialkit.core.record import Record


class Usage(Record, omit_defaults=False):
    """`input_tokens` includes cache reads and writes, and `output_tokens` includes reasoning."""

    calls: int = 0
    cached_calls: int = 0
    input_tokens: int = 0
    output_tokens: int = 0
    cache_read_tokens: int = 0
    cache_write_tokens: int = 0
    reasoning_tokens: int = 0

    def __add__(self, other: "Usage") -> "Usage":
        return Usage(*map(add, msgspec.structs.astuple(self), msgspec.structs.astuple(other)))


class Cost(Record, omit_defaults=False):
    """US dollars. An unknown price is None, never 0."""

    usd: float | None = None
    source: Literal["reported", "estimated", "mixed", "unknown"] = "unknown"

    def __str__(self) -> str:
        if self.usd is None:
            return "n/a"
        digits = 2 if self.usd >= 1 else 4
        while self.usd and not round(self.usd, digits) and digits < 10:  # What cost something must not read as free.
            digits += 1
        return f"{'' if self.source == 'reported' else '~'}${self.usd:,.{digits}f}"


def total_cost(costs: Iterable[Cost]) -> Cost:
    """The sum, which is unknown if any part is, or if there are no parts."""
    parts = list(costs)
    if not parts or any(part.usd is None for part in parts):
        return Cost()
    sources = {part.source for part in parts if part.usd} or {parts[0].source}
    return Cost(sum(part.usd or 0 for part in parts), sources.pop() if len(sources) == 1 else "mixed")


class Spend(Record):
    """What some model calls used."""

    usage: Usage = Usage()
    cost: Cost = Cost()
    """What this run paid: a replayed call adds nothing."""
    first_cost: Cost = Cost()
    """What the calls cost when they were made, replayed ones included."""

    def __add__(self, other: "Spend") -> "Spend":
        if not (self.usage.calls and other.usage.calls):
            return self if self.usage.calls else other
        return Spend(
            self.usage + other.usage,
            total_cost([self.cost, other.cost]),
            total_cost([self.first_cost, other.first_cost]),
        )
