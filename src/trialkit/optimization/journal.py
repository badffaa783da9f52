"""The stored state of a search: its request, and a log of every result that cost time or money.

The search is deterministic, given the same scores and the same replies from the model. So a resume starts it again from
the beginning, and takes those from the log until the log runs out.
"""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

import msgspec
from filelock import FileLock, Timeout

from trialkit.disk.files import write_atomically
from trialkit.errors import UsageError
from trialkit.optimization.request import SearchRequest
from trialkit.records.usage import Spend
from trialkit.values.record import Record

_SEARCHES_FOLDER = "optimize"
_SEARCH_FILE = "search.json"


class Search(Record):
    """What is stored about a search when it starts."""

    id: str
    started: float
    request: SearchRequest
    fingerprint: str
    """The target's fingerprint. A resume is refused if it has changed."""
    held_out_run: str
    """The id that the run on the held-out cases has, or will have."""


class CaseResult(Record, tag="result"):
    """How one text did on one development case."""

    text: str
    """A digest of the text."""
    case: str
    score: float
    """From 0 to 1. It is what the search maximises."""
    pass_rate: float
    output: str
    feedback: str


class Proposal(Record, tag="proposal"):
    """The model's reply when it was asked for a new text."""

    reply: str
    spend: Spend


class BatchStarted(Record, tag="batch started"):
    """A temporary run has started. If the process is killed, this says where to find what it spent."""

    run: str


class BatchEnded(Record, tag="batch ended"):
    """A temporary run has ended, and has been charged this much against the budget."""

    run: str
    usd: float
    spend: Spend = Spend()


Entry = CaseResult | Proposal | BatchStarted | BatchEnded


class Journal:
    """The log of one search. Only the process that holds the search's lock may use it."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.results: dict[tuple[str, str], CaseResult] = {}
        """By the digest of the text and the id of the case."""
        self.proposals: list[Proposal] = []
        self.unended_runs: set[str] = set()
        self.spend = Spend()
        """What the model's proposals and the development trials have used."""
        self.spent_usd = 0.0
        """What they have been charged against the budget. Unlike `spend`, it is never unknown."""
        self._path = folder / "journal.jsonl"
        if self._path.exists():
            for line in self._path.read_bytes().split(b"\n"):
                with suppress(ValueError):  # A line that a kill cut short. Its work is done again.
                    self._apply(msgspec.json.decode(line, type=Entry))

    def append(self, *entries: Entry) -> None:
        # The line break comes first, so that a line which was cut short cannot damage the next one.
        with self._path.open("ab") as file:
            file.write(b"\n" + msgspec.json.Encoder().encode_lines(entries))
        for entry in entries:
            self._apply(entry)

    def _apply(self, entry: Entry) -> None:
        match entry:
            case CaseResult():
                self.results[entry.text, entry.case] = entry
            case Proposal():
                self.proposals.append(entry)
                self.spend += entry.spend
                self.spent_usd += entry.spend.cost.usd or 0
            case BatchStarted():
                self.unended_runs.add(entry.run)
            case BatchEnded():
                self.unended_runs.discard(entry.run)
                self.spend += entry.spend
                self.spent_usd += entry.usd


@contextmanager
def open_journal(store_folder: Path, search: Search) -> Iterator[Journal]:
    """Lock a search, store its record, and yield its journal."""
    folder = store_folder / _SEARCHES_FOLDER / search.id
    folder.mkdir(parents=True, exist_ok=True)
    try:
        lock = FileLock(folder / "lock").acquire(timeout=0)
    except Timeout:
        raise UsageError(f"search {search.id} is still running in another process") from None
    with lock:
        write_atomically(folder / _SEARCH_FILE, msgspec.json.encode(search))
        yield Journal(folder)


def list_searches(store_folder: Path) -> list[Search]:
    """Return the stored searches, newest first. One whose record is damaged is left out."""
    searches = []
    for path in (store_folder / _SEARCHES_FOLDER).glob(f"*/{_SEARCH_FILE}"):
        with suppress(ValueError):
            searches.append(msgspec.json.decode(path.read_bytes(), type=Search))
    return sorted(searches, key=lambda search: search.started, reverse=True)
