"""Events, log records and printed text, kept with the trial that made them."""

import sys
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Literal, TextIO

from msgspec.structs import replace

from trialkit.records.outputs import Log
from trialkit.tracing.patching import patched
from trialkit.tracing.state import CURRENT_STEP, TrialState, current_step
from trialkit.values.jsonable import to_jsonable, to_text

if TYPE_CHECKING:
    import logging

MAX_LOG_CHARACTERS = 1_000_000
_JOIN_BELOW = 4096

Stream = Literal["stdout", "stderr"]

_lock = threading.RLock()  # A finaliser may print while its thread holds the lock.
_stand_ins: list["_Routed"] = []
"""Kept for good: `print` only borrows its stream, so freeing one that a thread is printing to crashes Python."""
_ECHO: ContextVar[bool] = ContextVar("echo", default=False)
"""A handler is writing out a log record that the trial already has."""


def log(event: str, /, **data: Any) -> None:
    """Note an event of your own in the running trial. It reaches reporters, the event log and `trials --text`."""
    if step := current_step():
        add_log(step.running, "event", to_text(to_jsonable(event)), data)


def add_log(
    running: TrialState,
    kind: Literal["stdout", "stderr", "log", "event"],
    text: str,
    data: dict[str, Any] | None = None,
) -> None:
    data = to_jsonable(data) if data and running.log_size < MAX_LOG_CHARACTERS else {}
    data_size = len(to_text(data)) if data else 0
    with _lock:
        room = MAX_LOG_CHARACTERS - running.log_size
        if room <= 0:
            return
        logs, text = running.logs, to_jsonable(text[:room])
        running.log_size += max(1, len(text) + data_size)
        if kind in ("stdout", "stderr") and logs and logs[-1].kind == kind and len(logs[-1].text) < _JOIN_BELOW:
            logs[-1] = replace(logs[-1], text=logs[-1].text + text)
        else:
            logs.append(Log(running.now(), kind, text, data if data and data_size <= room else {}))
        if running.log_size >= MAX_LOG_CHARACTERS:
            logs.append(Log(running.now(), "log", f"[no more is kept after {MAX_LOG_CHARACTERS:,} characters]"))


def _routing(write: Callable[[str], int], kind: Stream) -> Callable[[str], int]:
    def routed(text: str) -> int:
        step = CURRENT_STEP.get()
        if step is None or not isinstance(text, str):
            return write(text)
        if text and not step.closed and not _ECHO.get():
            add_log(step.running, kind, text)
        return len(text)

    return routed


class _Routed:
    """Stands in for stdout or stderr, which may be one and the same stream."""

    def __init__(self, stream: TextIO, kind: Stream) -> None:
        self._stream = stream
        self.write = _routing(stream.write, kind)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _keep_record(running: TrialState, record: "logging.LogRecord") -> None:
    from traceback import format_exception

    try:
        text = record.getMessage()
    except Exception:
        text = f"{to_text(to_jsonable(record.msg))} {to_text(to_jsonable(record.args or ()))}"
    if isinstance(record.exc_info, tuple) and record.exc_info[1]:
        text += "\n" + "".join(format_exception(record.exc_info[1])).rstrip()
    add_log(running, "log", text, {"level": record.levelname, "logger": record.name})


@contextmanager
def _logging_to_trials() -> Iterator[None]:
    """Adds no handler, which would turn the app's `basicConfig` off and miss loggers that do not propagate."""
    import logging

    call_handlers = logging.Logger.callHandlers

    def calling_handlers(logger: logging.Logger, record: logging.LogRecord) -> None:
        if not (step := current_step()):
            return call_handlers(logger, record)
        _keep_record(step.running, record)
        token = _ECHO.set(True)
        try:
            return call_handlers(logger, record)
        finally:
            _ECHO.reset(token)

    with patched(logging.Logger, "callHandlers", calling_handlers):
        yield


@contextmanager
def printing_to_trials() -> Iterator[None]:
    """Keep what each trial prints or logs with that trial. What is printed outside a trial goes where it did."""
    kinds: tuple[Stream, ...] = ("stdout", "stderr")
    with ExitStack() as stack:
        stack.enter_context(_logging_to_trials())
        streams = {kind: getattr(sys, kind) for kind in kinds}
        for kind, stream in streams.items():
            stack.callback(setattr, sys, kind, stream)
            _stand_ins.append(routed := _Routed(stream, kind))
            setattr(sys, kind, routed)
        # Code that was imported earlier, such as a logging handler, holds the streams themselves.
        held = {id(stream): (stream, kind) for kind, stream in streams.items()}
        held |= {id(sys.__stdout__): (sys.__stdout__, "stdout"), id(sys.__stderr__): (sys.__stderr__, "stderr")}
        for stream, kind in held.values():
            with suppress(AttributeError, TypeError):  # Some streams take no attributes.
                stack.enter_context(patched(stream, "write", _routing(stream.write, kind)))
        yield
