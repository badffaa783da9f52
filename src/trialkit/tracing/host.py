"""`Host`: the services that a run offers its trials, and the records that its methods take and return.

The cache, the rate limits and the budget must be shared by all trials, in whichever process they run. So they live in
the coordinator's process, and trials reach them only through this interface.
"""

from typing import Protocol

from trialkit.config.model_aliases import Prices, RateLimits
from trialkit.values.record import Record


class Ticket(Record):
    """Identifies something that a trial holds or waits for in the host, such as a slot under a rate limit.

    The trial creates the ticket itself, so that it can release it even before the host has answered.
    """

    trial: str
    id: str


class CallRequest(Record):
    """A model call that wants to start."""

    limit_key: str
    """Names one model at one host. Calls that have the same key share their rate limits."""
    limits: RateLimits = RateLimits()
    tokens: int = 0
    """An estimate, which is corrected when the call is settled."""
    usd: float | None = None
    """The estimated cost, or None if the price is not known."""
    may_wait: bool = True
    """False if it must not wait for other calls to end, because they may be waiting for it."""


class CallReport(Record):
    """How an admitted call ended."""

    limit_key: str
    seconds: float | None = None
    """How long it took, or None if it failed."""
    tokens: int = 0
    usd: float | None = 0.0
    """None if it may have been billed, at a cost that is not known."""
    throttled: bool = False
    """The provider rejected it because of a rate limit or an overload."""
    pause: float = 0.0
    """The seconds for which the provider asked for no more calls."""


class CacheAddress(Record):
    """The address of one cache entry."""

    namespace: str
    digest: str
    repeat: int = 0
    nth: int = 0
    """How many times the trial had already made this request."""


class PriceTable(Record):
    """A model's prices, which may depend on the length of the input."""

    tiers: tuple[tuple[int, Prices], ...]
    """Pairs of (threshold, prices), in rising order. A call with more input tokens pays those prices for all."""
    search: float = 0.0
    """US dollars for one web search by the provider."""


class PriceQuery(Record):
    """All that decides which prices apply to a call."""

    model: str
    provider: str = ""
    url: str = ""
    service_tier: str = ""
    speed: str = ""


class Host(Protocol):
    """Implemented by `LocalHost` in the coordinator. A trial holds a `HostProxy`, which works from any event loop.

    Arguments are positional. They and the results may cross processes, so each is annotated with a type that msgspec
    can decode, and a method returns a problem as a value rather than raising it.
    """

    async def add_secrets(self, secrets: list[str]) -> None:
        """Mask these values too in everything that is stored from now on."""

    async def get_prices(self, query: PriceQuery) -> PriceTable | None:
        """Return a model's list prices, or None if they are not known."""

    async def admit(self, ticket: Ticket, request: CallRequest) -> str | None:
        """Wait until the rate limits and the budget let a call start. If they never will, return the reason."""

    async def settle(self, ticket: Ticket, report: CallReport) -> int:
        """End an admitted call, and return the number of calls that have succeeded with its `limit_key`."""

    async def read_cache(self, ticket: Ticket, address: CacheAddress, may_wait: bool) -> bytes | None:
        """Return a cache entry's value as JSON, or None on a miss.

        After a miss the ticket holds the address. Other callers that `may_wait` wait until it is written or released.
        """

    async def read_cache_unmasked(self, address: CacheAddress, key: bytes) -> bytes | None:
        """Return an entry's value with its secrets restored. None if they are neither in `key` nor known to the run."""

    async def write_cache(self, ticket: Ticket, address: CacheAddress, key: bytes, value: bytes) -> str | None:
        """Write an entry from JSON, and release its address. If it cannot be written, return the reason."""

    async def explain_cache_miss(self, address: CacheAddress, key: bytes) -> str:
        """Say why the cache has no such entry."""

    async def release(self, ticket: Ticket) -> None:
        """Give up whatever the ticket holds or waits for."""
