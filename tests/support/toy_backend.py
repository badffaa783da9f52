"""A sandbox backend in one file: a temporary folder in which every command has the variable TOY."""

import shutil
import tempfile
from pathlib import Path

from trialkit.sandbox.confined import ConfinedFileSystem, ConfinedFolder
from trialkit.sandbox.process import run_process
from trialkit.sandbox.spec import Capabilities


class ToyBackend:
    # It claims more than it does, so that a test can see selection and planning act on the claim.
    capabilities = Capabilities(runs_images=True)

    def unavailable_reason(self):
        return None

    def check_dockerfile(self, dockerfile):
        pass

    async def start(self, spec, dockerfile):
        return ToyInstance(spec)


class ToyInstance:
    notes = ()

    def __init__(self, spec):
        self.path_prefix = str(Path(tempfile.mkdtemp()).resolve())
        self.workdir = f"{self.path_prefix}/app"
        Path(self.workdir).mkdir()
        self.files = ConfinedFileSystem(ConfinedFolder(self.path_prefix, self.path_prefix))
        self._image = spec.image

    async def execute(self, command, cwd, env, output):
        argv = ["/bin/sh", "-c", 'cd "$1" && eval "$2"', "sh", cwd, command]
        return await run_process(argv, output, env=env | {"TOY": self._image, "PATH": "/usr/bin:/bin"})

    async def stop(self):
        shutil.rmtree(self.path_prefix)
