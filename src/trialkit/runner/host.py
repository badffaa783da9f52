"""The coordinator's side of `Host`."""

from trialkit.core.settings import Settings
from trialkit.store.database import Store


class LocalHost:
    """Answers all the trials of a run, wherever they run. Only the coordinator's loop calls it: no locks."""

    def __init__(self, settings: Settings, store: Store, spent: float = 0.0) -> None:
        """`spent` is the US dollars that a resumed run has already used."""
        self._store = store

    async def blob(self, key: str) -> bytes | None:
        return self._store.blobs.get(key)

    def forget(self, trial: str) -> None:
        """A trial has ended or been lost with its worker: release whatever it still holds."""

    async def close(self) -> None:
        """The run has ended."""
