"""A run's `events.jsonl`. It is written after each commit, so a kill or a full disk can leave it behind the store."""

import sqlite3
from collections.abc import Iterator
from contextlib import closing
from typing import Any, BinaryIO

import msgspec

from trialkit.core.disk import room_for
from trialkit.core.record import Record
from trialkit.core.trials import Result
from trialkit.store.database import Store
from trialkit.tracing.clock import now


class _Line(Record):
    type: str
    trial: str = ""
    status: str = ""


def events_of(run: str, result: Result) -> Iterator[dict[str, Any]]:
    """What is told of a trial once it is stored."""
    trial, status = result.trial, result.status
    about = {"run": run, "trial": trial.id, "eval": trial.eval}
    for log in trial.logs:
        if log.kind == "event":
            yield {"type": "log", "time": log.time, **about, "event": log.text, "data": log.data}
    yield {
        "type": "trial_finished",
        "time": now(),
        **about,
        "case": trial.case,
        "variant": trial.variant,
        "repeat": trial.repeat,
        "purpose": trial.purpose,
        "status": status,
        "scores": {measure: grade.value for measure, grade in result.standing.items() if grade.value is not None},
        "error": str(result.error) if status == "errored" else None,
        "duration": trial.duration,
    }


def mend_log(store: Store, run: str) -> None:
    """Cut off a torn end, and add the stored trials that the log lacks. The caller has claimed the run."""
    file = store.runs.folder(run) / "events.jsonl"
    # A nameless database moves to disk as it grows, which a set of a million ids would not.
    with room_for(file), file.open("a+b") as log, closing(sqlite3.connect("")) as db:
        db.execute("CREATE TABLE logged (trial, status, PRIMARY KEY (trial, status)) WITHOUT ROWID")
        db.executemany("INSERT OR IGNORE INTO logged VALUES (?, ?)", _keep_whole(log))
        for purpose in ("system", "confirmation"):
            for _, brief in store.trials.briefs(run, purpose):
                known = db.execute("SELECT 1 FROM logged WHERE (trial, status) = (?, ?)", (brief.id, brief.status))
                if not known.fetchone() and (result := store.trials.get(brief.id)):
                    log.write(msgspec.json.Encoder().encode_lines(events_of(run, result)))


def _keep_whole(log: BinaryIO) -> Iterator[tuple[str, str]]:
    """The id and status of each trial that is logged in full. What follows the last whole entry is removed."""
    decode, read, whole = msgspec.json.Decoder(_Line).decode, 0, 0
    log.seek(0)
    for text in log:
        try:
            line = decode(text if text.endswith(b"\n") else b"")
        except ValueError:
            break
        read += len(text)
        if line.type != "log":  # Those come just before their trial's end, and are written again with it.
            whole = read
        if line.type == "trial_finished":
            yield line.trial, line.status
    log.truncate(whole)
