"""The coordinator's side of `Host`."""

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
    """Answers all the trials of a run, wherever they run. Only the coordinator's loop calls it: no locks."""

    def __init__(
        self, settings: Settings, store: Store, spent: Spending | None = None, spending_log: SpendingLog | None = None
    ) -> None:
        """For a run with a budget, `spent` is what has been charged so far, and new charges go in `spending_log`."""
        self._store = store
        self._settings = settings
        self._spent = spent
        self._spending_log = spending_log
        self._holders: list[RateLimiter | RunCache] = []
        """Each part is made when a trial first needs it, and many runs need none."""

    @cached_property
    def _prices(self) -> PriceList:
        from trialkit.models.pricing.price_list import PriceList

        return PriceList(self._store.root / "prices.json")

    @cached_property
    def _admission(self) -> RateLimiter:
        from trialkit.models.limits.rate_limiter import RateLimiter
        from trialkit.models.limits.spending import Spending

        settings = self._settings
        admission = RateLimiter(settings.budget, self._spent or Spending(), settings.concurrency, self._spending_log)
        self._holders.append(admission)
        return admission

    @cached_property
    def _cache(self) -> RunCache:
        from trialkit.models.cache.run_cache import RunCache, cache_folder

        settings, store = self._settings, self._store
        folder = cache_folder(settings.cache_dir, store.root)
        self._holders.append(cache := RunCache(folder, settings.cache, store.masker, settings.cache_caps))
        return cache

    async def conceal(self, secrets: list[str]) -> None:
        for secret in secrets:
            self._store.secrets.add(secret)

    async def tariff(self, query: PriceQuery) -> PriceTable | None:
        return await self._prices.tariff(query)

    async def admit(self, ticket: Ticket, ask: CallRequest) -> str | None:
        return await self._admission.admit(ticket, ask)

    async def settle(self, ticket: Ticket, outcome: CallReport) -> int:
        return self._admission.settle(ticket, outcome)

    async def recall(self, ticket: Ticket, slot: CacheAddress, patient: bool) -> bytes | None:
        return await self._cache.recall(ticket, slot, patient)

    async def unmask(self, slot: CacheAddress, key: bytes) -> bytes | None:
        return self._cache.unmask(slot, key)

    async def keep(self, ticket: Ticket, slot: CacheAddress, key: bytes, value: bytes) -> str | None:
        return self._cache.keep(ticket, slot, key, value)

    async def explain(self, slot: CacheAddress, key: bytes) -> str:
        return self._cache.explain(slot, key)

    async def release(self, ticket: Ticket) -> None:
        for holder in self._holders:
            holder.release(ticket)

    def forget(self, trial: str) -> None:
        """A trial has ended or been lost with its worker: release whatever it still holds."""
        for holder in self._holders:
            holder.forget(trial)

    async def close(self) -> None:
        """The run has ended."""
        if "_cache" in vars(self):
            self._cache.close()
        if "_prices" in vars(self):
            await self._prices.close()
