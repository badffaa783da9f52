"""The files inside a bundle, the records that they hold, and the limits on their size."""

import re
from typing import Any

from trialkit.records.runs import Run
from trialkit.records.scores import Grade
from trialkit.records.trials import Trial
from trialkit.values.record import Record

FORMAT_VERSION = 2
"""Format 2 adds packed spans."""
UNPACKED_FORMAT_VERSION = 1
"""The format of a bundle that has no packed spans, which older releases can therefore open."""

MANIFEST_FILE = "trialkit.json"
TRIALS_FILE = "trials.jsonl"
BASE_FOLDER = "base/"
"""For a run made with `--base`, this folder holds the base's run, laid out like the top level."""

ALLOWED_PATHS = re.compile(r"(base/)?(trialkit\.json|trials\.jsonl|cases/(\d+\.jsonl)?|blobs/([0-9a-f]{64})?)|base/")

MAX_BUNDLE_BYTES = 32 * 1024**3
"""The limit on the uncompressed size of all the files together."""
MAX_ITEM_BYTES = 1024**3
"""The limit on anything that is held in memory at once: a line, an attachment or the manifest."""
MAX_MESSAGE_USES = 100_000_000
"""The limit on the messages in all the calls of one trial together. Each use takes 8 bytes of memory."""
MAX_TRIALS = 50_000_000
MAX_REPEATS = 1_000_000


class ManifestVersion(Record):
    """The one field of the manifest that every version of the format has."""

    version: int


class Manifest(Record, omit_defaults=False):
    """The content of `trialkit.json`."""

    version: int
    run: Run
    trials: int
    """The number of lines in `trials.jsonl`."""
    findings: dict[str, Any]
    missing_blobs: list[str] = []
    """The keys of attachments that the store had already lost when the bundle was written."""


class TrialLine(Record):
    """One line of `trials.jsonl`."""

    place: tuple[int, int, int]
    """The indexes of the trial's eval, variant and case."""
    trial: Trial
    grades: tuple[Grade, ...] = ()
