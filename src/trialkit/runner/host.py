"""The coordinator's side of `Host`, whose docstrings describe these methods."""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from trialkit.config.settings import Settings
    from trialkit.models.cache.run_cache import RunCache
    from trialkit.models.limits.rate_limiter import RateLimiter
    from trialkit.models.limits.spending import Spending, SpendingLog
    from trialkit.models.pricing.price_list import PriceList
    from trialkit.store.database import Store
    from trialkit.tracing.host import CacheAddress, CallReport, CallRequest, PriceQuery, PriceTable, Ticket


class LocalHost:
    """Serves all the trials of a run, wherever they run. Only the coordinator's loop calls it, so it needs no locks.

    Each service is imported and created when a trial first needs it, because many runs need none.
    """

    def __init__(
        self, settings: Settings, store: Store, spent: Spending | None = None, spending_log: SpendingLog | None = None
    ) -> None:
        """For a run with a budget, `spent` is what has been charged so far, and new charges go in `spending_log`."""
        self._store = store
        self._settings = settings
        self._spent = spent
        self._spending_log = spending_log
        self._ticket_services: list[RateLimiter | RunCache] = []
        """The services created so far in which a ticket can hold something."""

    @cached_property
    def _prices(self) -> PriceList:
        from trialkit.models.pricing.price_list import PriceList

        return PriceList(self._store.root / "prices.json")

    @cached_property
    def _rate_limiter(self) -> RateLimiter:
        from trialkit.models.limits.rate_limiter import RateLimiter
        from trialkit.models.limits.spending import Spending

        settings = self._settings
        rate_limiter = RateLimiter(settings.budget, self._spent or Spending(), settings.concurrency, self._spending_log)
        self._ticket_services.append(rate_limiter)
        return rate_limiter

    @cached_property
    def _cache(self) -> RunCache:
        from trialkit.models.cache.run_cache import RunCache, cache_folder

        settings = self._settings
        store = self._store
        folder = cache_folder(settings.cache_dir, store.root)
        cache = RunCache(folder, settings.cache, store.masker, settings.cache_caps, settings.cache_ignore)
        self._ticket_services.append(cache)
        return cache

    async def add_secrets(self, secrets: list[str]) -> None:
        for secret in secrets:
            self._store.secrets.add(secret)

    async def get_prices(self, query: PriceQuery) -> PriceTable | None:
        return await self._prices.get_prices(query)

    async def admit(self, ticket: Ticket, request: CallRequest) -> str | None:
        return await self._rate_limiter.admit(ticket, request)

    async def settle(self, ticket: Ticket, report: CallReport) -> int:
        return self._rate_limiter.settle(ticket, report)

    async def read_cache(self, ticket: Ticket, address: CacheAddress, may_wait: bool) -> bytes | None:
        return await self._cache.read(ticket, address, may_wait)

    async def read_cache_unmasked(self, address: CacheAddress, key: bytes) -> bytes | None:
        return self._cache.unmask(address, key)

    async def write_cache(self, ticket: Ticket, address: CacheAddress, key: bytes, value: bytes) -> str | None:
        return self._cache.write(ticket, address, key, value)

    async def explain_cache_miss(self, address: CacheAddress, key: bytes) -> str:
        return self._cache.explain_miss(address, key)

    async def release(self, ticket: Ticket) -> None:
        for service in self._ticket_services:
            service.release(ticket)

    def forget(self, trial: str) -> None:
        """Release whatever a trial still holds, once it has ended or been lost with its worker."""
        for service in self._ticket_services:
            service.forget(trial)

    def list_warnings(self) -> list[str]:
        """Return what the run's summary should say about the shared services."""
        return self._cache.warnings if "_cache" in vars(self) else []

    async def close(self) -> None:
        """Close the services that were created. A `cached_property` appears in `vars(self)` once it is used."""
        if "_cache" in vars(self):
            self._cache.close()
        if "_prices" in vars(self):
            await self._prices.close()
