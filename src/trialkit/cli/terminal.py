"""Helpers for printing with rich. Text from users and models must go through `text`, which escapes control codes."""

import io
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from typing import Any, TextIO

from rich.console import Console
from rich.table import Table
from rich.text import Text

from trialkit.cli.colour import colour_is_off
from trialkit.formats.rows import json_text
from trialkit.values.text import escape_control_codes

STYLES = {
    "passed": "green",
    "failed": "red",
    "errored": "yellow",
    "unscored": "magenta",
    "skipped": "dim",
    "cancelled": "dim",
    "incomplete": "yellow",
    "interrupted": "yellow",
    "running": "cyan",
}
"""The style for each status of a trial or a run."""

_PIPE_WIDTH = 10_000
"""So wide that piped output is never wrapped."""


def console(file: TextIO | None = None) -> Console:
    """Return a console for a stream, by default stdout. It honours NO_COLOR and FORCE_COLOR."""
    file = file or sys.stdout
    return Console(
        file=file,
        width=None if file.isatty() else _PIPE_WIDTH,
        color_system=None if colour_is_off() else "auto",
        # rich treats a pipe as a terminal whenever FORCE_COLOR is set, even to 0.
        force_terminal=False if colour_is_off() and not file.isatty() else None,
        markup=False,
        emoji=False,
        highlight=False,
    )


def text(value: object, style: str = "") -> Text:
    """Return a value as rich text that is safe to print: it is not read as markup, and has no control codes."""
    return Text(escape_control_codes(str(value)), style)


def status_text(status: str, label: str = "") -> Text:
    """Return `label`, or else the status itself, in the status's colour."""
    return text(label or status, STYLES[status])


def table(*headers: str, right: tuple[str, ...] = (), indent: bool = False) -> Table:
    """Return a borderless table. `right` names the right-aligned columns. If all headers are blank, none is shown."""
    result = Table(box=None, pad_edge=indent, padding=(0, 0, 0, 2), header_style="dim", show_header=any(headers))
    for header in headers:
        result.add_column(text(header), justify="right" if header in right else "left", overflow="fold")
    return result


def show(out: Console, *parts: Any) -> None:
    """Print each part on its own lines, without the trailing spaces with which rich pads a table."""
    with out.capture() as captured:
        for part in parts:
            out.print(part)
    lines = captured.get().split("\n")[:-1]  # Nothing follows the final newline.
    out.file.write("".join(line.rstrip(" ") + "\n" for line in lines))
    out.file.flush()


def print_json(data: Any) -> None:
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    print(json_text(data, indent=2))


@contextmanager
def redirect_user_output() -> Iterator[None]:
    """Send to stderr whatever the user's code and its subprocesses write to stdout, so that `--json` stays valid.

    The redirection outlasts the block: afterwards, only the main thread's `sys.stdout` reaches the real stdout.
    """
    sys.stdout.flush()
    real_stdout = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        # Abandoned threads may still print. So descriptor 1 stays on stderr, and sys.stdout moves to the saved copy.
        sys.stdout = _MainThreadOnly(
            os.fdopen(real_stdout, "wb"),
            encoding=sys.stdout.encoding,
            errors="backslashreplace",
            line_buffering=os.isatty(real_stdout),
        )


class _MainThreadOnly(io.TextIOWrapper):
    """A text stream that discards what other threads write to it."""

    def write(self, text: str) -> int:
        if threading.current_thread() is not threading.main_thread():
            return len(text)
        return super().write(text)
