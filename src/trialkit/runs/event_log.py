"""Repairs a run's `events.jsonl`.

The log is written after each commit to the store, so a kill or a full disk can leave it incomplete.
"""

from typing import BinaryIO

import msgspec

from trialkit.disk.backed_dict import DiskBackedDict
from trialkit.runs.events import EVENT_LOG_NAME, build_trial_events
from trialkit.store.database import Store
from trialkit.values.record import Record


class _LogLine(Record):
    """The fields of an event that the repair needs."""

    type: str
    trial: str = ""
    status: str = ""


def repair_event_log(store: Store, run_id: str) -> None:
    """Cut off a half-written end, and add the stored trials that the log lacks. The caller must hold the run's lock."""
    path = store.runs.folder(run_id) / EVENT_LOG_NAME
    encoder = msgspec.json.Encoder()
    with path.open("a+b") as log:
        logged = _truncate_to_complete_entries(log)
        for purpose in ("system", "confirmation"):
            for _, summary in store.trials.iter_summaries(run_id, purpose):
                # The status is part of the key because a retried trial is logged again.
                if summary.id + summary.status in logged:
                    continue
                result = store.trials.get(summary.id)
                if result:
                    log.write(encoder.encode_lines(build_trial_events(run_id, result, summary)))


def _truncate_to_complete_entries(log: BinaryIO) -> DiskBackedDict:
    """Remove whatever follows the last complete entry. Return the id plus status of each trial that remains logged."""
    decoder = msgspec.json.Decoder(_LogLine)
    logged = DiskBackedDict()
    bytes_read = 0
    complete_bytes = 0
    log.seek(0)
    for text in log:
        if not text.endswith(b"\n"):
            break
        try:
            line = decoder.decode(text)
        except ValueError:
            break
        bytes_read += len(text)
        # A trial's "log" events come just before its "trial_finished", and are written again with it.
        if line.type != "log":
            complete_bytes = bytes_read
        if line.type == "trial_finished":
            logged.add(line.trial + line.status)
    log.truncate(complete_bytes)
    return logged
