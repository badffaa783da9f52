"""Temporary folders on the host that go when this process does, even if it is killed."""

import atexit
import subprocess
import tempfile
from functools import cache

# Its input ends with this process. An overlay leaves folders that nobody may enter.
_SWEEP = 'read -r _; chmod -R u+rwx "$1"; rm -rf "$1"'


@cache
def scratch() -> str:
    """A private folder to make them in."""
    folder, nowhere = tempfile.mkdtemp(prefix="trialkit-"), subprocess.DEVNULL
    line = ["/bin/sh", "-c", _SWEEP, "sh", folder]
    sweeper = subprocess.Popen(
        line, stdin=subprocess.PIPE, stdout=nowhere, stderr=nowhere, cwd="/", env={}, start_new_session=True
    )
    atexit.register(_sweep, sweeper)
    return folder


def _sweep(sweeper: subprocess.Popen[bytes]) -> None:
    sweeper.communicate(b"\n")  # A forked child may hold the pipe open.
