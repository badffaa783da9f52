"""A temporary folder on the host that is deleted when this process ends, even if the process is killed."""

import atexit
import subprocess
import tempfile
from functools import cache

# `read` returns when this process ends, because that closes the script's input. The chmod is needed because an overlay
# mount leaves folders that nobody has permission to enter.
_CLEANUP_SCRIPT = 'read -r _; chmod -R u+rwx "$1"; rm -rf "$1"'


@cache
def scratch_dir() -> str:
    """Return this process's private temporary folder, which is created on first use."""
    folder = tempfile.mkdtemp(prefix="trialkit-")
    cleaner = subprocess.Popen(
        ["/bin/sh", "-c", _CLEANUP_SCRIPT, "sh", folder],
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        cwd="/",
        env={},
        start_new_session=True,
    )
    atexit.register(_clean_up, cleaner)
    return folder


def _clean_up(cleaner: subprocess.Popen[bytes]) -> None:
    # Closing the pipe is not enough, because a forked child may still hold it open.
    cleaner.communicate(b"\n")
