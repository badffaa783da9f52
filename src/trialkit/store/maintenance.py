"""Inspects a store as a whole, and archives runs."""

import sqlite3
from contextlib import closing
from pathlib import Path

from trialkit.errors import UsageError
from trialkit.records.runs import Run
from trialkit.store.database import Store
from trialkit.store.migrations import get_schema_version
from trialkit.store.runs import decode_run


def read_schema_version(root: Path) -> int | None:
    """Return a store's schema version, or None if there is no store. Unlike opening it, this does not upgrade it."""
    file = root / "trialkit.db"
    if not file.is_file():
        return None
    try:
        with closing(sqlite3.connect(file)) as db:
            return get_schema_version(db)
    except sqlite3.DatabaseError as error:
        raise UsageError(f"the store {root} cannot be opened: {error}") from None


def list_all_runs(store: Store) -> list[tuple[Run, bool]]:
    """Return every run with whether it is archived, newest first. A run's state is the one that was last saved."""
    rows = store.db.execute("SELECT record, archived FROM runs ORDER BY started DESC, seq DESC")
    return [(decode_run(record), bool(archived)) for record, archived in rows]


def set_archived(store: Store, run_id: str, archived: bool) -> None:
    store.db.execute("UPDATE runs SET archived = ? WHERE id = ?", (archived, run_id))


def find_active_runs(store: Store) -> set[str]:
    """Return the ids of the runs that a process has claimed, including those that have not been saved yet."""
    return {folder.name for folder in store.root.glob("runs/*") if store.runs.is_claimed(folder.name)}
