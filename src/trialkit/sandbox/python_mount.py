"""Mount a Python of the host with all its packages, for an agent that is written in Python.

The host's folders appear under /.trialkit, so they shadow nothing of the image's. A small virtual environment tells the
interpreter where they are, so no variable is needed, and the agent's commands still get the image's own Python.
"""

import shlex
import sys
import tempfile
from collections.abc import Iterable
from functools import cache
from pathlib import Path
from typing import NamedTuple

from trialkit.sandbox.host_python import HostPython, ProbeError, probe_python
from trialkit.sandbox.scratch import scratch_dir

_ENVIRONMENT_DIR = "/.trialkit/python"
_HOST_DIR = "/.trialkit/host"
LAUNCHER = f"{_ENVIRONMENT_DIR}/launch"
"""The program that starts the mounted Python in the sandbox."""

# These imports load libraries from each of the folders in which the interpreter keeps any.
_LOAD_LIBRARIES = """
for name in ("ssl", "zlib", "ctypes", "sqlite3"):
    try:
        __import__(name)
    except ImportError:
        pass
"""


class CopiedFolder(NamedTuple):
    """A host folder of which the sandbox has a copy. Packages that are installed from it are imported from the copy."""

    host_path: Path
    sandbox_path: str


def examine_python(executable: str) -> HostPython:
    """Describe an interpreter and its packages, or raise ProbeError."""
    if sys.platform != "linux":
        raise ProbeError("only a Linux machine's Python can run in a sandbox")
    return probe_python(executable, _LOAD_LIBRARIES, with_packages=True)


@cache
def mount_python(executable: str, copied: CopiedFolder | None = None) -> dict[str, str]:
    """Return the binds that make `LAUNCHER` work, or raise ProbeError."""
    python = examine_python(executable)
    host_paths = [Path(python.executable), *_list_library_folders(python)]
    import_paths = []
    for path in map(Path, python.import_paths):
        is_source_folder = path.name not in ("site-packages", "dist-packages")
        if copied and is_source_folder and path.is_relative_to(copied.host_path):
            import_paths.append(str(copied.sandbox_path / path.relative_to(copied.host_path)))
        elif (path / ".env").is_file():
            raise ProbeError(f"it imports from {path}, where the agent could read the keys in .env")
        else:
            host_paths.append(path)
            import_paths.append(f"{_HOST_DIR}{path}")

    binds = {f"{_HOST_DIR}{path}": str(path) for path in _keep_outermost(host_paths)}
    binds[_ENVIRONMENT_DIR] = str(_write_environment(python, import_paths))
    return binds


def _list_library_folders(python: HostPython) -> list[Path]:
    """The system's folder comes last, because an installation such as conda's has its own versions of its libraries."""
    folders = {library.parent for library in python.libraries}
    system_folder = python.loader.parent if python.loader else None
    return sorted(folders, key=lambda folder: (folder == system_folder, folder))


def _keep_outermost(paths: Iterable[Path]) -> list[Path]:
    distinct = set(paths)
    return sorted(path for path in distinct if distinct.isdisjoint(path.parents))


def _write_environment(python: HostPython, import_paths: list[str]) -> Path:
    """Write the virtual environment and its launcher to a new folder of the host."""
    argv = [f"{_ENVIRONMENT_DIR}/bin/python", "-E", "-s"]
    if python.loader:
        library_path = ":".join(f"{_HOST_DIR}{folder}" for folder in _list_library_folders(python))
        argv = [f"{_HOST_DIR}{python.loader}", "--library-path", library_path, *argv]
    # Python runs a line of a .pth file that starts with `import`. This one lets a program start the same Python again.
    path_lines = [*import_paths, f"import sys; sys.executable = {LAUNCHER!r}"]
    files = {
        Path(LAUNCHER).name: f'#!/bin/sh\nexec {shlex.join(argv)} "$@"\n',
        "pyvenv.cfg": f"home = {_HOST_DIR}{Path(python.executable).parent}\ninclude-system-site-packages = false\n",
        f"lib/{Path(python.standard_library).name}/site-packages/host.pth": "\n".join(path_lines),
    }

    folder = Path(tempfile.mkdtemp(dir=scratch_dir()))
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text, encoding="utf-8")
    (folder / "bin").mkdir()
    for entry in [folder, *folder.rglob("*")]:
        entry.chmod(0o755)  # The sandbox's user may be anybody.
    (folder / "bin/python").symlink_to(f"{_HOST_DIR}{python.executable}")
    return folder
