"""A run's progress, on stderr: a live view on a terminal, and a line now and then in a log."""

import os
import sys
import threading
from collections import Counter
from itertools import islice
from time import monotonic
from typing import Any, Self

from rich.console import Group, RenderableType
from rich.text import Text

from trialkit.cli.terminal import console, status_text, text
from trialkit.config.output_options import format_duration
from trialkit.records.cases import format_variant
from trialkit.records.trials import TRIAL_STATUSES
from trialkit.values.text import pluralize, truncate

_SHOWN = 5
_LOG_EVERY = 15
_BAR = 12


class Progress:
    """A listener of a run's events. With `verbosity` 1 it prints each trial, and with -1 nothing."""

    def __init__(self, verbosity: int, live: bool = True) -> None:
        self._verbosity = verbosity
        self._console = console(sys.stderr)
        self._is_live = live and verbosity >= 0 and sys.stderr.isatty() and os.environ.get("TERM") != "dumb"
        self.follows_steps = self._is_live
        self._live: Any = None
        self._ended = threading.Event()
        self._counts: Counter[str] = Counter()
        self._running: dict[str, tuple[dict[str, Any], float, str]] = {}
        self._total, self._began = 0, monotonic()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._ended.set()
        if self._live:
            self._live.stop()

    def __call__(self, event: dict[str, Any]) -> None:
        match event["type"]:
            case "trial_finished":
                self._running.pop(event["trial"], None)
                self._counts[event["status"]] += event["purpose"] == "system"
                if self._verbosity > 0:
                    line = Text.assemble(status_text(event["status"], f"{event['status']:9}"), " ", text(_name(event)))
                    self._console.print(line, text(truncate(event["error"] or "", 200), "dim"), soft_wrap=True)
            case "step" if event["trial"] in self._running:
                self._running[event["trial"]] = (*self._running[event["trial"]][:2], event["step"])
            case "trial_started":
                self._running[event["trial"]] = (event, monotonic(), "")
            case "run_started":
                self._start(event["left"])
                if not event["left"]:
                    self._console.print(f"Run {event['run']} has nothing left to run.", style="yellow")
            case "confirming" if self._verbosity >= 0:
                self._console.print(f"Running {pluralize(event['cases'], 'regressed case')} again, on both sides.")
            case "interrupting":
                self._console.print("Letting the running trials end. Press Ctrl+C again to stop now.", style="yellow")

    def _start(self, total: int) -> None:
        first = not self._total
        self._total, self._began, self._counts = total, monotonic(), Counter()
        if self._is_live and not self._live:
            from rich.live import Live

            self._live = Live(console=self._console, get_renderable=self._view, transient=True, refresh_per_second=5)
            self._live.start()
        elif first and self._verbosity >= 0 and not self._is_live:
            threading.Thread(target=self._log, name="trialkit-progress", daemon=True).start()

    def _log(self) -> None:
        while not self._ended.wait(_LOG_EVERY):
            self._console.print(self._counted())

    def _counted(self) -> Text:
        done, elapsed = self._counts.total(), monotonic() - self._began
        parts = [text(f"{done:,}/{self._total:,}", "bold")]
        parts += [status_text(s, f"{self._counts[s]:,} {s}") for s in TRIAL_STATUSES if self._counts[s]]
        left = (
            f", about {format_duration(round(elapsed * (self._total - done) / done))} left"
            if 0 < done < self._total
            else ""
        )
        return Text("  ").join([*parts, text(format_duration(round(elapsed)) + left, "dim")])

    def _view(self) -> RenderableType:
        filled = min(_BAR, _BAR * self._counts.total() // max(self._total, 1))
        lines = [Text.assemble(("━" * filled, "cyan"), ("─" * (_BAR - filled), "dim"), "  ", self._counted())]
        running = self._running.copy()
        for event, began, step in islice(running.values(), _SHOWN):
            lines.append(text(f"  {monotonic() - began:4.0f} s  {truncate(_name(event), 70)}  {step}", "dim"))
        lines += [text(f"  and {len(running) - _SHOWN:,} more", "dim")] * (len(running) > _SHOWN)
        for line in lines:
            line.truncate(self._console.width, overflow="ellipsis")
        return Group(*lines)


def _name(event: dict[str, Any]) -> str:
    repeat = f"#{event['repeat']}" if event["repeat"] else ""
    return " ".join(filter(None, [event["eval"], format_variant(event["variant"]), event["case"], repeat]))
