"""The store's schema, as a list of migrations.

Never edit a migration that has been released. To change the schema, add one to the end. A store's schema version is the
number of migrations that have been applied to it.
"""

import sqlite3

from trialkit.errors import UsageError

MIGRATIONS = [
    """
    CREATE TABLE runs (
        seq INTEGER PRIMARY KEY AUTOINCREMENT,
        id TEXT NOT NULL UNIQUE,
        started REAL NOT NULL,
        heartbeat REAL NOT NULL,
        temporary INTEGER NOT NULL,
        archived INTEGER NOT NULL DEFAULT 0,
        record BLOB NOT NULL,
        summary BLOB
    );
    CREATE INDEX runs_by_start ON runs (started);

    -- What a run worked out with the user's code, or with other runs, and could not be derived from its trials.
    CREATE TABLE findings (
        run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
        name TEXT NOT NULL,
        record BLOB NOT NULL,
        PRIMARY KEY (run, name)
    );

    -- Runs on the same cases share one dataset.
    CREATE TABLE datasets (seq INTEGER PRIMARY KEY, key TEXT NOT NULL UNIQUE, complete INTEGER NOT NULL DEFAULT 0);
    CREATE TABLE cases (
        dataset INTEGER NOT NULL REFERENCES datasets ON DELETE CASCADE,
        position INTEGER NOT NULL,
        id TEXT NOT NULL,
        digest TEXT NOT NULL,
        fields BLOB NOT NULL,
        UNIQUE (dataset, position)
    );

    -- eval, variant and position are indexes into the run's evals, that eval's variants and its dataset. A trial that
    -- is stored again gets a new seq, so a reader that follows seq sees every change.
    CREATE TABLE trials (
        seq INTEGER PRIMARY KEY AUTOINCREMENT,
        id TEXT NOT NULL UNIQUE,
        run INTEGER NOT NULL REFERENCES runs ON DELETE CASCADE,
        purpose TEXT NOT NULL,
        eval INTEGER NOT NULL,
        variant INTEGER NOT NULL,
        position INTEGER NOT NULL,
        repeat INTEGER NOT NULL,
        status TEXT NOT NULL,
        brief BLOB NOT NULL
    );
    CREATE UNIQUE INDEX trials_by_place ON trials (run, purpose, eval, variant, position, repeat);

    -- A record is JSON or, when it is large, the key of a blob.
    CREATE TABLE records (trial INTEGER PRIMARY KEY REFERENCES trials ON DELETE CASCADE, record BLOB NOT NULL);
    CREATE TABLE scores (
        trial INTEGER NOT NULL REFERENCES trials ON DELETE CASCADE,
        name TEXT NOT NULL,
        scorer TEXT NOT NULL,
        grading TEXT NOT NULL,
        source TEXT NOT NULL,
        value REAL,
        record BLOB NOT NULL,
        UNIQUE (trial, name, scorer, grading, source)
    );
    """,
    """
    CREATE INDEX trials_not_passed ON trials (run, purpose, status, eval, variant, position, repeat)
        WHERE status != 'passed';
    CREATE INDEX scores_by_hand ON scores (trial, name) WHERE source = 'manual' AND value IS NOT NULL;
    """,
    """
    -- No table changes, but a record may now hold packed spans. An older release would read such a trial as having no
    -- spans, so the new version number keeps it from opening the store.
    SELECT 1;
    """,
    """
    -- A manual grade now holds each person's reviews, and has no value if they are only notes. An older release would
    -- drop the reviews when it stored the trial again.
    CREATE INDEX scores_reviewed ON scores (trial)
        WHERE source = 'manual' AND (value IS NOT NULL OR instr(CAST(record AS TEXT), '"reviews":'));
    """,
]


def get_schema_version(db: sqlite3.Connection) -> int:
    """Return the schema version of a store. Raise `UsageError` if it is too new for this release."""
    version: int = db.execute("PRAGMA user_version").fetchone()[0]
    if version > len(MIGRATIONS):
        raise UsageError(f"this store has format {version}, which a newer trialkit wrote. Upgrade trialkit to open it.")
    return version


def migrate(db: sqlite3.Connection) -> None:
    """Apply the migrations that the store lacks, inside the caller's transaction."""
    for migration in MIGRATIONS[get_schema_version(db) :]:
        # `executescript` would commit the transaction, so the statements are executed one at a time.
        for statement in migration.split(";\n"):
            db.execute(statement)
    db.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")
