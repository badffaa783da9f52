"""Events and printed text, kept with the trial that made them."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from typing import Any, Literal, TextIO

from msgspec.structs import replace

from trialkit.core.outputs import Log
from trialkit.core.values import plain, text_of
from trialkit.tracing.running import STEP, Running, open_step

MAX_LOG_CHARACTERS = 1_000_000
_JOIN_BELOW = 4096


def log(event: str, /, **data: Any) -> None:
    """Note an event of your own in the running trial. It reaches reporters, the event log and `trials --text`."""
    if step := open_step():
        add_log(step.running, "event", str(event), data)


def add_log(
    running: Running, kind: Literal["stdout", "stderr", "log", "event"], text: str, data: dict[str, Any] | None = None
) -> None:
    room = MAX_LOG_CHARACTERS - running.log_size
    if room <= 0:
        return
    logs, text, data = running.logs, plain(text[:room]), plain(data or {})
    running.log_size += len(text) + (len(text_of(data)) if data else 0)
    if kind in ("stdout", "stderr") and logs and logs[-1].kind == kind and len(logs[-1].text) < _JOIN_BELOW:
        logs[-1] = replace(logs[-1], text=logs[-1].text + text)
    else:
        logs.append(Log(running.now(), kind, text, data or {}))
    if running.log_size >= MAX_LOG_CHARACTERS:
        logs.append(Log(running.now(), "log", f"[no more is kept after {MAX_LOG_CHARACTERS:,} characters]"))


class _Routed:
    """Stands in for stdout or stderr."""

    def __init__(self, stream: TextIO, kind: Literal["stdout", "stderr"]) -> None:
        self._stream = stream
        self._kind = kind

    def write(self, text: str) -> int:
        step = STEP.get()
        if step is None:
            return self._stream.write(text)
        if not step.closed:
            add_log(step.running, self._kind, text)
        return len(text)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


@contextmanager
def printing_to_trials() -> Iterator[None]:
    """Keep what each trial prints with that trial. What is printed outside a trial goes where it did."""
    stdout, stderr = sys.stdout, sys.stderr
    sys.stdout, sys.stderr = _Routed(stdout, "stdout"), _Routed(stderr, "stderr")
    try:
        yield
    finally:
        sys.stdout, sys.stderr = stdout, stderr
