"""Tokens and money."""

from collections.abc import Iterable
from operator import add
from typing import Any, Literal

import msgspec

from trialkit.values.record import Record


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
    unread_calls: int = 0
    """Requests that looked like model calls and could not be read, including those that failed or were refused."""
    uncounted_calls: int = 0
    """Answered calls with no token counts. If there are any, the tokens in `usage` are only a part of the total."""

    def __add__(self, other: "Spend") -> "Spend":
        unread_calls = self.unread_calls + other.unread_calls
        if not (self.usage.calls and other.usage.calls):
            answered = self if self.usage.calls else other
            return msgspec.structs.replace(answered, unread_calls=unread_calls)
        return Spend(
            self.usage + other.usage,
            total_cost([self.cost, other.cost]),
            total_cost([self.first_cost, other.first_cost]),
            unread_calls,
            self.uncounted_calls + other.uncounted_calls,
        )
