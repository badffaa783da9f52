"""The folder backend: a plain temporary folder. It isolates nothing, and commands run on the host as the user."""

import asyncio
import os
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING

from trialkit.sandbox.confined import ConfinedFileSystem, ConfinedFolder
from trialkit.sandbox.output import OutputBuffer
from trialkit.sandbox.process import run_process
from trialkit.sandbox.scratch import scratch_dir
from trialkit.sandbox.spec import DEFAULT_WORKDIR, Capabilities, SandboxSpec
from trialkit.sandbox.tree import FOLDER_ENTRY, FileTree, TreeEntry

if TYPE_CHECKING:
    import psutil

_ROOT_VARIABLE = "TRIALKIT_SANDBOX_FOLDER"
_MAX_KILL_ROUNDS = 100


class FolderBackend:
    """Creates sandboxes that are only temporary folders."""

    capabilities = Capabilities(isolated=False)

    def unavailable_reason(self) -> str | None:
        return None

    def check_dockerfile(self, dockerfile: Path) -> None:
        """Do nothing: selection refuses every Dockerfile for a backend that is not isolated."""

    async def start(self, spec: SandboxSpec, dockerfile: Path | None) -> "FolderInstance":
        return FolderInstance(spec)


class FolderInstance:
    """A temporary folder that is laid out like a root file system."""

    def __init__(self, spec: SandboxSpec) -> None:
        self._temporary_dir = tempfile.TemporaryDirectory(dir=scratch_dir(), ignore_cleanup_errors=True)
        root = os.path.realpath(self._temporary_dir.name)
        self.path_prefix = root
        self.workdir = root + (spec.options.workdir or DEFAULT_WORKDIR)
        self.notes = spec.unused_image_notes()
        self.files = ConfinedFileSystem(ConfinedFolder(root, path_prefix=root))
        self.files.root.write_tree("/", _root_layout(spec))
        self.files.root.write_tree(self.workdir, {})

        search_path = [str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath), f"{root}/bin"]
        self._env = {
            "PATH": os.pathsep.join(search_path),
            "HOME": f"{root}/root",
            "TMPDIR": f"{root}/tmp",
            "LANG": "C.UTF-8",
        }
        self._memory_kb = spec.options.memory_mb * 1024
        self._session_ids: set[int] = set()

    async def execute(self, command: str, cwd: str, env: dict[str, str], output: OutputBuffer) -> int:
        script = (
            f"ulimit -c 0 -d {self._memory_kb} 2>/dev/null; "
            f'cd "$1" || cd "${_ROOT_VARIABLE}" || exit; '
            'exec -a bash "$BASH" -c "$2"'
        )
        argv = [shutil.which("bash") or "bash", "-c", script, "bash", cwd, command]
        variables = self._env | env | {_ROOT_VARIABLE: self.path_prefix}
        return await run_process(argv, output, env=variables, on_start=self._session_ids.add)

    async def stop(self) -> None:
        await asyncio.to_thread(self._clean_up)

    def _clean_up(self) -> None:
        if self._session_ids:
            self._kill_processes()
        self._temporary_dir.cleanup()

    def _kill_processes(self) -> None:
        import psutil

        # A process may fork while it is being killed, so the search repeats until it finds none.
        for _ in range(_MAX_KILL_ROUNDS):
            survivors = [process for process in psutil.process_iter() if self._owns(process)]
            if not survivors:
                break
            for process in survivors:
                with suppress(psutil.Error):
                    process.kill()

    def _owns(self, process: "psutil.Process") -> bool:
        """Return whether one of this sandbox's commands started the process."""
        import psutil

        try:
            # The variable identifies a process even if it has left its Unix session.
            if process.environ().get(_ROOT_VARIABLE) == self.path_prefix:
                return True
            # One that has cleared its environment is identified by its session and its current folder.
            if os.getsid(process.pid) not in self._session_ids:
                return False
            return Path(process.cwd()).is_relative_to(self.path_prefix)
        except (psutil.Error, OSError):
            return False


def _root_layout(spec: SandboxSpec) -> FileTree:
    """Return the home and temporary folders, and links that stand in for the binds and for Python."""
    layout = {"root": FOLDER_ENTRY, "tmp": FOLDER_ENTRY}
    for sandbox_path, host_path in spec.options.binds.items():
        layout[sandbox_path.strip("/")] = TreeEntry("link", os.fsencode(host_path))
    for path in ("bin/python", "bin/python3"):
        layout[path] = TreeEntry("link", os.fsencode(sys.executable))
    return layout
