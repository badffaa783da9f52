"""Run a command as a child of this process. Backends use this if they keep no shell running inside the sandbox."""

import asyncio
import os
import subprocess
import threading
from collections.abc import Callable

from trialkit.sandbox.output import OutputBuffer
from trialkit.sandbox.pipes import collect_output, has_writer
from trialkit.system.environment import copy_environment
from trialkit.system.processes import kill_process_tree


async def run_process(
    argv: list[str],
    output: OutputBuffer,
    *,
    env: dict[str, str] | None = None,
    on_start: Callable[[int], None] | None = None,
) -> int:
    """Run `argv` in a new Unix session and return its exit code. Cancelling the call kills its process group.

    `on_start` receives the process id, which is also the id of the session.
    """
    if env is None:
        env = copy_environment()
    read_fd, write_fd = os.pipe()
    os.set_blocking(read_fd, False)
    try:
        try:
            process = await asyncio.create_subprocess_exec(
                *argv, stdin=subprocess.DEVNULL, stdout=write_fd, stderr=write_fd, start_new_session=True, env=env
            )
        finally:
            os.close(write_fd)
        if on_start is not None:
            on_start(process.pid)

        try:
            with collect_output(read_fd, output):
                return_code = await process.wait()
        except asyncio.CancelledError:
            kill_process_tree(process.pid)
            await process.wait()
            raise

        if has_writer(read_fd):
            # A background process would be killed by a closed pipe, and would block on a full one.
            threading.Thread(target=_discard_output, args=[os.dup(read_fd)], name="trialkit-drain", daemon=True).start()
    finally:
        os.close(read_fd)

    if return_code < 0:
        signal_number = -return_code
        return 128 + signal_number  # This is how a shell reports a process that a signal killed.
    return return_code


def _discard_output(fd: int) -> None:
    os.set_blocking(fd, True)
    with open(fd, "rb", buffering=0) as pipe:
        while pipe.read(65536):
            pass
