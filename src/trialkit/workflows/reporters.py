"""The user's reporters. Each has a thread of its own, so that a slow or broken one cannot hold up the run."""

import threading
from functools import partial
from pathlib import Path
from queue import SimpleQueue

from trialkit.core.settings import ReporterEntry
from trialkit.core.values import fresh
from trialkit.project.plugins import load_named
from trialkit.workflows.events import Event

_PATIENCE = 10  # Seconds that a reporter gets for one event, once the run has ended.


class Reporter:
    """A function is called as `function(event, **options)`. A class is made with the options, and then called."""

    def __init__(self, entry: str | ReporterEntry, root: Path) -> None:
        self._entry = ReporterEntry(entry) if isinstance(entry, str) else entry
        self._target = load_named(self._entry.use, root, "reporter")
        self._events: SimpleQueue[Event | None] = SimpleQueue()
        self._handled = 0
        self._problem = ""
        self._thread = threading.Thread(target=self._serve, name="trialkit-reporter", daemon=True)
        self._thread.start()

    def __call__(self, event: Event) -> None:
        if self._thread.is_alive():
            self._events.put(event)

    def _serve(self) -> None:
        target, options = self._target, self._entry.options
        try:
            report = target(**options) if isinstance(target, type) else partial(target, **options)
        except BaseException as error:
            self._problem = f"raised {type(error).__name__}: {error}"
            return
        while event := self._events.get():
            try:
                report(fresh(event))
            except BaseException as error:
                self._problem = self._problem or f"raised {type(error).__name__}: {error}"
            self._handled += 1

    def close(self, wait: bool) -> list[str]:
        """Let it catch up for as long as it makes progress. Returns a warning if it went wrong."""
        self._events.put(None)
        handled = -1
        while self._thread.is_alive() and handled != self._handled:
            handled = self._handled
            self._thread.join(_PATIENCE if wait else 0.1)
            if not wait:
                break
        problem = self._problem or ("was still busy when the run ended" if self._thread.is_alive() else "")
        return [f"the reporter {self._entry.use} {problem}"] if problem else []
