"""Decide which parts of the host a bubblewrap sandbox can see: the installed programs, but no user's files."""

import os
import shutil
import sys
from functools import cache
from pathlib import Path
from typing import NamedTuple

from trialkit.sandbox.spec import PythonChoice, SandboxSpec
from trialkit.sandbox.tree import FOLDER_ENTRY, MB, FileTree, TreeEntry

_SYSTEM_PATH = "/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
_PYTHON_LINKS_DIR = "/.trialkit/bin"
_TOP_LEVEL_FOLDERS = ("/bin", "/sbin", "/lib", "/lib32", "/lib64", "/libx32")
# No program would run without these, so they stay visible even if the project is in one of them.
_NEVER_HIDDEN = {"/usr/bin", "/usr/lib", "/usr/lib64", "/usr/local", "/usr/local/bin", "/usr/sbin", "/usr/share"}

# /etc holds secrets, so only these parts of it are visible. Small files are copied, which is faster than a mount.
_ETC_MOUNTED = ("alternatives", "java-*")
_ETC_MOUNTED_FOR_NETWORK = ("resolv.conf", "ssl/certs", "pki/ca-trust", "pki/tls/certs")
_ETC_COPIED = ("ld.so.cache", "os-release", "protocols", "services")
_ETC_GENERATED = {
    "passwd": "root:x:0:0:root:/root:/bin/bash\nnobody:x:65534:65534:nobody:/nonexistent:/bin/false\n",
    "group": "root:x:0:\nnogroup:x:65534:\n",
    "hosts": "127.0.0.1 localhost sandbox\n::1 localhost\n",
}


class _Interpreter(NamedTuple):
    """A Python interpreter, and the folders that it needs in addition to the system's."""

    executable: str
    folders: tuple[str, ...]


class _SystemLayout(NamedTuple):
    """The host paths to mount besides /usr, and the bwrap arguments that recreate links such as /bin -> usr/bin."""

    mounted_paths: list[str]
    symlink_arguments: list[str]


@cache
def find_system_program(name: str) -> str | None:
    """Return the path of one of the system's programs, provided that the same path works inside a sandbox."""
    path = shutil.which(name, path=_SYSTEM_PATH)
    if path and os.path.realpath(path).startswith(("/usr/", "/bin/", "/sbin/")):
        return path
    return None


def default_env(spec: SandboxSpec) -> dict[str, str]:
    """Return the environment variables that every command starts with."""
    search_path = f"{_SYSTEM_PATH}:{_PYTHON_LINKS_DIR}"
    if spec.options.python == "current":
        python_dir = Path(_find_interpreter("current").executable).parent
        search_path = f"{python_dir}:{search_path}"
    return {"PATH": search_path, "HOME": "/root", "USER": "root", "LANG": "C.UTF-8"}


def mounted_paths(spec: SandboxSpec) -> list[str]:
    """Return every path in the sandbox that is mounted from the host."""
    layout = _system_layout(spec.options.network, spec.options.python)
    return ["/usr", *layout.mounted_paths, *spec.options.binds]


def mount_arguments(spec: SandboxSpec, usr_mount: list[str]) -> list[str]:
    """Return bwrap's arguments for the whole file system. `usr_mount` holds those for /usr."""
    layout = _system_layout(spec.options.network, spec.options.python)
    arguments = ["--size", str(spec.options.disk_mb * MB), "--tmpfs", "/", *usr_mount, *layout.symlink_arguments]

    visible_prefixes = tuple(f"{folder}/" for folder in ("/usr", *layout.mounted_paths))
    to_hide = {path for path in spec.hidden if path.startswith(visible_prefixes) and Path(path).is_dir()}
    to_hide -= _NEVER_HIDDEN
    # Sorting mounts outer folders first, which matters because a hidden project may contain the interpreter.
    for path in sorted({*layout.mounted_paths, *to_hide}):
        if path in layout.mounted_paths:
            arguments += ["--ro-bind", path, path]
        else:
            arguments += ["--tmpfs", path]

    for sandbox_path, host_path in spec.options.binds.items():
        arguments += ["--ro-bind", host_path, sandbox_path]
    arguments += ["--proc", "/proc", "--dev", "/dev", "--perms", "1777", "--dir", "/tmp"]
    if os.geteuid() == 0:
        # Root owns the files in /proc, and writing to some of them affects the host without any capability.
        arguments += ["--remount-ro", "/proc"]
    return arguments


@cache
def system_files(python: PythonChoice) -> FileTree:
    """Return the files that every sandbox starts with: a home folder, a minimal /etc, and links to Python."""
    tree = {"root": FOLDER_ENTRY, "var/tmp": FOLDER_ENTRY}
    for name, text in _ETC_GENERATED.items():
        tree[f"etc/{name}"] = TreeEntry("file", text.encode())
    for name in _ETC_COPIED:
        host_file = Path("/etc", name)
        if host_file.is_file():
            tree[f"etc/{name}"] = TreeEntry("file", host_file.read_bytes())
    python_link = TreeEntry("link", os.fsencode(_find_interpreter(python).executable))
    for name in ("python", "python3"):
        tree[f"{_PYTHON_LINKS_DIR.lstrip('/')}/{name}"] = python_link
    return tree


@cache
def _find_interpreter(python: PythonChoice) -> _Interpreter:
    """Find the sandbox's Python. If the system has none, "system" means this interpreter without its virtualenv."""
    if python == "system":
        system_python = find_system_program("python3")
        if system_python:
            return _Interpreter(system_python, ())

    # Python keeps any `..` in the path that started it, and that may pass through folders which a sandbox lacks.
    folders = {os.path.normpath(sys.base_prefix), os.path.realpath(sys.base_prefix)}
    if python == "current":
        folders.add(os.path.normpath(sys.prefix))
        executable = os.path.normpath(sys.executable)
    else:
        executable = os.path.realpath(sys.executable)
    folders -= {"/usr", "/usr/local"}
    return _Interpreter(executable, tuple(sorted(folders)))


@cache
def _system_layout(network: bool, python: PythonChoice) -> _SystemLayout:
    paths = list(_find_interpreter(python).folders)
    symlink_arguments = []
    for name in _TOP_LEVEL_FOLDERS:
        folder = Path(name)
        if folder.is_symlink():
            symlink_arguments += ["--symlink", str(folder.readlink()), name]
        elif folder.is_dir():
            paths.append(name)

    etc_patterns = list(_ETC_MOUNTED)
    if network:
        etc_patterns += _ETC_MOUNTED_FOR_NETWORK
    for pattern in etc_patterns:
        paths += [str(path) for path in Path("/etc").glob(pattern) if path.exists()]
    return _SystemLayout(paths, symlink_arguments)
