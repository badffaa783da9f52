"""A plain temporary folder. It isolates nothing: commands run as the user, on the host."""

import asyncio
import os
import shutil
import sys
import tempfile
from contextlib import suppress
from pathlib import Path

from trialkit.sandbox.backend import Printed, ReachableFiles
from trialkit.sandbox.process import run_process
from trialkit.sandbox.root import Root
from trialkit.sandbox.scratch import scratch
from trialkit.sandbox.spec import DEFAULT_WORKDIR, Spec
from trialkit.sandbox.tree import FOLDER, Entry

_MARK = "TRIALKIT_SANDBOX_FOLDER"


class Folder:
    def __init__(self, spec: Spec) -> None:
        self._temporary = tempfile.TemporaryDirectory(dir=scratch(), ignore_cleanup_errors=True)
        self.prefix = os.path.realpath(self._temporary.name)
        self.workdir = self.prefix + (spec.options.workdir or DEFAULT_WORKDIR)
        self.files = ReachableFiles(Root(self.prefix, alias=self.prefix))
        links = {inside.strip("/"): Entry("link", os.fsencode(host)) for inside, host in spec.options.binds.items()}
        links |= dict.fromkeys(["bin/python", "bin/python3"], Entry("link", os.fsencode(sys.executable)))
        self.files.root.put("/", {"root": FOLDER, "tmp": FOLDER} | links)
        self.files.root.put(self.workdir, {})
        path = os.pathsep.join(
            [str(Path(sys.executable).parent), os.environ.get("PATH", os.defpath), f"{self.prefix}/bin"]
        )
        self._env = {"PATH": path, "HOME": f"{self.prefix}/root", "TMPDIR": f"{self.prefix}/tmp", "LANG": "C.UTF-8"}
        self._limits = f"ulimit -c 0 -d {spec.options.memory_mb << 10} 2>/dev/null"
        self._sessions: set[int] = set()

    async def execute(self, command: str, cwd: str, env: dict[str, str], printed: Printed) -> int:
        script = f'{self._limits}; cd "$1" || cd "${_MARK}" || exit; exec -a bash "$BASH" -c "$2"'
        line = [shutil.which("bash") or "bash", "-c", script, "bash", cwd, command]
        return await run_process(line, printed, self._sessions.add, env=self._env | env | {_MARK: self.prefix})

    async def stop(self) -> None:
        await asyncio.to_thread(self._clear)

    def _clear(self) -> None:
        import psutil

        def is_ours(process: psutil.Process) -> bool:
            """Its variable gives away a process that left its session, and its folder one that dropped that too."""
            with suppress(psutil.Error, OSError):
                if process.environ().get(_MARK) == self.prefix:
                    return True
                return os.getsid(process.pid) in self._sessions and Path(process.cwd()).is_relative_to(self.prefix)
            return False

        for _ in range(100 if self._sessions else 0):  # What is being killed may fork meanwhile.
            if not (left := [process for process in psutil.process_iter() if is_ours(process)]):
                break
            for process in left:
                with suppress(psutil.Error):
                    process.kill()
        self._temporary.cleanup()
