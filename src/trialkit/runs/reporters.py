"""The user's reporters. Each has a thread of its own, so that a slow or broken one cannot hold up the run."""

import threading
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import SpooledTemporaryFile

import msgspec

from trialkit.config.settings import ReporterEntry
from trialkit.project.plugins import load_named
from trialkit.runs.events import Event

_PATIENCE = 10  # Seconds that a reporter gets for one event, once the run has ended.
_IN_MEMORY = 4 * 1024**2
_MOST_BEHIND = 1024**3


class _Backlog:
    """Events that wait for one reader: in memory while they are few, and then on disk."""

    def __init__(self) -> None:
        self._file = SpooledTemporaryFile(_IN_MEMORY)  # noqa: SIM115
        self._size = 0
        self._changed = threading.Condition()
        self.ended = False

    def put(self, event: Event) -> None:
        with self._changed:
            if self._size > _MOST_BEHIND:
                raise OSError("more than 1 GB of events were waiting")
            self._size += self._file.write(msgspec.json.encode(event) + b"\n")
            self._changed.notify()

    def end(self) -> None:
        with self._changed:
            self.ended = True
            self._changed.notify()

    def __iter__(self) -> Iterator[Event]:
        """The reader takes all that waits as one file, and the writer starts another."""
        last = False
        while not last:
            with self._changed:
                self._changed.wait_for(lambda: self._size or self.ended)
                taken, last = self._file, self.ended
                self._file, self._size = SpooledTemporaryFile(_IN_MEMORY), 0  # noqa: SIM115
            with taken:
                taken.seek(0)
                yield from (msgspec.json.decode(line) for line in taken if line.endswith(b"\n"))
        self._file.close()


class Reporter:
    """A function is called as `function(event, **options)`. A class is made with the options, and then called."""

    def __init__(self, entry: str | ReporterEntry, root: Path) -> None:
        self._entry = ReporterEntry(entry) if isinstance(entry, str) else entry
        self._target = load_named(self._entry.use, root, "reporter")
        self._backlog = _Backlog()
        self._handled = 0
        self._problem = ""
        self._thread = threading.Thread(target=self._serve, name="trialkit-reporter", daemon=True)
        self._thread.start()

    def __call__(self, event: Event) -> None:
        try:
            if not self._backlog.ended:
                self._backlog.put(event)
        except OSError as error:
            self._give_up(f"fell behind, and missed the rest of the run: {error}")

    def _serve(self) -> None:
        target, options = self._target, self._entry.options
        try:
            report = target(**options) if isinstance(target, type) else partial(target, **options)
            for event in self._backlog:
                try:
                    report(event)
                except BaseException as error:
                    self._problem = self._problem or _raised(error)
                self._handled += 1
        except BaseException as error:
            self._give_up(_raised(error))

    def _give_up(self, problem: str) -> None:
        self._problem = self._problem or problem
        self._backlog.end()

    def close(self, wait: bool) -> list[str]:
        """Let it catch up for as long as it makes progress. Returns a warning if it went wrong."""
        self._backlog.end()
        handled = -1
        while self._thread.is_alive() and handled != self._handled:
            handled = self._handled
            self._thread.join(_PATIENCE if wait else 0.1)
            if not wait:
                break
        problem = self._problem or ("was still busy when the run ended" if self._thread.is_alive() else "")
        return [f"the reporter {self._entry.use} {problem}"] if problem else []


def _raised(error: BaseException) -> str:
    return f"raised {type(error).__name__}: {error}"
