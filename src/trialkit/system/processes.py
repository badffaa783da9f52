"""Start and kill child processes, on Unix and on Windows."""

import os
import signal
import subprocess
import sys
from contextlib import suppress
from typing import Any

HAS_PROCESS_GROUPS = hasattr(os, "killpg") and hasattr(signal, "SIGKILL")
"""Whether a whole process group can be killed with one signal. Windows cannot do that."""

OWN_PROCESS_GROUP: dict[str, Any]
"""Options for `subprocess.Popen`. The child does not get the terminal's Ctrl+C, and `kill_process_tree` can end it."""

if sys.platform == "win32":
    OWN_PROCESS_GROUP = {"creationflags": subprocess.CREATE_NEW_PROCESS_GROUP}
else:
    OWN_PROCESS_GROUP = {"start_new_session": True}


def kill_process_tree(pid: int) -> None:
    """Kill a process that was started with `OWN_PROCESS_GROUP`, and the processes that it has started.

    On Windows, a process whose parent has already exited cannot be found, and so survives.
    """
    if sys.platform != "win32" and HAS_PROCESS_GROUPS:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(pid, signal.SIGKILL)
        return

    import psutil

    with suppress(psutil.Error):
        root = psutil.Process(pid)
        # The root comes last, because it may be this process.
        for process in [*root.children(recursive=True), root]:
            with suppress(psutil.Error):
                process.terminate()  # On Windows, this cannot be caught or ignored.


def interrupt_process(pid: int) -> None:
    """Interrupt a process as Ctrl+C does. Windows cannot send that to a single process, so there it is killed."""
    if sys.platform == "win32":
        kill_process_tree(pid)
    else:
        os.kill(pid, signal.SIGINT)


def is_same_program(pid: int, child_pid: int) -> bool:
    """Return whether `pid` is the Python process that was started as `child_pid`.

    On Windows, a virtual environment's python.exe only launches the real interpreter, which has an id of its own.
    """
    if sys.platform == "win32" and pid != child_pid:
        import psutil

        with suppress(psutil.Error):
            return psutil.Process(pid).ppid() == child_pid
    return pid == child_pid
