"""The coordinator's side of `Host`."""

from trialkit.core.settings import Settings
from trialkit.models.admission import Admission
from trialkit.models.cache import RunCache, cache_folder
from trialkit.models.prices import PriceList
from trialkit.store.database import Store
from trialkit.tracing.host import Ask, Outcome, PriceQuery, Slot, Tariff, Ticket


class LocalHost:
    """Answers all the trials of a run, wherever they run. Only the coordinator's loop calls it: no locks."""

    def __init__(self, settings: Settings, store: Store, spent: float = 0.0) -> None:
        """`spent` is the US dollars that a resumed run has already used."""
        self._store = store
        self._prices = PriceList(store.root / "prices.json")
        self._admission = Admission(settings.budget, spent, settings.concurrency)
        folder = cache_folder(settings.cache_dir, store.root)
        self._cache = RunCache(folder, settings.cache, store.secrets, getattr(settings, "cache_caps", {}))

    async def blob(self, key: str) -> bytes | None:
        return self._store.blobs.get(key)

    async def conceal(self, secrets: list[str]) -> None:
        for secret in secrets:
            self._store.secrets.add(secret)

    async def tariff(self, query: PriceQuery) -> Tariff | None:
        return await self._prices.tariff(query)

    async def admit(self, ticket: Ticket, ask: Ask) -> str | None:
        return await self._admission.admit(ticket, ask)

    async def settle(self, ticket: Ticket, outcome: Outcome) -> int:
        return self._admission.settle(ticket, outcome)

    async def recall(self, ticket: Ticket, slot: Slot, patient: bool) -> bytes | None:
        return await self._cache.recall(ticket, slot, patient)

    async def keep(self, ticket: Ticket, slot: Slot, key: bytes, value: bytes) -> str | None:
        return self._cache.keep(ticket, slot, key, value)

    async def explain(self, slot: Slot, key: bytes) -> str:
        return self._cache.explain(slot, key)

    async def release(self, ticket: Ticket) -> None:
        self._admission.release(ticket)
        self._cache.release(ticket)

    def forget(self, trial: str) -> None:
        """A trial has ended or been lost with its worker: release whatever it still holds."""
        self._admission.forget(trial)
        self._cache.forget(trial)

    async def close(self) -> None:
        """The run has ended."""
        self._cache.close()
        await self._prices.close()
