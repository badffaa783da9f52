"""A command as a child of this process, for the backends that have no shell of their own inside."""

import asyncio
import os
import signal
import subprocess
import threading
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from trialkit.sandbox.backend import Printed
from trialkit.sandbox.pipes import pour, pouring


async def run_process(line: list[str], printed: Printed, started: Callable[[int], None], **options: Any) -> int:
    """Run `line` in a session of its own, whose id `started` is told. If cancelled, its process group is killed."""
    output, theirs = os.pipe()
    os.set_blocking(output, False)
    try:
        try:
            process = await asyncio.create_subprocess_exec(
                *line, stdin=subprocess.DEVNULL, stdout=theirs, stderr=theirs, start_new_session=True, **options
            )
        finally:
            os.close(theirs)
        started(process.pid)
        try:
            with pouring(output, printed):
                code = await process.wait()
        except asyncio.CancelledError:
            kill_group(process.pid)
            await process.wait()
            raise
        if pour(output, Printed(0)):
            threading.Thread(target=_discard, args=[os.dup(output)], name="trialkit-drain", daemon=True).start()
        return code if code >= 0 else 128 - code
    finally:
        os.close(output)


def kill_group(leader: int) -> None:
    with suppress(ProcessLookupError, PermissionError):
        os.killpg(leader, signal.SIGKILL)


def _discard(fd: int) -> None:
    """A background process would die of a closed pipe, or stall on a full one."""
    os.set_blocking(fd, True)
    with open(fd, "rb", buffering=0) as pipe:
        while pipe.read(65536):
            pass
