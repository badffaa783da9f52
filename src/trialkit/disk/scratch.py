"""A temporary folder that is removed even if this process is killed."""

import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from trialkit.system.environment import copy_environment
from trialkit.system.processes import OWN_PROCESS_GROUP

# The read returns when this process writes a byte, or when it dies and the pipe closes.
_CLEANUP_SCRIPT = "import shutil, sys; sys.stdin.read(1); shutil.rmtree(sys.argv[1], ignore_errors=True)"


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """Make a temporary folder. A helper process removes it when the block ends or this process dies."""
    folder = Path(tempfile.mkdtemp(prefix="trialkit-base-")).resolve()
    cleaner = subprocess.Popen(
        [sys.executable, "-I", "-S", "-c", _CLEANUP_SCRIPT, str(folder)],
        env=copy_environment(),
        stdin=subprocess.PIPE,
        stdout=subprocess.DEVNULL,
        stderr=subprocess.DEVNULL,
        **OWN_PROCESS_GROUP,  # Ctrl-C at the terminal must not reach it.
    )
    try:
        yield folder
    finally:
        cleaner.communicate(b"\n")
