"""Make the script `relay.py` runnable in a sandbox, whether or not its image has Python.

On Linux, the relay brings a copy of trialkit's own interpreter, with only the libraries and modules that it needs.
Where that cannot run, as in an image for another processor or on macOS, the image's own python3 is used.
"""

import asyncio
import os
import shlex
import shutil
import sys
import tempfile
import threading
from functools import cache
from pathlib import Path

from trialkit.errors import OutsideError
from trialkit.sandbox.backend import Instance
from trialkit.sandbox.host_python import ProbeError, probe_python
from trialkit.sandbox.output import OutputBuffer
from trialkit.sandbox.scratch import scratch_dir
from trialkit.sandbox.spec import GATEWAY_SOCKET_DIR, SandboxSpec

_SCRIPT = Path(__file__).with_name("relay.py")
# No name in the relay's command line contains "python", so an agent's `pkill -f python` does not cut off its model.
_FOLDER_NAME = "relay"
_INTERPRETER = "interpreter"
_LOADER = "loader"

_install_lock = threading.Lock()


async def set_up_relay(spec: SandboxSpec, instance: Instance) -> str:
    """Return the shell command that starts the relay in a sandbox. Its arguments can be appended."""
    commands = {}
    problems = []
    mounted_folder = spec.options.binds.get(GATEWAY_SOCKET_DIR)
    if mounted_folder is not None and sys.platform == "linux":
        try:
            await asyncio.to_thread(_install, Path(mounted_folder, _FOLDER_NAME))
            commands["the host's Python"] = _host_python_command(instance, Path(mounted_folder, _FOLDER_NAME))
        except (ProbeError, OSError) as error:
            problems.append(f"the host's Python: {error}")
    commands["the image's python3"] = f"python3 -IS -c {shlex.quote(_SCRIPT.read_text(encoding='utf-8'))}"

    for name, command in commands.items():
        output = OutputBuffer(1000)
        if await instance.execute(f"{command} check", instance.workdir, spec.options.env, output) == 0:
            return command
        problems.append(f"{name}: {output.text().strip()}")
    raise OutsideError(
        "sandbox",
        f"the sandbox has no Python that can connect it to the host ({'; '.join(problems)}). "
        "Install python3 in the image, or run trialkit on a Linux machine that has the image's kind of processor",
    )


def _host_python_command(instance: Instance, host_folder: Path) -> str:
    folder = f"{instance.path_prefix}{GATEWAY_SOCKET_DIR}/{_FOLDER_NAME}"
    argv = [f"{folder}/{_INTERPRETER}", "-B", f"{folder}/{_SCRIPT.name}"]
    if (host_folder / _LOADER).exists():
        argv = [f"{folder}/{_LOADER}", "--library-path", f"{folder}/libraries", *argv]
    return shlex.join(argv)


def _install(destination: Path) -> None:
    """Put the relay in a host folder that the sandbox has mounted read-only."""
    with _install_lock:
        if not destination.exists():
            shutil.copytree(_copy_to_scratch(), destination, copy_function=os.link)


@cache
def _copy_to_scratch() -> Path:
    """Copy the relay and its interpreter once for each process. Sandboxes then get hard links."""
    import_the_script = f"exec(open({str(_SCRIPT)!r}, encoding='utf-8').read(), {{'__name__': 'relay'}})"
    # These codecs are loaded at start-up if the sandbox's locale asks for them.
    import_codecs = "import encodings.ascii, encodings.latin_1, encodings.utf_8"
    python = probe_python(sys.executable, f"{import_the_script}\n{import_codecs}", with_packages=False)

    sources = {_SCRIPT.name: _SCRIPT, _INTERPRETER: Path(python.executable)}
    if python.loader:
        sources[_LOADER] = python.loader
    for library in python.libraries:
        for name in _list_names(library):
            sources[f"libraries/{name}"] = library
    for file in python.module_files.values():
        sources[f"modules/{_relative_module_path(Path(file))}"] = Path(file)

    folder = Path(tempfile.mkdtemp(dir=scratch_dir()))
    for path, source in sources.items():
        (folder / path).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, folder / path)
    # This file replaces the interpreter's module search path, and makes it ignore variables such as PYTHONHOME.
    (folder / f"{_INTERPRETER}._pth").write_text("modules\n", encoding="utf-8")
    for entry in [folder, *folder.rglob("*")]:
        entry.chmod(0o755)  # The sandbox's user may be anybody.
    return folder


def _list_names(library: Path) -> set[str]:
    """Return the library's own name and those of the links beside it, since a program may ask for any of them."""
    stem = library.name.partition(".")[0].partition("-")[0]
    return {file.name for file in library.parent.glob(f"{stem}[.-]*") if file.resolve() == library}


def _relative_module_path(file: Path) -> Path:
    """Return the path of a module's file from the folder that holds its top-level package."""
    root = file.parent
    while (root / "__init__.py").exists():
        root = root.parent
    return file.relative_to(root)
