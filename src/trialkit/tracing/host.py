"""All that a trial can ask of the run that it belongs to."""

from typing import Protocol

from trialkit.config.model_aliases import Prices, RateLimits
from trialkit.values.record import Record


class Ticket(Record):
    """Names something that a trial holds in the host. The trial makes it, so it can give up before any answer."""

    trial: str
    id: str


class CallRequest(Record):
    """A model call that wants to start."""

    gate: str
    """Calls with one gate share their limits."""
    limits: RateLimits = RateLimits()
    tokens: int = 0
    """A guess, until the call is settled."""
    usd: float | None = None
    """Likewise."""
    patient: bool = True
    """False if it must not wait for other calls to end, because they may be waiting for it."""


class CallReport(Record):
    """How an admitted call ended."""

    gate: str
    seconds: float | None = None
    """What it took, if it succeeded."""
    tokens: int = 0
    usd: float | None = 0.0
    """None if it may have been billed, at a cost that is not known."""
    throttled: bool = False
    pause: float = 0.0
    """Seconds for which the provider said that it has no room."""


class CacheAddress(Record):
    """The address of one cache entry."""

    namespace: str
    digest: str
    repeat: int = 0
    nth: int = 0
    """How often the trial had already made this request."""


class PriceTable(Record):
    tiers: tuple[tuple[int, Prices], ...]
    """Rising: each holds for the whole of a call whose input is over its number of tokens."""
    search: float = 0.0
    """US dollars for one web search by the provider."""


class PriceQuery(Record):
    model: str
    provider: str = ""
    url: str = ""
    service_tier: str = ""
    speed: str = ""


class Host(Protocol):
    """Lives with the coordinator; a trial holds a proxy that works from any thread's event loop.

    Arguments are positional. They and the results may cross processes, so each is annotated with a type that msgspec
    can decode, and a method answers with a value rather than raising.
    """

    async def conceal(self, secrets: list[str]) -> None:
        """Mask these too in all that is stored."""

    async def tariff(self, query: PriceQuery) -> PriceTable | None:
        """A model's list price."""

    async def admit(self, ticket: Ticket, ask: CallRequest) -> str | None:
        """Wait until the limits and the budget let a call start, or say why it never can."""

    async def settle(self, ticket: Ticket, outcome: CallReport) -> int:
        """End an admitted call. Gives the number of calls that have succeeded at its gate."""

    async def recall(self, ticket: Ticket, slot: CacheAddress, patient: bool) -> bytes | None:
        """An entry's value, as JSON. After a miss the ticket holds the slot, and patient callers wait for it."""

    async def unmask(self, slot: CacheAddress, key: bytes) -> bytes | None:
        """An entry's value with its secrets put back, or None if they are neither in `key` nor known to the run."""

    async def keep(self, ticket: Ticket, slot: CacheAddress, key: bytes, value: bytes) -> str | None:
        """Write an entry from JSON and free its slot. Says why, if it could not be written."""

    async def explain(self, slot: CacheAddress, key: bytes) -> str:
        """Why there is no such entry."""

    async def release(self, ticket: Ticket) -> None:
        """Give up whatever the ticket holds or waits for."""
