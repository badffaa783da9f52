"""Runs the user's reporters. Each has a thread of its own, so that a slow or broken one cannot hold up the run."""

import threading
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import SpooledTemporaryFile

import msgspec

from trialkit.config.settings import ReporterEntry
from trialkit.project.plugins import ImportFailed, load_callable
from trialkit.runs.events import Event

_SECONDS_PER_EVENT = 10  # How long a reporter may take over one event, once the run has ended.
_MAX_BYTES_IN_MEMORY = 4 * 1024**2
_MAX_BACKLOG_BYTES = 1024**3


class _Backlog:
    """A queue of events for one reader. It is in memory while it is short, and then moves to disk."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(_MAX_BYTES_IN_MEMORY)  # noqa: SIM115
        self._size = 0
        self._changed = threading.Condition()
        self.ended = False

    def put(self, event: Event) -> None:
        with self._changed:
            if self._size > _MAX_BACKLOG_BYTES:
                raise OSError("more than 1 GB of events were waiting")
            self._size += self._file.write(msgspec.json.encode(event) + b"\n")
            self._changed.notify()

    def end(self) -> None:
        """Let the reader stop once it has read the events that are waiting."""
        with self._changed:
            self.ended = True
            self._changed.notify()

    def __iter__(self) -> Iterator[Event]:
        is_last_batch = False
        while not is_last_batch:
            # The reader takes the whole file and gives the writer a new one, so that it can read without the lock.
            with self._changed:
                self._changed.wait_for(lambda: self._size or self.ended)
                batch = self._file
                is_last_batch = self.ended
                self._file = SpooledTemporaryFile(_MAX_BYTES_IN_MEMORY)  # noqa: SIM115
                self._size = 0
            with batch:
                batch.seek(0)
                for line in batch:
                    if line.endswith(b"\n"):  # A full disk can leave half a line.
                        yield msgspec.json.decode(line)
        self._file.close()


class Reporter:
    """A listener that passes events to one reporter from the config.

    A function is called as `function(event, **options)`. A class is instantiated with the options, and then called.
    """

    def __init__(self, entry: str | ReporterEntry, root: Path) -> None:
        self._entry = ReporterEntry(entry) if isinstance(entry, str) else entry
        self._backlog = _Backlog()
        self._handled_count = 0
        self._first_problem = ""
        self._thread = threading.Thread(target=self._deliver_events, name="trialkit-reporter", daemon=True)
        try:
            self._target = load_callable(self._entry.use, root, "reporter")
        except ImportFailed as error:
            self._record_problem(f"got no events, because importing it {_describe_error(error.__cause__ or error)}")
            self._backlog.end()
        else:
            self._thread.start()

    def __call__(self, event: Event) -> None:
        if self._backlog.ended:
            return
        try:
            self._backlog.put(event)
        except OSError as error:
            self._record_problem(f"fell behind, and missed the rest of the run: {error}")
            self._backlog.end()

    def close(self, wait: bool) -> list[str]:
        """Stop the reporter, and return a warning if it went wrong. With `wait`, let it catch up first."""
        self._backlog.end()
        if wait:
            self._wait_while_progressing()
        elif self._thread.is_alive():
            self._thread.join(0.1)
        if self._thread.is_alive():
            self._record_problem("was still busy when the run ended")
        if not self._first_problem:
            return []
        return [f"the reporter {self._entry.use} {self._first_problem}"]

    def _wait_while_progressing(self) -> None:
        while self._thread.is_alive():
            handled_before = self._handled_count
            self._thread.join(_SECONDS_PER_EVENT)
            if self._handled_count == handled_before:
                return

    def _deliver_events(self) -> None:
        target = self._target
        options = self._entry.options
        try:
            report = target(**options) if isinstance(target, type) else partial(target, **options)
            for event in self._backlog:
                try:
                    report(event)
                except BaseException as error:  # It still gets the later events.
                    self._record_problem(_describe_error(error))
                self._handled_count += 1
        except BaseException as error:
            self._record_problem(_describe_error(error))
            self._backlog.end()

    def _record_problem(self, problem: str) -> None:
        if not self._first_problem:
            self._first_problem = problem


def _describe_error(error: BaseException) -> str:
    return f"raised {type(error).__name__}: {error}"
