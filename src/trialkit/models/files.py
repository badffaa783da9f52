"""`tk.cached_file`."""

import fcntl
import inspect
import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from pathlib import Path, PurePath

from trialkit.models.cache.disk_cache import folder_name
from trialkit.models.cached_functions.fingerprints import code_digest_of
from trialkit.models.project_context import store_folder
from trialkit.tracing.bridge import wait
from trialkit.tracing.state import CURRENT_STEP

FOLDER = "files"

relay: Callable[[str, Path], AbstractContextManager[None]] = lambda name, path: nullcontext()  # noqa: E731
"""Surrounds the making of a file. On a node of a cluster it fetches the store's copy, or sends the new one there."""


def cached_file(name: str, make: Callable[[Path], object]) -> Path:
    """A file or folder that every eval, process and run of the project shares, whatever `--cache` says.

    The first caller's `make(path)` creates it while the others wait. If that raises, nothing is kept.
    """
    step = CURRENT_STEP.get()
    if step and step.running.job.revision and not _was_made_by(name, _code_of(name, make)):
        # Base and head may make the file in different ways, and sharing it would hide the change.
        name = f"{_code_of(name, make)}/{name}"
    home = _home(name)
    path = home / "ready" / (last if (last := PurePath(name).name).strip(".") else "file")
    if path.exists():
        return path
    home.mkdir(parents=True, exist_ok=True)
    if not (ignore := home.parent / ".gitignore").exists():
        ignore.write_text("*\n")
    with (home / "lock").open("w") as lock:
        with step.paused() if step else nullcontext():
            fcntl.flock(lock, fcntl.LOCK_EX)
        if not path.exists():
            code = _code_of(name, make)
            _make(name, make, home / "making" / path.name)
            (home / "code").write_text(code)
            shutil.rmtree(path.parent, ignore_errors=True)
            (home / "making").rename(path.parent)
    return path


def _home(name: str) -> Path:
    return store_folder() / FOLDER / folder_name(name)


def _code_of(name: str, make: Callable[[Path], object]) -> str:
    """Identifies the code that makes a file. It is empty outside a trial."""
    step = CURRENT_STEP.get()
    return code_digest_of(step.running.host, name, make) if step else ""


def _was_made_by(name: str, code: str) -> bool:
    try:
        return (_home(name) / "code").read_text() == code
    except OSError:
        return False


def _make(name: str, make: Callable[[Path], object], path: Path) -> None:
    shutil.rmtree(path.parent, ignore_errors=True)
    path.parent.mkdir()
    try:
        with relay(name, path):
            if not path.exists() and inspect.isawaitable(making := make(path)):
                wait(making)
            if not path.exists():
                raise FileNotFoundError(
                    f'tk.cached_file("{name}", make): make(path) must create a file or folder there'
                )
    except BaseException:
        shutil.rmtree(path.parent, ignore_errors=True)
        raise
