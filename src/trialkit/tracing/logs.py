"""Keeps events (`tk.log`), log records and printed text with the trial that produced them."""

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
_MERGE_BELOW_CHARACTERS = 4096
"""Consecutive writes to one stream are merged into one entry until it is this long."""

Stream = Literal["stdout", "stderr"]

_lock = threading.RLock()  # It is reentrant because a finalizer may print while its thread holds the lock.
_stream_proxies: list["_StreamProxy"] = []
"""These are never freed. `print` holds no reference to its stream, so freeing one that is in use crashes CPython."""
_IN_LOG_HANDLER: ContextVar[bool] = ContextVar("in_log_handler", default=False)
"""A handler is printing a log record that the trial already has, so the text must not be kept a second time."""


def log(event: str, /, **data: Any) -> None:
    """Note an event of your own in the running trial. It reaches reporters, the event log and `trials --text`."""
    step = current_step()
    if step:
        add_log(step.trial_state, "event", to_text(to_jsonable(event)), data)


def add_log(
    state: TrialState,
    kind: Literal["stdout", "stderr", "log", "event"],
    text: str,
    data: dict[str, Any] | None = None,
) -> None:
    """Add an entry to a trial's log. Text and data together count toward `MAX_LOG_CHARACTERS`."""
    json_data = {}
    if data and state.log_size < MAX_LOG_CHARACTERS:
        json_data = to_jsonable(data)
    data_size = len(to_text(json_data)) if json_data else 0

    with _lock:
        characters_left = MAX_LOG_CHARACTERS - state.log_size
        if characters_left <= 0:
            return
        text = to_jsonable(text[:characters_left])
        state.log_size += max(1, len(text) + data_size)  # An empty entry counts too, so that their number is limited.
        if data_size > characters_left:
            json_data = {}

        logs = state.logs
        if logs and _can_merge(logs[-1], kind):
            logs[-1] = replace(logs[-1], text=logs[-1].text + text)
        else:
            logs.append(Log(state.now(), kind, text, json_data))
        if state.log_size >= MAX_LOG_CHARACTERS:
            logs.append(Log(state.now(), "log", f"[no more is kept after {MAX_LOG_CHARACTERS:,} characters]"))


def _can_merge(last: Log, kind: str) -> bool:
    is_same_stream = kind in ("stdout", "stderr") and last.kind == kind
    return is_same_stream and len(last.text) < _MERGE_BELOW_CHARACTERS


def _wrap_write(write: Callable[[str], int], kind: Stream) -> Callable[[str], int]:
    """Wrap a stream's `write`, so that text written inside a trial goes to the trial's log instead."""

    def write_to_trial(text: str) -> int:
        step = CURRENT_STEP.get()
        if step is None or not isinstance(text, str):
            return write(text)
        if text and not step.closed and not _IN_LOG_HANDLER.get():
            add_log(step.trial_state, kind, text)
        return len(text)

    return write_to_trial


class _StreamProxy:
    """Replaces `sys.stdout` or `sys.stderr`. It tells the two apart even when they are one and the same stream."""

    def __init__(self, stream: TextIO, kind: Stream) -> None:
        self._stream = stream
        self.write = _wrap_write(stream.write, kind)

    def writelines(self, lines: Iterable[str]) -> None:
        self.write("".join(lines))

    def __getattr__(self, name: str) -> Any:
        return getattr(self._stream, name)


def _add_log_record(state: TrialState, record: "logging.LogRecord") -> None:
    from traceback import format_exception

    try:
        text = record.getMessage()
    except Exception:  # The arguments do not fit the format string.
        text = f"{to_text(to_jsonable(record.msg))} {to_text(to_jsonable(record.args or ()))}"
    if isinstance(record.exc_info, tuple) and record.exc_info[1]:
        text += "\n" + "".join(format_exception(record.exc_info[1])).rstrip()
    add_log(state, "log", text, {"level": record.levelname, "logger": record.name})


@contextmanager
def _capture_logging() -> Iterator[None]:
    """Keep each log record with the trial that made it.

    A handler would not do: it would turn the app's `basicConfig` into a no-op, and miss loggers that do not
    propagate. So this patches the undocumented `Logger.callHandlers`, which a test guards.
    """
    import logging

    call_handlers = logging.Logger.callHandlers

    def record_and_call_handlers(logger: logging.Logger, record: logging.LogRecord) -> None:
        step = current_step()
        if step is None:
            return call_handlers(logger, record)
        _add_log_record(step.trial_state, record)
        token = _IN_LOG_HANDLER.set(True)
        try:
            return call_handlers(logger, record)
        finally:
            _IN_LOG_HANDLER.reset(token)

    with patched(logging.Logger, "callHandlers", record_and_call_handlers):
        yield


@contextmanager
def capture_printed_output() -> Iterator[None]:
    """Keep what each trial prints or logs with that trial. What is printed outside a trial goes where it did."""
    kinds: tuple[Stream, ...] = ("stdout", "stderr")
    with ExitStack() as stack:
        stack.enter_context(_capture_logging())
        streams = {kind: getattr(sys, kind) for kind in kinds}
        for kind, stream in streams.items():
            stack.callback(setattr, sys, kind, stream)
            proxy = _StreamProxy(stream, kind)
            _stream_proxies.append(proxy)
            setattr(sys, kind, proxy)

        # Code that was imported earlier, such as a logging handler, holds the streams themselves, so they are patched
        # too. One stream may have several of these roles, and must be patched only once.
        originals: dict[int, tuple[Any, Stream]] = {id(stream): (stream, kind) for kind, stream in streams.items()}
        originals[id(sys.__stdout__)] = (sys.__stdout__, "stdout")
        originals[id(sys.__stderr__)] = (sys.__stderr__, "stderr")
        for stream, kind in originals.values():
            with suppress(AttributeError, TypeError):  # Some streams do not allow attributes to be set.
                stack.enter_context(patched(stream, "write", _wrap_write(stream.write, kind)))
        yield
