"""The terminal. Text from users and models reaches it only through `text`, as neither markup nor control codes."""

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

from trialkit.formats.rows import json_text
from trialkit.values.text import escape_control_codes

STYLES = {"passed": "green", "failed": "red", "errored": "yellow", "unscored": "magenta", "skipped": "dim"}
STYLES |= {"cancelled": "dim", "incomplete": "yellow", "interrupted": "yellow", "running": "cyan"}
_UNWRAPPED = 10_000


def console(file: TextIO | None = None) -> Console:
    """Piped output is plain and is never wrapped. rich honours NO_COLOR and FORCE_COLOR."""
    file = file or sys.stdout
    plain = {"color_system": None} if os.environ.get("NO_COLOR") else {}
    width = None if file.isatty() else _UNWRAPPED
    return Console(file=file, width=width, markup=False, emoji=False, highlight=False, **plain)  # type: ignore[arg-type]


def text(value: object, style: str = "") -> Text:
    return Text(escape_control_codes(str(value)), style)


def status_text(status: str, label: str = "") -> Text:
    return text(label or status, STYLES[status])


def table(*headers: str, right: tuple[str, ...] = (), indent: bool = False) -> Table:
    made = Table(box=None, pad_edge=indent, padding=(0, 0, 0, 2), header_style="dim", show_header=any(headers))
    for header in headers:
        made.add_column(text(header), justify="right" if header in right else "left", overflow="fold")
    return made


def show(out: Console, *parts: Any) -> None:
    """Print, without the spaces that pad a table's last column."""
    with out.capture() as captured:
        for part in parts:
            out.print(part)
    out.file.write("".join(line.rstrip(" ") + "\n" for line in captured.get().split("\n")[:-1]))
    out.file.flush()


def print_json(data: Any) -> None:
    sys.stdout.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
    print(json_text(data, indent=2))


@contextmanager
def stdout_kept_for_data() -> Iterator[None]:
    """While the user's code runs, what it and its children write to stdout goes to stderr."""
    sys.stdout.flush()
    kept = os.dup(1)
    os.dup2(2, 1)
    try:
        with redirect_stdout(sys.stderr):
            yield
    finally:
        sys.stdout.flush()
        # Threads that were abandoned may still print, so descriptor 1 stays on stderr and our own stream moves.
        sys.stdout = _MainThreadOnly(
            os.fdopen(kept, "wb"), sys.stdout.encoding, "backslashreplace", None, os.isatty(kept)
        )


class _MainThreadOnly(io.TextIOWrapper):
    def write(self, text: str) -> int:
        return super().write(text) if threading.current_thread() is threading.main_thread() else len(text)
