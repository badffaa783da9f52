"""Show a run's progress on stderr: a live view on a terminal, or an occasional line in a log."""

import os
import sys
import threading
from collections import Counter
from itertools import islice
from time import monotonic
from typing import Any, NamedTuple, Self

from rich.console import Group, RenderableType
from rich.text import Text

from trialkit.cli.terminal import console, status_text, text
from trialkit.config.output_options import format_duration
from trialkit.records.cases import format_case_id, format_variant
from trialkit.records.trials import TRIAL_STATUSES
from trialkit.values.short_names import shorten_names
from trialkit.values.text import pluralize, truncate

_MAX_RUNNING_SHOWN = 5
_LOG_INTERVAL_SECONDS = 15
_BAR_WIDTH = 12


class _RunningTrial(NamedTuple):
    """A trial that has started and not finished."""

    event: dict[str, Any]
    """Its `trial_started` event."""
    started: float
    step: str = ""


class Progress:
    """A listener for a run's events. `verbosity` is -1 for --quiet, 0 by default, and 1 to print every trial."""

    def __init__(self, verbosity: int, live: bool = True) -> None:
        self.verbosity = verbosity
        self._console = console(sys.stderr)
        can_redraw = sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self._is_live = live and can_redraw and verbosity >= 0
        self.follows_steps = self._is_live
        """Tells the run whether this listener needs `step` events."""
        self._live_view: Any = None
        self._ended = threading.Event()
        self._counts: Counter[str] = Counter()
        self._running: dict[str, _RunningTrial] = {}
        self._total = 0
        self._started = monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        if self._live_view:
            self._live_view.stop()

    def __call__(self, event: dict[str, Any]) -> None:
        match event["type"]:
            case "trial_finished":
                self._finish_trial(event)
            case "step" if event["trial"] in self._running:
                trial_id = event["trial"]
                self._running[trial_id] = self._running[trial_id]._replace(step=event["step"])
            case "trial_started":
                self._running[event["trial"]] = _RunningTrial(event, monotonic())
            case "run_started":
                self._start(event["left"])
                if not event["left"]:
                    self._console.print(f"Run {event['run']} has nothing left to run.", style="yellow")
            case "confirming" if self.verbosity >= 0:
                self._console.print(f"Running {pluralize(event['cases'], 'regressed case')} again, on both sides.")
            case "interrupting":
                self._console.print("Letting the running trials end. Press Ctrl+C again to stop now.", style="yellow")

    def _finish_trial(self, event: dict[str, Any]) -> None:
        self._running.pop(event["trial"], None)
        status = event["status"]
        if event["purpose"] == "system":  # Other trials, such as confirmation reruns, are not part of the total.
            self._counts[status] += 1
        if self.verbosity > 0:
            line = Text.assemble(status_text(status, f"{status:9}"), " ", text(_trial_name(event)))
            error = text(truncate(event["error"] or "", 200), "dim")
            self._console.print(line, error, soft_wrap=True)

    def _start(self, total: int) -> None:
        """Reset the counts. A command may start several runs, which share one live view or logging thread."""
        is_first_run = self._total == 0
        self._total = total
        self._started = monotonic()
        self._counts = Counter()
        if self._is_live:
            if not self._live_view:
                from rich.live import Live

                self._live_view = Live(
                    console=self._console, get_renderable=self._render, transient=True, refresh_per_second=5
                )
                self._live_view.start()
        elif is_first_run and self.verbosity >= 0:
            threading.Thread(target=self._log_periodically, name="trialkit-progress", daemon=True).start()

    def _log_periodically(self) -> None:
        while not self._ended.wait(_LOG_INTERVAL_SECONDS):
            self._console.print(self._status_line())

    def _status_line(self) -> Text:
        """Return the counts so far, the elapsed time and an estimate of the time left."""
        done = self._counts.total()
        parts = [text(f"{done:,}/{self._total:,}", "bold")]
        for status in TRIAL_STATUSES:
            if self._counts[status]:
                parts.append(status_text(status, f"{self._counts[status]:,} {status}"))
        elapsed = monotonic() - self._started
        timing = format_duration(round(elapsed))
        if 0 < done < self._total:
            remaining = elapsed * (self._total - done) / done
            timing += f", about {format_duration(round(remaining))} left"
        parts.append(text(timing, "dim"))
        return Text("  ").join(parts)

    def _render(self) -> RenderableType:
        """Draw the progress bar, and the trials that have been running longest."""
        filled = min(_BAR_WIDTH, _BAR_WIDTH * self._counts.total() // max(self._total, 1))
        bar = Text.assemble(("━" * filled, "cyan"), ("─" * (_BAR_WIDTH - filled), "dim"))
        lines = [Text.assemble(bar, "  ", self._status_line())]
        running = self._running.copy()  # rich calls this from its own thread, while events keep arriving.
        shown = list(islice(running.values(), _MAX_RUNNING_SHOWN))
        short_names = shorten_names((_trial_name(trial.event) for trial in shown), 70)
        for trial in shown:
            seconds = monotonic() - trial.started
            name = short_names[_trial_name(trial.event)]
            lines.append(text(f"  {seconds:4.0f} s  {name}  {trial.step}", "dim"))
        hidden = len(running) - _MAX_RUNNING_SHOWN
        if hidden > 0:
            lines.append(text(f"  and {hidden:,} more", "dim"))
        for line in lines:
            line.truncate(self._console.width, overflow="ellipsis")
        return Group(*lines)


def _trial_name(event: dict[str, Any]) -> str:
    repeat = f"#{event['repeat']}" if event["repeat"] else ""
    parts = [event["eval"], format_variant(event["variant"]), format_case_id(event["case"]), repeat]
    return " ".join(part for part in parts if part)
