"""The store: `.trialkit/` at the project's root."""

import os
import shutil
import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar

from trialkit.core.disk import DiskFull, is_full
from trialkit.core.errors import UsageError
from trialkit.core.masking import Masker
from trialkit.core.secrets import Secrets
from trialkit.store.blobs import Blobs
from trialkit.store.cases import Cases
from trialkit.store.connection import connect
from trialkit.store.runs import Runs
from trialkit.store.trials import Trials

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

T = TypeVar("T")

_SERIALISED = 3
_NEARLY_FULL = 1024**2


class Store:
    """Whatever is written is masked with `secrets` first. Without `create`, a missing store reads as an empty one."""

    def __init__(self, root: Path, *, create: bool = False, secrets: Secrets | None = None) -> None:
        self.root = root
        self.secrets = secrets or Secrets(os.environ)
        self.masker = Masker(self.secrets, root / "mask.key")
        file = root / "trialkit.db"
        try:
            if create and not file.exists():
                root.mkdir(parents=True, exist_ok=True)
                if root.name == ".trialkit" or not any(root.iterdir()):  # The user's own folder is not ours to hide.
                    (root / ".gitignore").write_text("*\n")
            self.db = connect(file if create or file.exists() else ":memory:")
        except (OSError, sqlite3.DatabaseError) as error:
            self._tell_if_full(error)
            raise UsageError(
                f"the store {root} cannot be opened: {error}. Move it away, or set TRIALKIT_STORE to another folder."
            ) from None
        self._writer: ThreadPoolExecutor | None = None
        self.blobs = Blobs(root / "blobs")
        self.runs = Runs(self.db, root / "runs", self.secrets)
        self.cases = Cases(self.db, self.secrets)
        self.trials = Trials(self.db, self.blobs, self.masker)

    def aside(self, write: Callable[[], T]) -> "Future[T]":
        """Do a write on the store's own thread. SQLite lets go of the GIL, so it runs beside the caller."""
        from concurrent.futures import ThreadPoolExecutor

        self._writer = self._writer or ThreadPoolExecutor(1, "trialkit-writer")
        written = self._writer.submit(write)
        if sqlite3.threadsafety < _SERIALISED:  # This build cannot read while another thread writes.
            written.exception()
        return written

    def close(self) -> None:
        if self._writer:
            self._writer.shutdown()
        self.db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, _: object, error: BaseException | None, __: object) -> None:
        try:
            self._tell_if_full(error)  # Before closing, which frees the room that the write-ahead log took.
        finally:
            self.close()

    def _tell_if_full(self, error: BaseException | None) -> None:
        """SQLite has several errors for it, such as "disk I/O error", and none says which disk."""
        if isinstance(error, DiskFull) or not (is_full(error) or isinstance(error, sqlite3.OperationalError)):
            return
        nearest = next(folder for folder in (self.root, *self.root.absolute().parents) if folder.exists())
        if getattr(error, "sqlite_errorname", "") == "SQLITE_FULL" or shutil.disk_usage(nearest).free < _NEARLY_FULL:
            raise DiskFull(f"the store {self.root}") from None
