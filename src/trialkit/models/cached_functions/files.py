"""`tk.cached_file`: create a file or folder once, and share it between evals, processes and runs.

Each name has a folder in the store, which holds:

    lock      locked by the process that is creating the file
    making/   the file while it is being created
    ready/    the finished file. `making` is renamed to this, so a reader never sees half a file
    code      a digest of the code that created it
"""

import inspect
import shutil
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack, nullcontext
from pathlib import Path, PurePath

from trialkit.models.cache.disk_cache import folder_name
from trialkit.models.cached_functions.fingerprints import digest_function_code
from trialkit.models.project_context import store_folder
from trialkit.tracing.bridge import wait
from trialkit.tracing.state import CURRENT_STEP

FOLDER = "files"
"""The folder in the store that holds all cached files."""


def _share_nothing(name: str, path: Path) -> AbstractContextManager[None]:
    return nullcontext()


share_with_cluster: Callable[[str, Path], AbstractContextManager[None]] = _share_nothing
"""Wraps the creation of a file. A cluster's node replaces it, to fetch the store's copy or to upload the new one."""


def cached_file(name: str, make: Callable[[Path], object]) -> Path:
    """Return a file or folder that every eval, process and run of the project shares, whatever `--cache` says.

    The first caller's `make(path)` creates it while the others wait. If that raises, nothing is kept.
    """
    step = CURRENT_STEP.get()
    if step and step.trial_state.job.revision:
        # Under --base, the two commits may create the file in different ways. Sharing it would hide that change.
        code_digest = _code_digest(name, make)
        if _stored_code_digest(name) != code_digest:
            name = f"{code_digest}/{name}"

    folder = _folder_of(name)
    path = folder / "ready" / _file_name(name)
    if path.exists():
        return path

    folder.mkdir(parents=True, exist_ok=True)
    gitignore = folder.parent / ".gitignore"
    if not gitignore.exists():
        gitignore.write_text("*\n")

    from filelock import FileLock

    with ExitStack() as cleanup:
        with step.paused() if step else nullcontext():  # Waiting for the lock does not count against the trial's time.
            cleanup.enter_context(FileLock(folder / "lock"))
        if not path.exists():  # Another process may have created it while we waited.
            code_digest = _code_digest(name, make)
            _create(name, make, folder / "making" / path.name)
            (folder / "code").write_text(code_digest)
            shutil.rmtree(folder / "ready", ignore_errors=True)
            (folder / "making").rename(folder / "ready")
    return path


def _folder_of(name: str) -> Path:
    return store_folder() / FOLDER / folder_name(name)


def _file_name(name: str) -> str:
    """Return the last part of a name, unless that is empty or only dots."""
    last_part = PurePath(name).name
    return last_part if last_part.strip(".") else "file"


def _code_digest(name: str, make: Callable[[Path], object]) -> str:
    """Return a digest of `make` and the code that it uses. It is empty outside a trial."""
    step = CURRENT_STEP.get()
    return digest_function_code(step.trial_state.host, name, make) if step else ""


def _stored_code_digest(name: str) -> str | None:
    try:
        return (_folder_of(name) / "code").read_text()
    except OSError:
        return None


def _create(name: str, make: Callable[[Path], object], path: Path) -> None:
    """Call `make(path)` with an empty parent folder, and remove that folder if it fails."""
    shutil.rmtree(path.parent, ignore_errors=True)
    path.parent.mkdir()
    try:
        with share_with_cluster(name, path):
            if not path.exists():
                result = make(path)
                if inspect.isawaitable(result):
                    wait(result)
            if not path.exists():
                raise FileNotFoundError(
                    f'tk.cached_file("{name}", make): make(path) must create a file or folder there'
                )
    except BaseException:
        shutil.rmtree(path.parent, ignore_errors=True)
        raise
