"""Describe a Python of the host, so that it can run in a sandbox whose image has another C library, or none.

A dynamically linked program is started by its loader (`ld.so`). If the host's loader is run directly, and is told where
the host's libraries are, then the program needs nothing from the image. No variable is set, so the program's children
use the image's libraries as usual.
"""

import re
import subprocess
from functools import cache
from pathlib import Path

import msgspec

from trialkit.system.environment import copy_environment
from trialkit.values.record import Record

_LOADER_NAME = re.compile(r"ld-.*\.so.*")
_LIBRARY_NAME = re.compile(r".*\.so(\.\d+)*")
_PROBE_SECONDS = 120
_IGNORE_CURRENT_FOLDER = "import sys; sys.path.remove('')"
# The modules are listed before the probe's own imports add to them.
_PROBE_SCRIPT = """
modules = {name: getattr(module, "__file__", None) for name, module in sys.modules.items()}
import json, os
with open("/proc/self/maps") as maps:
    mapped_files = {line[line.index("/") :].rstrip() for line in maps if "/" in line}
print()
print(json.dumps({
    "executable": os.path.realpath(sys.executable),
    "standard_library": os.path.realpath(os.path.dirname(os.__file__)),
    "import_paths": [os.path.realpath(path) for path in sys.path if os.path.isdir(path)],
    "module_files": {name: file for name, file in modules.items() if file},
    "mapped_files": sorted(mapped_files),
}))
"""


class HostPython(Record):
    """The files that a Python interpreter of the host was found to use. Links in their paths are resolved."""

    executable: str
    standard_library: str
    import_paths: list[str]
    """The folders in `sys.path`."""
    module_files: dict[str, str]
    """The file of each imported module, by the module's name. These paths are as Python reports them."""
    mapped_files: list[str]

    @property
    def libraries(self) -> list[Path]:
        """The shared libraries that it has loaded, including the loader, but not its own extension modules."""
        modules = {Path(file).resolve() for file in self.module_files.values()}
        files = [Path(file) for file in self.mapped_files]
        return [file for file in files if _LIBRARY_NAME.fullmatch(file.name) and file not in modules]

    @property
    def loader(self) -> Path | None:
        """None if the interpreter is linked statically."""
        for library in self.libraries:
            if _LOADER_NAME.fullmatch(library.name):
                return library
        return None


class ProbeError(Exception):
    """The interpreter could not be examined. The message says why."""


@cache
def probe_python(executable: str, setup_code: str = "", *, with_packages: bool) -> HostPython:
    """Start an interpreter on this Linux host, run `setup_code` in it, and return what it has loaded by then."""
    flags = ["-E"] if with_packages else ["-E", "-S"]
    argv = [executable, *flags, "-c", "\n".join([_IGNORE_CURRENT_FOLDER, setup_code, _PROBE_SCRIPT])]
    try:
        result = subprocess.run(
            argv, env=copy_environment(), stdin=subprocess.DEVNULL, capture_output=True, timeout=_PROBE_SECONDS
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise ProbeError(str(error)) from None
    if result.returncode != 0:
        raise ProbeError(result.stderr.decode(errors="replace").strip().rpartition("\n")[2])
    return msgspec.json.decode(result.stdout.splitlines()[-1], type=HostPython)
