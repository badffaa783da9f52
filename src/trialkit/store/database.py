"""`Store`, the entry point to a project's stored results. By default they are in `.trialkit/` at the project's root."""

import os
import shutil
import sqlite3
from collections.abc import Callable
from pathlib import Path
from typing import TYPE_CHECKING, Self, TypeVar

from trialkit.disk.files import DiskFull, is_disk_full
from trialkit.errors import UsageError
from trialkit.masking.reversible import Masker
from trialkit.masking.secrets import Secrets
from trialkit.store.blobs import Blobs
from trialkit.store.cases import Cases
from trialkit.store.connection import connect
from trialkit.store.runs import Runs
from trialkit.store.trials import Trials

if TYPE_CHECKING:
    from concurrent.futures import Future, ThreadPoolExecutor

T = TypeVar("T")

_SQLITE_SERIALIZED = 3  # The value of `sqlite3.threadsafety` at which threads can share a connection.
_MIN_FREE_BYTES = 1024**2


class Store:
    """An open store. Use it as a context manager, and reach its data through `runs`, `cases`, `trials` and `blobs`.

    Secrets are masked in everything before it is written. Unless `create` is set, a store that does not exist is not
    created, and reads as an empty one.
    """

    def __init__(self, root: Path, *, create: bool = False, secrets: Secrets | None = None) -> None:
        self.root = root
        self.secrets = secrets or Secrets(os.environ)
        self.masker = Masker(self.secrets, root / "mask.key")
        try:
            self.db = _open_database(root, create)
        except (OSError, sqlite3.DatabaseError) as error:
            self._raise_if_disk_full(error)
            raise UsageError(
                f"the store {root} cannot be opened: {error}. Move it away, or set TRIALKIT_STORE to another folder."
            ) from None
        self._writer: ThreadPoolExecutor | None = None
        self.blobs = Blobs(root / "blobs")
        self.runs = Runs(self.db, root / "runs", self.secrets)
        self.cases = Cases(self.db, self.secrets)
        self.trials = Trials(self.db, self.blobs, self.masker)

    def submit_write(self, write: Callable[[], T]) -> "Future[T]":
        """Call `write` on the store's writer thread. SQLite releases the GIL, so the caller can work meanwhile."""
        from concurrent.futures import ThreadPoolExecutor

        if self._writer is None:
            self._writer = ThreadPoolExecutor(max_workers=1, thread_name_prefix="trialkit-writer")
        future = self._writer.submit(write)
        if sqlite3.threadsafety < _SQLITE_SERIALIZED:
            # This build of SQLite cannot read while another thread writes, so wait for the write to end.
            future.exception()
        return future

    def close(self) -> None:
        """Wait for pending writes, then close the database."""
        if self._writer:
            self._writer.shutdown()
        self.db.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, error_type: object, error: BaseException | None, traceback: object) -> None:
        try:
            # This must come first, because closing frees the space that the write-ahead log took.
            self._raise_if_disk_full(error)
        finally:
            self.close()

    def _raise_if_disk_full(self, error: BaseException | None) -> None:
        """Replace an error with `DiskFull` if the store's disk has no space left.

        SQLite reports a full disk in several ways, such as "disk I/O error", and none of them says which disk.
        """
        if isinstance(error, DiskFull):
            return
        if not is_disk_full(error) and not isinstance(error, sqlite3.OperationalError):
            return
        existing_folder = next(folder for folder in (self.root, *self.root.absolute().parents) if folder.exists())
        sqlite_says_full = getattr(error, "sqlite_errorname", "") == "SQLITE_FULL"
        if sqlite_says_full or shutil.disk_usage(existing_folder).free < _MIN_FREE_BYTES:
            raise DiskFull(f"the store {self.root}") from None


def _open_database(root: Path, create: bool) -> sqlite3.Connection:
    file = root / "trialkit.db"
    if not file.exists():
        if not create:
            return connect(":memory:")
        root.mkdir(parents=True, exist_ok=True)
        # The store is hidden from git, unless it was put in a folder that already holds the user's own files.
        if root.name == ".trialkit" or not any(root.iterdir()):
            (root / ".gitignore").write_text("*\n")
    return connect(file)
