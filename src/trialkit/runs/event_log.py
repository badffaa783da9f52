"""A run's `events.jsonl`. It is written after each commit, so a kill or a full disk can leave it behind the store."""

from typing import BinaryIO

import msgspec

from trialkit.disk.backed_dict import DiskBackedDict
from trialkit.runs.events import events_of
from trialkit.store.database import Store
from trialkit.values.record import Record


class _Line(Record):
    type: str
    trial: str = ""
    status: str = ""


def mend_log(store: Store, run: str) -> None:
    """Cut off a torn end, and add the stored trials that the log lacks. The caller has claimed the run."""
    with (store.runs.folder(run) / "events.jsonl").open("a+b") as log:
        logged = _keep_whole(log)
        for purpose in ("system", "confirmation"):
            for _, brief in store.trials.iter_summaries(run, purpose):
                if brief.id + brief.status not in logged and (result := store.trials.get(brief.id)):
                    log.write(msgspec.json.Encoder().encode_lines(events_of(run, result, brief)))


def _keep_whole(log: BinaryIO) -> DiskBackedDict:
    """The id and status of each trial that is logged in full. What follows the last whole entry is removed."""
    decode, logged, read, whole = msgspec.json.Decoder(_Line).decode, DiskBackedDict(), 0, 0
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
            logged.add(line.trial + line.status)
    log.truncate(whole)
    return logged
